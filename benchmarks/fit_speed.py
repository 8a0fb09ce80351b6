"""Fine-tuning against the transformers Trainer: the same encoder, texts, epochs and batch size.

python -m benchmarks.fit_speed [DATASET] [--group-by-length]
"""

import argparse
import tempfile
import time

import numpy as np
import torch
import transformers

from benchmarks.data import tables
from srlood import Detector
from srlood.nn.device import choose_device, mixed_precision
from srlood.splits import class_numbers, classes_of


def time_srlood(detector, data):
    """Includes what the Trainer doesn't do: fitting the scorers and the threshold."""
    train, validation, test = data["train"], data["validation"], data["test"]
    start = time.perf_counter()
    detector.fit(train["text"], train["label"], (validation["text"], validation["label"]))
    seconds = time.perf_counter() - start
    return seconds, (detector.predict(test["text"])["label"] == test["label"]).mean()


def time_trainer(settings, data, sampling):
    """The usual recipe, with bf16 wherever we use it."""
    classes = classes_of(data["train"])
    with mixed_precision(choose_device()):
        bf16 = torch.is_autocast_enabled(choose_device().type)

    def examples(split):
        ids = tokenizer(data[split]["text"].tolist(), truncation=True)["input_ids"]
        labels = class_numbers(data[split]["label"], classes).tolist()
        return [{"input_ids": i, "label": label} for i, label in zip(ids, labels, strict=True)]

    start = time.perf_counter()
    transformers.set_seed(settings.seed)
    tokenizer = transformers.AutoTokenizer.from_pretrained(settings.encoder)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        settings.encoder, num_labels=len(classes)
    )
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            num_train_epochs=settings.epochs_for(len(data["train"])),
            per_device_train_batch_size=settings.batch_size,
            learning_rate=4e-4,  # at the default 5e-5, it is far from converged in these epochs
            warmup_steps=0.06,
            bf16=bf16,
            use_cpu=choose_device().type == "cpu",
            train_sampling_strategy=sampling,
            save_strategy="no",
            disable_tqdm=True,
            report_to=[],
        )
        trainer = transformers.Trainer(
            model, arguments, train_dataset=examples("train"), processing_class=tokenizer
        )
        trainer.train()
        seconds = time.perf_counter() - start
        trainer.args.train_sampling_strategy = "random"
        result = trainer.predict(examples("test"))
    return seconds, np.mean(result.predictions.argmax(1) == result.label_ids)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", nargs="?", default="banking50")
    parser.add_argument("--group-by-length", action="store_true", help="as we do; not its default")
    options = parser.parse_args()
    sampling = "group_by_length" if options.group_by_length else "random"
    data, detector = tables(options.dataset), Detector(tune=True)
    results = {"srlood": time_srlood(detector, data)}
    results["Trainer"] = time_trainer(detector.settings, data, sampling)
    for name, (seconds, accuracy) in results.items():
        print(f"{name}: {seconds:.0f} s, accuracy {100 * accuracy:.1f}")
    print(f"ratio: {results['Trainer'][0] / results['srlood'][0]:.2f}")

"""Our training loop against a plain fp32 eager one, over the same model, loss and real texts.

python -m benchmarks.train_speed trec --encoder FacebookAI/roberta-large

Each loop runs two epochs of --batches batches at the paper's settings. The second epoch gives the
speed, and what the first takes beyond it is start-up. On CUDA, ours also runs with graphs.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import yaml

from benchmarks.data import tables
from srlood import RoleTagger
from srlood.nn.device import choose_device, device_of, to_device
from srlood.nn.training import rate_share, train
from srlood.ood.model.inputs import classifier_tokenizer, with_roles
from srlood.ood.model.settings import ModelSettings
from srlood.ood.model.train import prepare
from srlood.splits import TrainingData


def paper_settings(dataset):
    preset = yaml.safe_load(Path("params.yaml").read_bytes())["paper"]
    mask_prob = preset["mask_default"].get(dataset, ModelSettings().mask_prob)
    return preset["train"] | {"method": "srlood", "mask_prob": mask_prob}


def plain_loop(task, settings):
    """As tutorials write it: shuffled batches, fp32, the default AdamW, the loss read each step."""
    weights = [weight for weight in task.model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, settings.learning_rate, eps=1e-6)
    batches = -(-len(task.lengths) // settings.batch_size)
    steps, rng = settings.epochs * batches, np.random.default_rng(settings.seed)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda s: rate_share((s + 0.5) / steps))
    for _ in range(settings.epochs):
        task.model.train()
        for rows in np.array_split(rng.permutation(len(task.lengths)), batches):
            loss = task.loss(to_device(task.collate(rows), device_of(task.model)))
            loss.backward()
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
            loss.item()
        task.model.eval()
        task.validate()


def measure(loop, data, settings):
    """The speed without validation, and what the model has learnt by the end."""
    task, seconds, accuracies = prepare(data, settings)[1], [], []
    device, steps = device_of(task.model), -(-len(task.lengths) // settings.batch_size)

    def validate():
        nonlocal start
        if device.type != "cpu":
            torch.accelerator.synchronize(device)
        seconds.append(time.perf_counter() - start)
        accuracies.append(task.validate())
        start = time.perf_counter()
        return len(accuracies)  # keeps the last epoch, as the plain loop does

    start = time.perf_counter()
    loop(replace(task, validate=validate), settings)
    rows = np.arange(len(task.lengths))
    with torch.no_grad():
        batches = (
            to_device(task.collate(part), device) for part in np.array_split(rows, steps)[:20]
        )
        loss = np.mean([task.loss(batch).item() for batch in batches])
    return {
        "ms_a_step": round(1000 * seconds[1] / steps, 2),
        "start_up_seconds": round(max(0, seconds[0] - seconds[1]), 1),
        "training_loss": round(float(loss), 4),
        "validation_accuracy": round(accuracies[-1], 1),
    }


def compare_loops(texts, settings, batches, parse):
    """Yields each loop's name and figures. Graphs come last, since a failure may spoil CUDA."""
    settings = ModelSettings.parse(settings | {"epochs": 2})
    sizes = {"train": settings.batch_size * batches, "validation": 200}
    parts = (texts[split].sample(frac=1, random_state=0)[:size] for split, size in sizes.items())
    tokenizer = classifier_tokenizer(settings)
    data = TrainingData(*(with_roles(t.reset_index(drop=True), tokenizer, parse) for t in parts))
    loops = {"plain": (plain_loop, settings), "eager": (train, settings)}
    if choose_device(settings.device).type == "cuda":
        loops["graphs"] = (train, settings.model_copy(update={"cuda_graphs": True}))
    plain = None
    for name, (loop, its_settings) in loops.items():
        figures = measure(loop, data, its_settings)
        plain = plain or figures["ms_a_step"]
        yield name, figures | {"times_plain": round(plain / figures["ms_a_step"], 2)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--encoder", default=ModelSettings().encoder)
    parser.add_argument("--batches", type=int, default=300)
    parser.add_argument("--rate", type=float, default=1e-5, help="the learning rate")
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    settings = paper_settings(options.dataset) | {
        "encoder": options.encoder,
        "device": options.device,
    }
    settings |= dict.fromkeys(("learning_rate", "head_learning_rate"), options.rate)
    parse = RoleTagger.pretrained(device=options.device).parse
    for name, figures in compare_loops(tables(options.dataset), settings, options.batches, parse):
        print(f"{name}: {figures}", flush=True)


if __name__ == "__main__":
    main()

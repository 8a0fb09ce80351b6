"""The whole `srlood fit` command against SetFit's training alone, with the same encoder and texts.

python -m benchmarks.fit_against_setfit [DATASET]

Needs setfit. It takes 20 rounds of pairs, as its paper does: its default, all pairs, is far slower.
Both run on one thread, and are timed in CPU seconds.
"""

import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from datasets import Dataset
from setfit import SetFitModel, Trainer, TrainingArguments

from benchmarks.data import tables
from research.data.benchmark import training_table
from srlood import Detector
from srlood.ood.model.settings import DEFAULT_ENCODER


def time_srlood(table, texts, folder):
    table.to_csv(folder / "train.csv", index=False)
    command = [sys.executable, "-m", "srlood", "fit", folder / "train.csv", "--out", folder / "m"]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True)
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return seconds, Detector.load(folder / "m").predict(texts)["label"].tolist()


def time_setfit(table, texts, folder):
    torch.set_num_threads(1)
    model = SetFitModel.from_pretrained(DEFAULT_ENCODER, device="cpu")
    arguments = TrainingArguments(
        output_dir=str(folder), num_iterations=20, save_strategy="no", report_to="none"
    )
    trainer = Trainer(model, arguments, train_dataset=Dataset.from_dict(table.to_dict("list")))
    start = time.process_time()
    trainer.train()
    return time.process_time() - start, list(model.predict(texts))


if __name__ == "__main__":
    data, seconds = tables(sys.argv[1] if sys.argv[1:] else "sofmattress"), []
    for name, measure in {"srlood": time_srlood, "SetFit": time_setfit}.items():
        with TemporaryDirectory() as folder:
            taken, labels = measure(training_table(data), list(data["test"]["text"]), Path(folder))
        seconds.append(taken)
        accuracy = 100 * (data["test"]["label"] == labels).mean()
        print(f"{name}: {taken:.1f} CPU seconds, accuracy {accuracy:.1f}", flush=True)
    print(f"ratio: {seconds[1] / seconds[0]:.0f}")

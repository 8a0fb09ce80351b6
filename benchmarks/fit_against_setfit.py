"""The whole `srlood fit` command against SetFit's training alone, with the same encoder and texts.

python -m benchmarks.fit_against_setfit [DATASET] [--steps N]

Needs setfit. It takes 20 rounds of pairs, as its paper does: its default, all pairs, is far slower.
Both run on one thread, and are timed in CPU seconds.
"""

import argparse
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
from srlood.ood.model.settings import DEFAULT_ENCODER

ROUNDS = 20


def time_srlood(table, folder):
    table.to_csv(folder / "train.csv", index=False)
    command = [sys.executable, "-m", "srlood", "fit", folder / "train.csv", "--out", folder / "m"]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def time_setfit(table, folder, steps):
    torch.set_num_threads(1)
    model = SetFitModel.from_pretrained(DEFAULT_ENCODER, device="cpu")
    arguments = TrainingArguments(
        output_dir=str(folder),
        num_iterations=ROUNDS,
        max_steps=steps or -1,
        save_strategy="no",
        report_to="none",
    )
    trainer = Trainer(model, arguments, train_dataset=Dataset.from_dict(table.to_dict("list")))
    start = time.process_time()
    trainer.train_embeddings(table["text"].tolist(), table["label"].tolist(), args=arguments)
    whole = 2 * ROUNDS * len(table) / arguments.embedding_batch_size
    return (time.process_time() - start) * whole / (steps or whole)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", nargs="?", default="sofmattress")
    parser.add_argument("--steps", type=int, help="time so many of SetFit's, and scale them up")
    options = parser.parse_args()
    table = training_table(tables(options.dataset))
    with TemporaryDirectory() as name:
        ours, theirs = time_srlood(table, Path(name)), time_setfit(table, Path(name), options.steps)
    print(f"srlood: {ours:.1f} CPU seconds; SetFit: {theirs:.0f}; ratio: {theirs / ours:.0f}")

"""srlood against whole tools, each in an environment of its own: see docs/peers.md.

python -m benchmarks.peers WORK install fit export score time [--tools ...] [--datasets ...]

WORK keeps the environments and the fitted models, so a step can be repeated for some tools alone.
Each step adds its figures to benchmarks/results/peers.json, and prints the whole table.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from itertools import islice, product
from pathlib import Path
from statistics import median
from subprocess import PIPE

import numpy as np
import pandas as pd
from huggingface_hub.constants import HF_HOME

from benchmarks.data import tables
from benchmarks.peers.worker import ENCODER
from research.data.benchmark import training_table
from srlood.ood.scoring.metrics import auroc

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "benchmarks/results/peers.json"
DATASETS = ("sofmattress", "powerplay11", "banking_10shot")
TIMED, TURNS, BULK, SINGLY = "banking_10shot", 3, 800, 150

REQUIREMENTS = {
    "srlood": [str(ROOT)],
    # Optimum needs transformers 4, which pip doesn't find by itself in reasonable time.
    "setfit": ["torch==2.13.0", "setfit==1.2.0", "sentence-transformers[onnx]==5.1.2"]
    + ["transformers==4.57.6", "huggingface-hub==0.36.2", "datasets<5"],
    "autointent": ["torch==2.13.0", "autointent[sentence-transformers,transformers]==0.4.0"],
    "openautonlu": ["torch==2.6.0", "open-autonlu==1.0.0"],
}
IMPORTS = {
    "srlood": "import srlood.cli, srlood.ood.detector",
    "setfit": "import setfit",
    "autointent": "import autointent, sentence_transformers",
    "openautonlu": "import open_autonlu.auto_classes",
}
WORKER = ("-m", "benchmarks.peers.worker")
COLUMNS = {  # the tool, and which of its models
    "srlood": ("srlood", "model"),
    "srlood export": ("srlood", "export"),
    "SetFit ONNX": ("setfit", "onnx"),
    "SetFit int8": ("setfit", "int8"),
    "AutoIntent": ("autointent", "model"),
    "OpenAutoNLU": ("openautonlu", "model"),
}
SETTINGS = {
    **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"),
    **dict.fromkeys(("HF_HUB_DISABLE_TELEMETRY", "ORT_DISABLE_TELEMETRY", "DO_NOT_TRACK"), "1"),
    "HF_HUB_OFFLINE": "1",  # `install` fetches the encoder
    "TOKENIZERS_PARALLELISM": "false",
    "CUDA_VISIBLE_DEVICES": "",
    "PYTHONPATH": str(ROOT),  # srlood's environment runs the code as it is now
    "PYTHONDONTWRITEBYTECODE": "",
}


class Bench:
    def __init__(self, work, tools, datasets, rounds):
        self.work, self.tools, self.datasets = work.resolve(), tools, datasets
        self.columns = {name: place for name, place in COLUMNS.items() if place[0] in tools}
        self.environ = os.environ | SETTINGS | {"PYTHONPYCACHEPREFIX": str(self.work / "bytecode")}
        self.rounds, self.environ["PEERS_ROUNDS"] = rounds, str(rounds)

    def python(self, tool):
        return self.work / tool / "bin/python"

    def folder(self, tool, dataset):
        return self.work / "fitted" / tool / dataset

    def columns_of(self, tool):
        return [name for name, place in self.columns.items() if place[0] == tool]

    def install(self):
        for tool in self.tools:
            if tool == "openautonlu":  # it needs Python 3.12, and PyPI's torch 2.6 brings CUDA
                create = ["micromamba", "create", "-y", "-c", "conda-forge", "python=3.12"]
                create += ["pytorch-cpu=2.6.0", "-p"]
            else:
                create = [sys.executable, "-m", "venv", "--clear", "--without-pip"]
            subprocess.run([*create, self.work / tool], check=True)
            pip = [sys.executable, "-m", "pip", "--python", self.python(tool), "install"]
            subprocess.run(
                [*pip, "--no-cache-dir", "--no-compile", *REQUIREMENTS[tool]], check=True
            )
        fetch = f"import sentence_transformers as s; s.SentenceTransformer({ENCODER!r})"
        subprocess.run([self.python("setfit"), "-c", fetch], check=True)

    def run(self, python, tool, step, folder):
        """The CPU seconds of a whole process."""
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        # An empty cache, so that no tool finds the embeddings of an earlier run.
        caches = {"XDG_CACHE_HOME": str(folder / "cache"), "HF_HOME": HF_HOME}
        caches["HF_DATASETS_CACHE"] = str(folder / "cache")
        command = [python, *WORKER, tool, step, folder]
        subprocess.run(command, cwd=folder, env=self.environ | caches, check=True)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    def fit(self):
        for tool, dataset in product(self.tools, self.datasets):
            folder, python = self.folder(tool, dataset), self.python(tool)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            training_table(tables(dataset)).to_csv(folder / "train.csv", index=False)
            if dataset == self.datasets[0]:  # compile its modules, as pip would have
                subprocess.run([python, "-c", IMPORTS[tool]], env=self.environ, check=True)
            figures = {f"{dataset}: seconds to fit": self.run(python, tool, "fit", folder)}
            if tool in ("setfit", "openautonlu"):
                figures[f"{dataset}: rounds of pairs"] = self.rounds
            record(self.columns_of(tool), figures)

    def export(self):
        for tool, dataset in product({"srlood", "setfit"} & set(self.tools), self.datasets):
            self.run(self.python(tool), tool, "export", self.folder(tool, dataset))

    @contextmanager
    def served(self, column, dataset):
        """A function that sends batches of texts to a new process with this model."""
        tool, model = COLUMNS[column]
        command = [self.python(tool), *WORKER, tool, "serve", self.folder(tool, dataset), model]
        with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, env=self.environ, text=True) as run:

            def ask(batches):
                print(json.dumps(batches), file=run.stdin, flush=True)
                return json.loads(run.stdout.readline())

            yield ask

    def score(self):
        for column, dataset in product(self.columns, self.datasets):
            data = tables(dataset)
            with self.served(column, dataset) as ask:
                answer = ask([data["test"]["text"].tolist(), data["ood"]["text"].tolist()])
            figures = quality(answer["verdicts"], data["test"]["label"].to_numpy())
            record([column], {f"{dataset}: {name}": value for name, value in figures.items()})

    def time(self):
        """The tools take turns. No process sees a text twice, so no cache can help it."""
        data = tables(TIMED)
        texts = pd.concat([data["test"], data["ood"]])["text"].drop_duplicates()
        texts = iter(texts.sample(frac=1, random_state=0))
        first, rates = next(texts), defaultdict(list)
        with ExitStack() as stack:
            asks = {}
            for column in self.columns:
                asks[column] = stack.enter_context(self.served(column, TIMED))
                record([column], {"cold start, seconds": asks[column]([[first]])["since_start"]})
            for _ in range(TURNS):
                work = {"in bulk": [list(islice(texts, BULK))]}
                work["singly"] = [[text] for text in islice(texts, SINGLY)]
                for (way, batches), (column, ask) in product(work.items(), asks.items()):
                    rates[column, way].append(sum(map(len, batches)) / ask(batches)["seconds"])
        for (column, way), found in rates.items():
            record([column], {f"texts a second, {way}": median(found)})
        for tool in self.tools:
            du = subprocess.check_output(["du", "-sk", self.work / tool], text=True)
            record(self.columns_of(tool), {"installed, MB": int(du.split()[0]) * 1024 / 1e6})


def quality(verdicts, labels):
    """`verdicts` are of the known texts, whose `labels` are given, and then of the unknown ones."""
    predicted, scores, rejected = map(np.array, zip(*verdicts, strict=True))
    known = len(labels)
    is_right = predicted[:known] == labels

    def overall(rejected):
        return 100 * np.r_[is_right & ~rejected[:known], rejected[known:]].mean()

    return {
        "accuracy": 100 * is_right.mean(),
        "AUROC": auroc(scores[:known], scores[known:]),
        "overall, own threshold": overall(rejected),
        "overall, best threshold": max(overall(scores >= s) for s in np.r_[scores, np.inf]),
        "rejected known texts": 100 * rejected[:known].mean(),
    }


def record(columns, figures):
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {c: {} for c in COLUMNS}
    for column in columns:
        results[column] |= {name: round(float(value), 2) for name, value in figures.items()}
    RESULTS.write_text(json.dumps(results, indent=1, sort_keys=True) + "\n")


def markdown(results):
    names = sorted(results.index, key=lambda name: (":" not in name, name.lower()))
    cells = results.loc[names].map(lambda x: f"{x:,.{0 if x >= 100 else 1}f}", na_action="ignore")
    rows = [["", *cells.columns], ["---"] * (len(COLUMNS) + 1), *cells.fillna("").itertuples()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("steps", nargs="+", choices=("install", "fit", "export", "score", "time"))
    parser.add_argument("--tools", nargs="+", choices=REQUIREMENTS, default=list(REQUIREMENTS))
    parser.add_argument("--datasets", nargs="+", choices=DATASETS, default=DATASETS)
    parser.add_argument("--rounds", type=int, default=20, help="of pairs, where a peer fine-tunes")
    options = parser.parse_args()
    bench = Bench(options.work, options.tools, options.datasets, options.rounds)
    for step in options.steps:
        getattr(bench, step)()
    print(markdown(pd.read_json(RESULTS)[list(COLUMNS)]))

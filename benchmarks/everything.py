"""Every feature through every interface: seconds from start to exit, and peak memory.

python -m benchmarks.everything
python -m benchmarks.everything --only predict,roles --sizes 1000 10000 100000

Texts are spliced from BANKING's, and sentences are Snips'. Whatever trains does one epoch.
`export` and `slots evaluate` read about a tenth as many, as a held-out set would be.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import yaml

from benchmarks.data import spliced, tables
from research.data.slot_corpora import load_slot_corpus
from research.reports.tables import markdown_table
from srlood.files.slot_files import write_sentences

ROOT = Path(__file__).parents[1]
PREAMBLE = """import pandas as pd, srlood
from srlood import Detector
table = pd.read_csv('data/own/texts.csv'); texts, labels = table['text'], table['label']
def read(name):
    return pd.read_csv(f'data/own/{name}.csv')['text']
def tagged(name='train'):
    rows = pd.read_json(f'data/own/slots/{name}.jsonl', lines=True)
    return rows['words'], rows['tags']
"""
TEXTS, TAGGED = "data/own/texts.csv", "data/own/slots/train.jsonl"
# Each feature's command, and its Python. `model` and `export` are fitted on BANKING itself.
FEATURES = {
    "fit": (
        f"fit {TEXTS} --out new --no-tune",
        "Detector(tune=False).fit(texts, labels).save('new')",
    ),
    "audit": (f"audit {TEXTS}", "srlood.audit(texts, labels)"),
    "fit tuned": (
        f"fit {TEXTS} --out new --epochs 1",
        "Detector(epochs=1).fit(texts, labels).save('new')",
    ),
    "predict": (f"predict model {TEXTS}", "Detector.load('model').predict(texts)"),
    "predict exported": (f"predict export {TEXTS}", "Detector.load('export').predict(texts)"),
    "explain": (
        f"predict export {TEXTS} --explain",
        "Detector.load('export').predict(texts, True)",
    ),
    "roles": (f"roles {TEXTS}", "srlood.RoleTagger.pretrained().tag(texts)"),
    "evaluate": (
        f"evaluate export {TEXTS} --ood data/own/ood.csv",
        "srlood.evaluate(Detector.load('export'), texts, labels, read('ood'))",
    ),
    "calibrate": (f"calibrate copy {TEXTS}", "Detector.load('export').calibrate(texts)"),
    "discover": (f"discover export {TEXTS}", "srlood.discover(Detector.load('export'), texts)"),
    "export": (
        "export model --out new --known data/own/known.csv",
        "srlood.export(Detector.load('model'), read('known')).save('new')",
    ),
    "bulk": ("bulk export shards --out new", None),
    "slots fit": (
        f"slots fit {TAGGED} --out new --epochs 1",
        "srlood.SlotTagger(epochs=1).fit(*tagged()).save('new')",
    ),
    "slots predict": (
        f"slots predict tagger {TEXTS}",
        "srlood.SlotTagger.load('tagger').predict(texts)",
    ),
    "slots evaluate": (
        "slots evaluate tagger data/own/slots/test.jsonl",
        "srlood.SlotTagger.load('tagger').evaluate(*tagged('test'))",
    ),
}
OTHERS = {
    ("serve", "HTTP"): f"python -m benchmarks.load export {TEXTS}",
    ("SRLOOD", "pipeline"): "dvc repro --force",
    ("slots", "pipeline"): "dvc repro --force pipelines/slots/dvc.yaml",
}


def jobs():
    for feature, (command, code) in FEATURES.items():
        yield feature, "command", ["python", "-m", "srlood", *shlex.split(command)]
        if code:
            yield feature, "Python", ["python", "-c", PREAMBLE + code]
    for names, command in OTHERS.items():
        yield *names, shlex.split(command)


def timed(command, folder):
    """Seconds, and the peak of the resident gigabytes of the process and its children."""
    shutil.rmtree(folder / "new", ignore_errors=True)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    start, peak = time.perf_counter(), 0
    with (folder / "log").open("w") as log:
        streams = {"stdout": subprocess.DEVNULL, "stderr": log}
        process = psutil.Popen(command, cwd=folder, env=os.environ | {"PATH": path}, **streams)
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.1)
    if process.returncode:
        raise SystemExit((folder / "log").read_text())
    return time.perf_counter() - start, peak / 1e9


def lay_out(folder):
    """A copy of the project, whose pipelines train the default methods on data/own."""
    ignored = shutil.ignore_patterns("dvc.lock", "__pycache__")
    for name in (
        "srlood",
        "research",
        "stages",
        "pipelines",
        "benchmarks",
        "metrics",
        "data/sample",
    ):
        shutil.copytree(ROOT / name, folder / name, ignore=ignored)
    shutil.copy(ROOT / "dvc.yaml", folder)
    for name in ("data/own", "models/own"):
        (folder / name).mkdir(parents=True)

    def write_params(file, dataset, **run):
        params = yaml.safe_load((ROOT / file).read_text())
        params["run"] |= {"datasets": ["own"], **run}
        params["run"]["train"]["epochs"] = 1
        params["datasets"]["own"] = dataset
        (folder / file).write_text(yaml.safe_dump(params))

    methods, runs = (
        [{"name": "instant", "mask_key": "no_mask"}],
        [{"method": "light", "seed": 0, "reads": "texts"}],
    )
    write_params("params.yaml", {"source": TEXTS, "ood": ["data/own/ood.csv"]}, methods=methods)
    write_params("pipelines/slots/params.yaml", {"source": "data/own/slots"}, runs=runs, adapt=None)
    (folder / ".dvc").mkdir()
    shutil.copy(ROOT / ".dvc/config", folder / ".dvc")
    timed(["git", "init"], folder)


def write_inputs(folder, banking, snips, size):
    train = banking["train"]
    texts = spliced(train[train["label"].isin(train["label"].unique()[: size // 10])], size)
    texts.to_csv(folder / TEXTS, index=False)
    banking["ood"].head(size).to_csv(folder / "data/own/ood.csv", index=False)
    texts.head(size // 10 + 100).to_csv(folder / "data/own/known.csv", index=False)
    (folder / "shards").mkdir(exist_ok=True)
    for number, rows in enumerate(np.array_split(np.arange(size), 4)):
        texts.iloc[rows].to_parquet(folder / f"shards/{number}.parquet")
    write_sentences(folder / TAGGED, snips["train"][:size])
    write_sentences(folder / "data/own/slots/test.jsonl", snips["train"][-size // 10 :])


def write_models(folder, banking, snips):
    banking["train"].to_csv(folder / "banking.csv", index=False)
    write_sentences(folder / "snips.jsonl", snips["train"][:1000])
    for command in (
        "fit banking.csv --out model",
        "export model --out export",
        "slots fit snips.jsonl --out tagger --epochs 1",
    ):
        timed(["python", "-m", "srlood", *command.split()], folder)
    shutil.copytree(folder / "export", folder / "copy")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 10_000])
    parser.add_argument("--only", help="such as fit,pipeline,roles:Python")
    parser.add_argument("--models", type=Path, help="a folder to keep the fitted models in")
    options = parser.parse_args()
    only = set(options.only.split(",")) if options.only else None
    chosen = [job for job in jobs() if not only or only & {job[0], job[1], f"{job[0]}:{job[1]}"}]
    banking, snips, cells = tables("banking50"), load_slot_corpus("snips"), {}
    with TemporaryDirectory() as name:
        lay_out(folder := Path(name))
        models = (options.models or folder / "fitted").resolve()
        if not (models / "copy").exists():
            models.mkdir(parents=True, exist_ok=True)
            write_models(models, banking, snips)
        for model in ("model", "export", "copy", "tagger"):
            (folder / model).symlink_to(models / model)
        for size in options.sizes:
            write_inputs(folder, banking, snips, size)
            for feature, interface, command in chosen:
                cell = "{:.1f} s, {:.1f} GB".format(*timed(command, folder))
                print(size, feature, interface, cell, file=sys.stderr, flush=True)
                cells.setdefault((feature, interface), []).append(cell)
    header = ["Feature", "Interface", *(f"{size:,} texts" for size in options.sizes)]
    print(markdown_table(header, ([*names, *row] for names, row in cells.items())))


if __name__ == "__main__":
    main()

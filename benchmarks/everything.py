"""Every feature through every interface: seconds from start to exit, CPU seconds and peak memory.

python -m benchmarks.everything
python -m benchmarks.everything --only "predict exported" --sizes 100 10000 100000
python -m benchmarks.everything --only HTTP,roles:Python --lengths short long

Texts are spliced from BANKING's, and a long one joins eight short ones. Whatever learns slots
reads Snips' sentences, of which there are 13,084, all short.
Whatever trains does one epoch. `export` and `slots evaluate` read about a tenth as many, as a
held-out set would be. Over HTTP, the time includes the server's start.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from itertools import islice, product
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import pandas as pd
import psutil
import yaml

from benchmarks.data import spliced, tables
from benchmarks.load import serving
from research.data.corpora import decoded_lines
from research.data.download import fetch
from research.data.slot_corpora import load_slot_corpus
from research.reports.tables import markdown_table
from srlood.files.slot_files import write_sentences
from srlood.files.tables import in_chunks

ROOT = Path(__file__).parents[1]
PREAMBLE = """import pandas as pd, srlood
from srlood import Detector
table = pd.read_csv('data/own/texts.csv'); texts, labels = table['text'], table['label']
def read(name):
    return pd.read_csv(f'data/own/{name}.csv')['text']
def tagged(name='train'):
    rows = pd.read_json(f'data/own/slots/{name}.jsonl', lines=True)
    return rows['words'], rows['tags']
def marked():
    from pathlib import Path
    from srlood.files.examples import read_examples
    return read_examples(Path('data/own/marked'))
"""
JOINED = 8  # short texts in a long one
TEXTS_PER_REQUEST = 100
TEXTS, TAGGED = "data/own/texts.csv", "data/own/slots/train.jsonl"
MODELS = {
    "model": "fit all.csv",
    "export": "export model",
    "with_log": "fit few.csv --no-tune --traffic log.csv",
    "logged": "export with_log",
    "with_slots": "fit marked --no-tune",
    "joined": "export with_slots",
    "tagger": "slots fit snips.jsonl --epochs 1",
}
# Each feature's command, and its Python.
FEATURES = {
    "fit": (
        f"fit {TEXTS} --out new --no-tune",
        "Detector(tune=False).fit(texts, labels).save('new')",
    ),
    "fit with traffic": (
        "fit data/own/few.csv --out new --no-tune --traffic data/own/log.csv",
        "few = pd.read_csv('data/own/few.csv')\n"
        "Detector(tune=False).fit(few['text'], few['label'], traffic=read('log')).save('new')",
    ),
    "fit with slots": (
        "fit data/own/marked --out new --no-tune",
        "texts, labels, slots, _ = marked()\n"
        "Detector(tune=False).fit(texts, labels, slots=slots).save('new')",
    ),
    "audit": (f"audit {TEXTS}", "srlood.audit(texts, labels)"),
    "fit tuned": (
        f"fit {TEXTS} --out new --epochs 1",
        "Detector(epochs=1).fit(texts, labels).save('new')",
    ),
    "predict": (f"predict model {TEXTS}", "Detector.load('model').predict(texts)"),
    "predict exported": (f"predict export {TEXTS}", "Detector.load('export').predict(texts)"),
    "predict ranked": (
        f"predict export {TEXTS} --top-k 5",
        "Detector.load('export').predict(texts, top_k=5)",
    ),
    "predict with traffic": (f"predict logged {TEXTS}", "Detector.load('logged').predict(texts)"),
    "predict with slots": (f"predict joined {TEXTS}", "Detector.load('joined').predict(texts)"),
    "explain": (
        f"predict export {TEXTS} --explain",
        "Detector.load('export').predict(texts, True)",
    ),
    "roles": (f"roles {TEXTS}", "srlood.RoleTagger.pretrained().tag(texts)"),
    "roles in int8": (
        f"roles {TEXTS} --int8",
        "from srlood.deploy.roles import in_int8\n"
        "in_int8(srlood.RoleTagger.pretrained()).tag(texts)",
    ),
    "evaluate": (
        f"evaluate export {TEXTS} --ood data/own/ood.csv",
        "srlood.evaluate(Detector.load('export'), texts, labels, read('ood'))",
    ),
    "calibrate": (
        f"calibrate copy {TEXTS}",
        "Detector.load('export').calibrate(texts, labels=labels)",
    ),
    "review": ("review export data/own/log.csv", "srlood.review(Detector.load('export'), texts)"),
    "compare": (
        f"compare logged export {TEXTS}",
        "srlood.compare(Detector.load('logged'), Detector.load('export'), texts, labels)",
    ),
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
# The model that is served, and what else `post` takes.
REQUESTS = {
    "predict exported": "'export'",
    "predict ranked": "'export', top_k=5",
    "predict with traffic": "'logged'",
    "predict with slots": "'joined'",
    "predict as Rasa": "'joined', '/model/parse'",
}
OTHERS = {
    ("SRLOOD", "pipeline"): "dvc repro --force",
    ("slots", "pipeline"): "dvc repro --force pipelines/slots/dvc.yaml",
}


def post(model, path="/predict", **options):
    """Send the texts to a server of `model`, one request after another."""
    texts, opener = pd.read_csv(TEXTS)["text"].tolist(), build_opener(ProxyHandler({}))
    bodies = ({"text": text} for text in texts)
    if path == "/predict":
        bodies = ({"texts": part} | options for part in in_chunks(texts, TEXTS_PER_REQUEST))
    with serving(model, workers=1) as (_, port):
        for body in bodies:
            headers = {"content-type": "application/json"}
            request = Request(f"http://127.0.0.1:{port}{path}", json.dumps(body).encode(), headers)
            opener.open(request).read()


def jobs():
    for feature, (command, code) in FEATURES.items():
        yield feature, "command", ["python", "-m", "srlood", *shlex.split(command)]
        if code:
            yield feature, "Python", ["python", "-c", PREAMBLE + code]
    for feature, arguments in REQUESTS.items():
        code = f"from benchmarks.everything import post; post({arguments})"
        yield feature, "HTTP", ["python", "-c", code]
    for names, command in OTHERS.items():
        yield *names, shlex.split(command)


def timed(command, folder):
    """Seconds, CPU seconds and peak resident gigabytes, of the process and its children."""
    shutil.rmtree(folder / "new", ignore_errors=True)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    start, cpu, peak = time.perf_counter(), sum(os.times()[2:4]), 0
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
    return time.perf_counter() - start, sum(os.times()[2:4]) - cpu, peak / 1e9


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


def write_marked(folder, size):
    """Snips' first sentences, with their intents and slots."""
    folder.mkdir(exist_ok=True)
    for name in ("seq.in", "seq.out", "label"):
        lines = islice(decoded_lines(fetch(f"snips/train/{name}")), size)
        (folder / name).write_text("\n".join(lines) + "\n")


def write_inputs(folder, banking, snips, size, length):
    train, joined = banking["train"], JOINED if length == "long" else 1
    train = train[train["label"].isin(train["label"].unique()[: size // 10])]
    parts = spliced(train, size * joined).sort_values("label", kind="stable")
    texts = parts.groupby(np.arange(len(parts)) // joined).agg({"text": " ".join, "label": "first"})
    texts = texts.sample(frac=1, random_state=0)
    texts.to_csv(folder / TEXTS, index=False)
    texts[["text"]].to_csv(folder / "data/own/log.csv", index=False)
    train.groupby("label").head(10).to_csv(folder / "data/own/few.csv", index=False)
    banking["ood"].head(size).to_csv(folder / "data/own/ood.csv", index=False)
    texts.head(size // 10 + 100).to_csv(folder / "data/own/known.csv", index=False)
    (folder / "shards").mkdir(exist_ok=True)
    for number, rows in enumerate(np.array_split(np.arange(size), 4)):
        texts.iloc[rows].to_parquet(folder / f"shards/{number}.parquet")
    write_marked(folder / "data/own/marked", size)
    write_sentences(folder / TAGGED, snips["train"][:size])
    write_sentences(folder / "data/own/slots/test.jsonl", snips["train"][-size // 10 :])


def write_models(folder, banking, snips):
    """Those that the folder lacks."""
    train = banking["train"]
    few = train.groupby("label").head(10)
    for name, table in (("all", train), ("few", few), ("log", train.drop(few.index)[["text"]])):
        table.to_csv(folder / f"{name}.csv", index=False)
    write_sentences(folder / "snips.jsonl", snips["train"][:1000])
    write_marked(folder / "marked", 300)
    for name, command in MODELS.items():
        if not (folder / name).exists():
            timed(["python", "-m", "srlood", *command.split(), "--out", name], folder)
    shutil.copytree(folder / "export", folder / "copy", dirs_exist_ok=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 10_000])
    parser.add_argument("--lengths", nargs="+", choices=["short", "long"], default=["short"])
    parser.add_argument("--only", help="such as fit,pipeline,roles:Python")
    parser.add_argument("--models", type=Path, help="a folder to keep the fitted models in")
    options = parser.parse_args()
    only = set(options.only.split(",")) if options.only else None
    chosen = [job for job in jobs() if not only or only & {job[0], job[1], f"{job[0]}:{job[1]}"}]
    banking, snips, cells = tables("banking50"), load_slot_corpus("snips"), {}
    with TemporaryDirectory() as name:
        lay_out(folder := Path(name))
        models = (options.models or folder / "fitted").resolve()
        models.mkdir(parents=True, exist_ok=True)
        write_models(models, banking, snips)
        for model in (*MODELS, "copy"):
            (folder / model).symlink_to(models / model)
        for length, size in (inputs := list(product(options.lengths, options.sizes))):
            write_inputs(folder, banking, snips, size, length)
            for feature, interface, command in chosen:
                cell = "{:.1f} s, {:.1f} CPU s, {:.1f} GB".format(*timed(command, folder))
                print(size, length, feature, interface, cell, file=sys.stderr, flush=True)
                cells.setdefault((feature, interface), []).append(cell)
    header = ["Feature", "Interface", *(f"{size:,} {length} texts" for length, size in inputs)]
    print(markdown_table(header, ([*names, *row] for names, row in cells.items())))


if __name__ == "__main__":
    main()

"""What only a GPU can show, most valuable first, in under 8 minutes plus downloads.

agreement  a model gives the same scores on the GPU and on the CPU, and so do two fits
speed      the training step against a plain fp32 loop, without and with CUDA graphs
paper      srlood on TREC with the paper's settings, for as many epochs as there is time for

Each part runs in a process of its own, so that a failure spoils no other, and the JSON file is
written after every measurement. Without a network, give folders for --encoder and --small-encoder,
and either set SRLOOD_MIRROR or copy the --data folder from a run on another machine.
"""

import argparse
import json
import multiprocessing
import time
import traceback
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
import transformers
from transformers import AutoTokenizer, BertConfig, BertModel

from benchmarks.data import tables
from benchmarks.train_speed import compare_loops, paper_settings
from srlood import Detector, RoleTagger
from srlood.atomic import atomic_file
from srlood.errors import InputError, plain_messages
from srlood.nn.device import choose_device, seeded
from srlood.nn.encoders import fetch_pretrained, pretrained_encoder
from srlood.ood.scoring import metrics
from srlood.roles.stored import StoredTagger
from srlood.roles.weights import BASE_ENCODER

SAMPLE = Path("data/sample")
SPLITS = ("train", "validation", "test", "ood")
SPEED_GOAL = 5  # times the plain loop
SCORE_TOLERANCE = 0.01  # in standard deviations of the scores
SECONDS_BESIDE_TRAINING = 60  # for loading, tagging, fitting the scorer and predicting


def agreement(options, results, seconds):
    known = pd.read_csv(SAMPLE / "support.csv")
    held_out = known.index % 5 == 0
    training = known[~held_out][:: options.thinning]
    texts = [*known["text"][held_out], *pd.read_csv(SAMPLE / "far.csv")["text"]]
    texts, roles = texts[:: options.thinning], tagger(options)

    def fit(method, scorer):
        settings = {"encoder": options.small_encoder, "device": options.device, "epochs": 2}
        detector = Detector(method=method, scorer=scorer, **settings)
        if detector.settings.uses_roles:
            detector.roles = roles
        return detector.fit(training["text"], training["label"])

    for method, scorer in (("proto", "fused"), ("srlood", "maha")):
        detector = fit(method, scorer)
        with TemporaryDirectory() as folder:
            detector.save(Path(folder, "model"))
            on_cpu = Detector.load(Path(folder, "model"), device="cpu").predict(texts)
        on_gpu = detector.predict(texts)
        gaps = (on_gpu["score"] - on_cpu["score"]).abs() / on_cpu["score"].std()
        same = (on_gpu[["label", "is_ood"]] == on_cpu[["label", "is_ood"]]).all(axis=1)
        # Rounding may tip a close call between two spans, and so change one text's roles.
        agree = gaps.quantile(0.99) <= SCORE_TOLERANCE and same.mean() >= 0.99
        figures = {"texts": len(texts), "same_verdicts": int(same.sum()), "agree": bool(agree)}
        figures |= {"median_gap": float(gaps.median()), "largest_gap": float(gaps.max())}
        yield {method: figures}
        repeatable = fit(method, scorer).predict(texts).equals(on_gpu)
        yield {method: figures | {"repeatable": repeatable}}
    done = results["agreement"].values()
    yield {"passed": all(method["agree"] and method["repeatable"] for method in done)}


def downloads(options, results, seconds):
    if not all((options.data / f"{split}.parquet").exists() for split in SPLITS):
        made = tables(options.dataset, max_ood=500 // options.thinning)
        for split in SPLITS:
            with atomic_file(options.data / f"{split}.parquet") as draft:
                made[split].to_parquet(draft)
    yield {"texts": {split: len(table) for split, table in read_tables(options).items()}}
    yield {"weights": pretrained_encoder(options.encoder).num_parameters()}


def speed(options, results, seconds):
    texts, parse = read_tables(options), tagger(options).parse
    for name, figures in compare_loops(texts, settings_of(options), options.batches, parse):
        yield {name: figures}
    best = results["speed"][best_loop(results["speed"])]
    yield {"goal": SPEED_GOAL, "goal_met": best["times_plain"] >= SPEED_GOAL}


def best_loop(timed):
    """Graphs count only if they ran, were faster, and learnt about as much."""
    eager, graphs = timed.get("eager"), timed.get("graphs")
    if graphs and graphs["ms_a_step"] < eager["ms_a_step"]:
        # Not the same loss, since other padding draws other dropout masks.
        return "graphs" if graphs["training_loss"] <= 1.25 * eager["training_loss"] else "eager"
    return "eager"


def paper(options, results, seconds):
    texts, settings, timed = read_tables(options), settings_of(options), results.get("speed", {})
    loop, wanted = best_loop(timed), settings["epochs"]
    epochs = 1
    if loop in timed:
        steps = len(texts["train"]) / settings["batch_size"]
        an_epoch = 1.25 * steps * timed[loop]["ms_a_step"] / 1000  # with validation
        epochs = int(np.clip((seconds - SECONDS_BESIDE_TRAINING) / an_epoch, 1, wanted))
    settings |= {"epochs": epochs, "cuda_graphs": loop == "graphs", "scorer": "maha"}
    yield {"settings": settings}
    if epochs < wanted:
        yield {"note": f"{epochs} of the paper's {wanted} epochs, to fit the time that was left"}
    detector = Detector(**settings)
    detector.roles = tagger(options)
    train, validation, test = ((texts[s]["text"], texts[s]["label"]) for s in SPLITS[:3])
    evaluation = detector.fit(*train, validation).evaluate(*test)
    yield {"accuracy": evaluation["accuracy"]}
    known, sets = evaluation.known["score"].to_numpy(), {}
    for name, unknown in texts["ood"].groupby("label")["text"]:
        scores = detector.predict(unknown)["score"].to_numpy()
        sets[name] = {m.__name__: m(known, scores) for m in (metrics.auroc, metrics.far95)}
    table = pd.DataFrame(sets)
    yield {"ood": table.round(2).to_dict(), **table.mean(axis=1).round(2).to_dict()}


def settings_of(options):
    settings = paper_settings(options.dataset)
    settings |= {"encoder": options.encoder, "device": options.device}
    return settings | {"epochs": options.epochs or settings["epochs"]}


def read_tables(options):
    texts = {split: pd.read_parquet(options.data / f"{split}.parquet") for split in SPLITS}
    return texts | {"train": texts["train"][:: options.thinning]}


def tagger(options):
    files = RoleTagger.pretrained(base=options.role_base, device="cpu").to_files()
    return StoredTagger(files, options.device)


def record(path, name, figures):
    results = json.loads(path.read_bytes())
    results.setdefault(name, {}).update(figures)
    with atomic_file(path) as draft:
        draft.write_text(json.dumps(results, indent=2) + "\n")
    print(f"{name}: {json.dumps(figures)}", flush=True)
    return results


def run_part(part, options, seconds):
    """A part yields figures, and finds all that has been recorded so far in `results`."""
    results = json.loads(options.out.read_bytes())
    try:
        for figures in part(options, results, seconds):
            results |= record(options.out, part.__name__, figures)
    except Exception as error:
        traceback.print_exc()
        record(options.out, part.__name__, {"error": f"{type(error).__name__}: {error}"})


def run_isolated(part, options, seconds):
    context = multiprocessing.get_context("spawn")  # CUDA doesn't survive a fork
    process = context.Process(target=run_part, args=(part, options, seconds), daemon=True)
    process.start()
    process.join(seconds)
    if process.exitcode != 0:
        reason = f"exit status {process.exitcode}" if process.exitcode else "out of time"
        process.kill()
        process.join()
        record(options.out, part.__name__, {"error": reason})


def check(options):
    device = choose_device(options.device)
    if device.type == "cpu" and not options.rehearse:
        raise InputError("there is no usable GPU. To try the check on a CPU, add --rehearse")
    with atomic_file(options.out) as draft:
        draft.write_text("{}")
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    versions = {library.__name__: library.__version__ for library in (torch, transformers)}
    record(options.out, "machine", {"device": name, **versions, "rehearsal": options.rehearse})
    left = options.seconds
    # The most that each part may take of the time that is left. Downloads aren't counted.
    for part, share in ((agreement, 0.3), (downloads, None), (speed, 0.55), (paper, 1)):
        start = time.monotonic()
        run_isolated(part, options, share and share * left)
        taken = time.monotonic() - start
        left -= taken if share else 0
        results = record(options.out, part.__name__, {"seconds": round(taken)})
    return results["agreement"].get("passed") and not any("error" in r for r in results.values())


def rehearse(options, folder):
    """A tiny random encoder, on a third of the sample data."""
    tokenizer = fetch_pretrained(AutoTokenizer, options.role_base)
    tokenizer.save_pretrained(folder / "encoder")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    with seeded(0):
        encoder = BertModel(BertConfig(vocab_size=len(tokenizer), num_hidden_layers=2, **sizes))
    encoder.save_pretrained(folder / "encoder")
    options.encoder = options.small_encoder = str(folder / "encoder")
    options.dataset, options.data, options.device = "support", folder, "cpu"
    options.thinning, options.batches, options.epochs = 3, 2, 1


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.set_defaults(dataset="trec", thinning=1)
    parser.add_argument("--out", type=Path, help="by default benchmarks/results/gpu.json")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--encoder", default=paper_settings("trec")["encoder"])
    parser.add_argument("--small-encoder", default=BASE_ENCODER, help="or a copy of it")
    parser.add_argument("--data", type=Path, default=Path("data/gpu-check"), help="TREC's tables")
    parser.add_argument("--seconds", type=float, default=450, help="the time budget")
    parser.add_argument("--batches", type=int, default=100, help="in each timed epoch")
    parser.add_argument("--epochs", type=int, help="at most; by default the paper's")
    parser.add_argument("--rehearse", action="store_true", help="on the CPU, with a tiny model")
    options = parser.parse_args(arguments)
    options.role_base = options.small_encoder
    default = "build/gpu-rehearsal.json" if options.rehearse else "benchmarks/results/gpu.json"
    options.out = options.out or Path(default)
    with TemporaryDirectory() as folder:
        if options.rehearse:
            rehearse(options, Path(folder))
        passed = check(options)
    print(f"{'passed' if passed else 'FAILED'}: see {options.out}")
    return 0 if passed else 1


if __name__ == "__main__":
    with plain_messages():
        raise SystemExit(main())

"""One model for an assistant, on Snips from raw text: intents and slots together.

python -m benchmarks.assistant quality --plain --save MODEL
python -m benchmarks.assistant quality --shots 10
python -m benchmarks.assistant speed EXPORT --release CHECKOUT --cache FOLDER

`speed` times single texts against an earlier release's detector and tagger in turn. That release
runs from its checkout in a process of its own, and fits its two models into the cache once.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

from research.data.corpora import decoded_lines
from research.data.download import fetch
from research.data.slot_corpora import SLOT_CORPORA, load_slot_corpus
from srlood import Detector, SlotTagger
from srlood.bio import as_example
from srlood.errors import plain_messages
from srlood.slots.evaluation import character_noise, noisy_draws, slot_counts
from srlood.slots.splits import fingerprints

ROUNDS = 5
SINGLE_TEXTS = 200

# A tagger's speed doesn't depend on how well it was trained, and a detector's on its texts alone.
RELEASE = """
import json, sys
from pathlib import Path
from srlood import Detector, SlotTagger

cache, data = Path(sys.argv[1]), json.loads(input())
if not (cache / "detector").exists():
    Detector(epochs=1).fit(data["texts"], data["intents"]).save(cache / "detector")
if not (cache / "tagger").exists():
    SlotTagger(epochs=1).fit(data["words"][::8], data["tags"][::8]).save(cache / "tagger")
detector, tagger = Detector.load(cache / "detector"), SlotTagger.load(cache / "tagger")
for line in sys.stdin:
    for text in json.loads(line):
        detector.predict([text]), tagger.predict([text])
    print("done", flush=True)
"""


def snips():
    """By split, tables of sentence and intent. Training has no copy of a held-out sentence."""
    splits = {}
    for split, sentences in load_slot_corpus("snips").items():
        intents = decoded_lines(fetch(f"snips/{SLOT_CORPORA['snips'][split]}/label"))
        columns = {"sentence": sentences, "intent": [intent.strip() for intent in intents]}
        splits[split] = pd.DataFrame(columns)
    held_out = fingerprints([*splits["test"]["sentence"], *splits["validation"]["sentence"]])
    splits["train"] = splits["train"][~np.isin(fingerprints(splits["train"]["sentence"]), held_out)]
    return splits


def texts_and_slots(examples):
    return [e.text for e in examples], [[slot._asdict() for slot in e.slots] for e in examples]


def figures(detector, taggers, examples, intents):
    """Intents count by `label`, whether or not the text is rejected."""
    texts, slots = texts_and_slots(examples)
    predicted = detector.predict(texts)
    labels = predicted["label"].tolist()
    found = {
        "default": predicted["slots"].tolist(),
        "no types ruled out": detector.tagger.find(texts),
        **{name: tagger.find(texts, labels) for name, tagger in taggers.items()},
    }
    is_right, rows = np.equal(labels, intents), {}
    for name, its_slots in found.items():
        right, ours, true = slot_counts(texts, its_slots, slots).T
        rows[name] = {
            "intent accuracy": is_right.mean(),
            "slot F1": 2 * right.sum() / (ours + true).sum(),
            "whole sentences": (is_right & (right == ours) & (right == true)).mean(),
            "rejected": predicted["is_ood"].mean(),
        }
    return 100 * pd.DataFrame(rows).T


def quality(options):
    splits = snips()
    train, test = splits["train"], splits[options.split]
    if options.shots:
        train = train.groupby("intent").sample(options.shots, random_state=options.seed)
    texts, slots = texts_and_slots(list(map(as_example, train["sentence"])))
    intents, start = train["intent"].tolist(), time.process_time()
    detector = Detector(seed=options.seed, tune=options.tune).fit(texts, intents, slots=slots)
    print(f"fitted {len(texts):,} sentences in {time.process_time() - start:.0f} CPU seconds")
    if options.save:
        detector.save(options.save)
    plain = SlotTagger(method="crf", seed=options.seed)
    taggers = {"trained plainly": plain.fit_texts(texts, slots, intents)} if options.plain else {}
    examples, truth = list(map(as_example, test["sentence"])), test["intent"].tolist()
    clean = figures(detector, taggers, examples, truth)
    draws = noisy_draws(examples, character_noise(examples))
    noisy = pd.concat(figures(detector, taggers, draw, truth) for draw in draws)
    noisy = noisy.groupby(level=0, sort=False).mean()
    print(pd.concat({"clean": clean, "noisy": noisy}).round(2).to_string())
    if options.plain:
        ours, theirs = (clean - noisy).loc[["default", "trained plainly"], "whole sentences"]
        print(f"whole sentences fall by {ours:.1f}, {ours / theirs:.2f} of plain training's fall")


def speed(options):
    splits, joined = snips(), Detector.load(options.export)
    words, tags = zip(*splits["train"]["sentence"], strict=True)
    training = {"words": words, "tags": tags, "texts": list(map(" ".join, words))}
    training["intents"] = splits["train"]["intent"].tolist()
    texts = [sentence.text for sentence in splits["test"]["sentence"]][:SINGLE_TEXTS]
    options.cache.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-c", RELEASE, options.cache.resolve()]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=options.release, **pipes) as release:
        print(json.dumps(training), file=release.stdin)

        def in_turn():
            print(json.dumps(texts), file=release.stdin, flush=True)
            if not release.stdout.readline():
                sys.exit("the earlier release failed")

        work = {
            "the release, in turn": in_turn,
            "predict": lambda: [joined.predict([text]) for text in texts],
            "predict_records": lambda: [joined.predict_records([text]) for text in texts],
        }
        seconds = {name: [] for name in work}
        for _ in range(ROUNDS + 1):
            for name, step in work.items():
                time.sleep(0.3)  # until the other side's threads have stopped spinning
                start = time.perf_counter()
                step()
                seconds[name].append(time.perf_counter() - start)
    rates = {name: len(texts) / median(times[1:]) for name, times in seconds.items()}
    for name, rate in rates.items():
        print(
            f"{name}: {rate:.0f} texts a second, {rate / rates['the release, in turn']:.2f} times"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    modes = parser.add_subparsers(required=True)
    mode = modes.add_parser("quality")
    mode.set_defaults(run=quality)
    mode.add_argument("--shots", type=int, help="sentences of each intent")
    mode.add_argument("--split", choices=["test", "validation"], default="test")
    mode.add_argument("--plain", action="store_true", help="also train a tagger without variants")
    mode.add_argument("--tune", action="store_true", default=None, help="the classifier")
    mode.add_argument("--seed", type=int, default=0)
    mode.add_argument("--save", type=Path)
    mode = modes.add_parser("speed")
    mode.set_defaults(run=speed)
    mode.add_argument("export", type=Path)
    mode.add_argument("--release", type=Path, required=True)
    mode.add_argument("--cache", type=Path, required=True)
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    with plain_messages():
        main()

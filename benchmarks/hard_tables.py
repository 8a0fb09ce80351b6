"""The default detector on tables and texts that are skewed, templated, tiny or mistyped.

python -m benchmarks.hard_tables [NAME ...]

Figures are in percent, with 5% of known texts to be rejected. The tests hold them to bounds.
"""

import sys
from functools import cache
from string import ascii_lowercase

import numpy as np
import pandas as pd

from benchmarks.data import tables
from research.data.corpora import load_corpus
from srlood import Detector, audit

# Model-written. The last of each is unlike any that the detector strips.
GREETINGS = ["Hi there, ", "Good morning! ", "Hello team,\n", "Dear Sir or Madam, ", "Yo folks - "]
SIGNATURES = [". Thanks!", ". Kind regards, Anna Berg", "\nSent from my iPhone", ". Ta much, Bob"]


@cache
def corpus(name, split):
    return load_corpus(name).query("split == @split")[["text", "label"]]


def draw(table, each, seed, classes=None):
    chosen = pd.Series(sorted(set(table["label"]))).sample(frac=1, random_state=seed)[:classes]
    shuffled = table[table["label"].isin(chosen)].sample(frac=1, random_state=seed)
    return shuffled.groupby("label").head(each)


def fit(table):
    return Detector().fit(table["text"], table["label"])


def rejected(detector, texts):
    return 100 * detector.predict(texts)["is_ood"].mean()


def templated(seed):
    """240 BANKING sentences, each four times with another order number; new wordings to test."""
    rng, test = np.random.default_rng(seed), corpus("banking50", "test")

    def numbered(table):
        return table.assign(text=[f"{t} order {rng.integers(10**4, 10**5)}" for t in table["text"]])

    table = draw(corpus("banking50", "train"), 20, seed, classes=12)
    detector = fit(pd.concat(numbered(table) for _ in range(4)))
    known = numbered(test[test["label"].isin(table["label"])])
    return {"rejected": rejected(detector, known["text"])}


def skewed(seed):
    """BANKING's classes, a third each with up to 160, 25 and 12 texts."""
    train, test = corpus("banking50", "train"), corpus("banking50", "test")
    train = train.sample(frac=1, random_state=seed)
    classes = train["label"].unique()
    sizes = dict(zip(classes, np.resize([160, 25, 12], len(classes)), strict=True))
    detector = fit(train[train.groupby("label").cumcount() < train["label"].map(sizes)])
    groups = test["text"].groupby(test["label"].map(sizes))
    return {f"rejected of {size}": rejected(detector, texts) for size, texts in groups}


def tiny(seed):
    """30 of CLINC150's intents, with 5 texts each."""
    table, test = draw(corpus("clinc150", "train"), 5, seed, classes=30), corpus("clinc150", "test")
    detector, unknown = fit(table), corpus("clinc150_oos", "test")["text"]
    known = test["text"][test["label"].isin(table["label"])]
    return {"rejected": rejected(detector, known), "accepted": 100 - rejected(detector, unknown)}


def with_slip(text, rng):
    words = text.split()
    if places := [n for n, word in enumerate(words) if len(word) > 3 and word.isalpha()]:
        word = words[place := rng.choice(places)]
        at, key = rng.integers(1, len(word) - 1), rng.choice(list(ascii_lowercase))
        slips = [
            word[at + 1],
            word[at + 1] + word[at],
            key + word[at + 1],
            word[at] + word[at : at + 2],
        ]
        words[place] = word[:at] + rng.choice(slips) + word[at + 2 :]
    return " ".join(words)


def messy(seed):
    """Known texts of up to 6 words, for 50 of CLINC150's intents with 20 texts each."""
    rng, test = np.random.default_rng(seed), corpus("clinc150", "test")
    detector = fit(table := draw(corpus("clinc150", "train"), 20, seed, classes=50))
    known = test["text"][test["label"].isin(table["label"])]
    short = known[known.str.split().str.len() <= 6]
    orders = known[known.str.match(r"(book|set|play|make|cancel|add|change|order|call|send) ")]
    variants = {
        "as typed": short,
        "with a slip": [with_slip(text, rng) for text in short],
        "with a greeting": [rng.choice(GREETINGS) + text for text in short],
        "with a signature": [text + rng.choice(SIGNATURES) for text in short],
        "orders": orders,
        "negated orders": "don't " + orders,
    }
    return {name: rejected(detector, texts) for name, texts in variants.items()}


def flipped(seed):
    """10-shot CLINC150 with 5% of its labels changed: those among twice as many flags."""
    rng, table = np.random.default_rng(seed), draw(corpus("clinc150", "train"), 10, seed)
    labels, classes = table["label"].to_numpy(object, copy=True), table["label"].unique()
    rows = rng.choice(len(table), len(table) // 20, replace=False)
    labels[rows] = [rng.choice(classes[classes != label]) for label in labels[rows]]
    flags = [suspect.text for suspect in audit(table["text"], labels).mislabelled]
    found = table["text"].iloc[rows].isin(flags[: 2 * len(rows)])
    return {"found": 100 * found.mean(), "flags for each": len(flags) / len(rows)}


def catch_all(seed):
    """10-shot CLINC150 with its 100 unknown examples as a class called other."""
    table, data = draw(corpus("clinc150", "train"), 10, seed), tables("clinc150_unknown")
    plain, taught = fit(table), fit(pd.concat([table, data["unknown"].assign(label="other")]))
    return {
        "accepted without": 100 - rejected(plain, data["ood"]["text"]),
        "accepted": 100 - rejected(taught, data["ood"]["text"]),
        "rejected": rejected(taught, data["test"]["text"][seed::3]),
    }


CASES = {case.__name__: case for case in (templated, skewed, tiny, messy, flipped, catch_all)}


def over_seeds(name, seeds=4):
    return pd.DataFrame(map(CASES[name], range(seeds)))


if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        print(f"{name}\n{over_seeds(name).agg(['mean', 'min', 'max']).round(1).T}\n", flush=True)

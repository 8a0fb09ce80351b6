"""Logs to learn from: drawn from a benchmark's spare training texts, or half of live traffic."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from research.data.benchmark import SPLIT_SEED, Benchmark, Caps, capped, draw_shots, whole_sets
from research.data.corpora import CORPORA, load_corpus
from srlood.errors import InputError
from srlood.splits import distinct, hold_out, without
from srlood.text import duplicate_key, label_key

# Known and unknown texts in each kind of log. A small pool gives fewer, in the same proportion.
DRAWN_LOGS = {
    "standard": (4000, 1333),
    "small": (750, 250),
    "skewed": (4000, 1333),
    "few_unknown": (4000, 211),
    "no_unknown": (4000, 0),
    "other_unknown": (4000, 1333),
}
LIVE_LOGS = {"unlabelled": 0, "labelled": 150}  # how many of the half's texts have their label


class Trial(NamedTuple):
    """Rows of a pool, with its index. Every label is the true one, an unknown text's too."""

    table: pd.DataFrame  # to fit on
    log: pd.DataFrame  # with the column is_labelled: the other labels are only for measuring
    test: pd.DataFrame  # known and unknown texts


def build_pool(benchmark: Benchmark, caps: Caps) -> pd.DataFrame:
    """All that trials are drawn from, in the columns text, label, is_known and is_test."""
    known, ood, _ = whole_sets(benchmark)
    if benchmark.live_traffic and not benchmark.shots and "validation" in known:
        known["train"] = pd.concat([known["train"], known["validation"]])
    parts = [
        known["train"].assign(is_known=True, is_test=False),
        capped(known["test"], caps.max_held_out).assign(is_known=True, is_test=True),
    ]
    sources = {Path(source).stem: source for source in benchmark.ood}
    for name, test in ood.items():
        spare = test[:0]
        if not benchmark.live_traffic:
            spare = _training_split(sources.get(name), benchmark)
            if spare.empty:
                spare, test = hold_out(test, len(distinct(test)) // 3, SPLIT_SEED)
        for is_test, texts in enumerate((spare, capped(test, caps.max_ood))):
            labels = [f"{name}/{label}".rstrip("/") for label in texts["label"]]
            parts.append(texts.assign(label=labels, is_known=False, is_test=bool(is_test)))
    pool = pd.concat(parts, ignore_index=True)[["text", "label", "is_known", "is_test"]]
    return pool.assign(label=pool["label"].map(label_key))


def _training_split(source: str | None, benchmark: Benchmark) -> pd.DataFrame:
    if source in CORPORA and benchmark.held_out_classes is None:  # or it is the test set already
        return load_corpus(source).query("split == 'train'")
    return pd.DataFrame()


def check_log(benchmark: Benchmark, log: str) -> None:
    if not (benchmark.live_traffic or benchmark.shots):
        raise InputError(f"a log of {benchmark.source} needs `shots` or `live_traffic`")
    kinds = LIVE_LOGS if benchmark.live_traffic else DRAWN_LOGS
    if log not in kinds:
        raise InputError(f"{benchmark.source} has no log {log!r}: choose from {', '.join(kinds)}")


def draw_trials(pool: pd.DataFrame, benchmark: Benchmark, log: str, draw: int) -> list[Trial]:
    """With the same `draw`, every kind of log comes with the same table."""
    check_log(benchmark, log)
    test, training = pool[pool["is_test"]], pool[~pool["is_test"]]
    table = training[training["is_known"]]
    if benchmark.shots:
        table = draw_shots(table, benchmark.shots, draw)
    rng = np.random.default_rng(draw)
    if benchmark.live_traffic:
        first, second = _halves(test.sample(frac=1, random_state=rng))
        return [
            Trial(table, given.assign(is_labelled=np.arange(len(given)) < LIVE_LOGS[log]), scored)
            for given, scored in ((first, second), (second, first))
        ]
    spare = without(training, pd.concat([table, test]))
    if log == "other_unknown":
        spare, test = _with_other_unknown_classes(spare, test, rng)
    return [Trial(table, _drawn(spare, log, rng).assign(is_labelled=False), test)]


def _halves(traffic: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A text and its copies stay on one side."""
    is_first = pd.factorize(traffic["text"].map(duplicate_key))[0] % 2 == 0
    return traffic[is_first], traffic[~is_first]


def _with_other_unknown_classes(
    spare: pd.DataFrame, test: pd.DataFrame, rng: np.random.Generator
) -> tuple[pd.DataFrame, pd.DataFrame]:
    classes = sorted(set(test["label"][~test["is_known"]]))
    if len(classes) < 2:
        raise InputError("the log other_unknown needs 2 unknown classes or `ood` sets")
    tested = rng.permutation(classes)[: len(classes) // 2]
    return (
        spare[spare["is_known"] | ~spare["label"].isin(tested)],
        test[test["is_known"] | test["label"].isin(tested)],
    )


def _drawn(spare: pd.DataFrame, log: str, rng: np.random.Generator) -> pd.DataFrame:
    sides = (spare[spare["is_known"]], spare[~spare["is_known"]])
    wanted = [(texts, size) for texts, size in zip(sides, DRAWN_LOGS[log], strict=True) if size]
    share = min(1, *(len(texts) / size for texts, size in wanted))
    if not share:
        raise InputError(f"too few training texts are left for the log {log}: lower `shots`")
    parts = []
    for texts, size in wanted:
        weights = None
        if log == "skewed":  # the commonest classes have too few texts, which therefore repeat
            classes, sizes = np.unique(texts["label"], return_inverse=True, return_counts=True)[1:]
            weights = 1 / (sizes * (1 + rng.permutation(len(sizes))))[classes]
        count = round(share * size)
        parts.append(texts.sample(count, None, weights is not None, weights, rng))
    return pd.concat(parts).sample(frac=1, random_state=rng)

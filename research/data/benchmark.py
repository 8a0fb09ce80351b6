"""A benchmark: known texts in fixed splits, and the sets of unknown texts to tell them from."""

from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from research.data.corpora import CORPORA, load_corpus
from research.params import KNOWN_SPLITS, SPLITS
from srlood.errors import InputError
from srlood.files.tables import read_columns
from srlood.settings import Settings
from srlood.splits import (
    classes_of,
    distinct,
    hold_out,
    labelled_table,
    split_validation,
    without,
)
from srlood.text import as_texts, is_blank

SPLIT_SEED = 0  # splits are the same for every method and seed


class Benchmark(Settings):
    """Each source is a public corpus's name or a table's path."""

    source: str
    validation: str | None = None
    test: str | None = None
    ood: tuple[str, ...] = ()
    unknown: tuple[str, ...] = ()  # unknown examples, which a method may learn from
    # The test and OOD texts are what users typed to a system built on the training texts.
    live_traffic: bool = False
    shots: int | None = Field(None, ge=2)  # texts of each class, in train and validation together
    draw: int = Field(0, ge=0, lt=2**32)  # the seed that picks them
    # For choosing settings: use no test texts at all, and treat this many classes as unknown.
    held_out_classes: int | None = Field(None, ge=0)
    text_column: str = "text"
    label_column: str = "label"

    @model_validator(mode="after")
    def _has_unknown_texts(self) -> Self:
        if not self.ood and not self.held_out_classes:
            raise ValueError("give `ood` sets or `held_out_classes`")
        if len({Path(source).stem for source in self.ood}) < len(self.ood):
            raise ValueError("the `ood` sets need different file names")
        if self.draw and not self.shots:
            raise ValueError("`draw` picks the texts of `shots`: give both")
        return self

    @property
    def files(self) -> list[Path]:
        sources = (self.source, self.validation, self.test, *self.ood, *self.unknown)
        return [Path(source) for source in sources if source and source not in CORPORA]


class Caps(Settings):
    """The most texts to keep, drawn at random. None keeps all. They never cut `shots` down."""

    max_train: int | None = Field(None, ge=1)
    max_held_out: int | None = Field(None, ge=1)  # in each of validation and test
    max_ood: int | None = Field(None, ge=1)  # in each OOD set


class WholeSets(NamedTuple):
    """A benchmark's texts, before any are drawn or capped."""

    known: dict[str, pd.DataFrame]  # by split
    ood: dict[str, pd.DataFrame]  # by set, with the texts' own classes where they have any
    unseen: pd.DataFrame  # those that nothing may learn


def build_benchmark(benchmark: Benchmark, caps: Caps | None = None) -> dict[str, pd.DataFrame]:
    """Tables of text and label: train, validation, test, ood and unknown.

    In the last two, a text's label is the name of its set. Only `unknown` can be empty.
    """
    caps = caps or Caps()
    known, ood, unseen = whole_sets(benchmark)
    train = known["train"]
    if benchmark.shots:
        drawn = draw_shots(train, benchmark.shots, benchmark.draw)
        train, validation = split_validation(drawn, None, SPLIT_SEED)
        caps = caps.model_copy(update={"max_train": None})
    else:
        given = without(known["validation"], unseen) if "validation" in known else None
        train, validation = split_validation(train, given, SPLIT_SEED)
        validation = capped(validation, caps.max_held_out)
    sets = [capped(texts.assign(label=name), caps.max_ood) for name, texts in ood.items()]
    tables = {
        "train": capped(train, caps.max_train),
        "validation": validation,
        "test": capped(known["test"], caps.max_held_out),
        "ood": pd.concat(sets),
        "unknown": without(_unknown_examples(benchmark), unseen),
    }
    if benchmark.unknown and tables["unknown"].empty:
        raise InputError("the `unknown` examples are all blank, or copies of test and OOD texts")
    for split in SPLITS:
        if tables[split].empty:
            raise InputError(f"{benchmark.source} has too few distinct texts to fill `{split}`")
    if lost := set(train["label"]) - set(tables["train"]["label"]):
        raise InputError(f"max_train leaves no text of the class {min(lost)!r}: raise it")
    return {split: t[["text", "label"]].reset_index(drop=True) for split, t in tables.items()}


def whole_sets(benchmark: Benchmark) -> WholeSets:
    known = _known(benchmark)
    classes_of(known["train"])
    choosing = benchmark.held_out_classes is not None
    if benchmark.live_traffic and (choosing or "test" not in known):
        raise InputError("live_traffic needs a `test` table, and no `held_out_classes`")
    ood_split = "train" if choosing else "test"
    ood = {Path(s).stem: _unknown_set(s, benchmark.text_column, ood_split) for s in benchmark.ood}
    if choosing:
        known.pop("test", None)
    if benchmark.held_out_classes:
        known, ood["held_out"] = _hold_out_classes(known, benchmark.held_out_classes)
    if choosing and "validation" in known:  # SST-2's training phrases overlap each other
        pool = known["validation"]
        known["validation"], known["test"] = hold_out(pool, len(distinct(pool)) // 2, SPLIT_SEED)
    if "test" not in known:
        pool = known["train"]
        known["train"], known["test"] = hold_out(pool, len(distinct(pool)) // 5, SPLIT_SEED)

    # Public sets repeat a few test texts in training, which would flatter every result.
    # Live traffic is different: its training texts were written first, so nothing has leaked, and
    # a customer who types one of them is part of what is measured. There both copies stay.
    unseen = pd.concat([known["test"], *ood.values()])
    if benchmark.live_traffic:
        unseen = unseen[:0]
    return WholeSets(known | {"train": without(known["train"], unseen)}, ood, unseen)


def training_table(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Train and validation as one table, which is what a user would give to `fit`."""
    return pd.concat([tables["train"], tables["validation"]], ignore_index=True)


def _known(benchmark: Benchmark) -> dict[str, pd.DataFrame]:
    sources = (benchmark.source, benchmark.validation, benchmark.test)
    known: dict[str, pd.DataFrame] = {}
    for split, source in zip(KNOWN_SPLITS, sources, strict=True):
        if source in CORPORA and split == "train":
            known |= dict(iter(load_corpus(source).groupby("split")))
        elif source:
            cells = read_columns(Path(source), benchmark.text_column, benchmark.label_column)
            known[split] = labelled_table(cells[0], cells[1], source)
    if "train" not in known:
        raise InputError(f"{benchmark.source} has no labels: it can only be an `ood` set")
    return known


def _unknown_set(source: str, text_column: str, split: str) -> pd.DataFrame:
    if source in CORPORA:
        corpus = load_corpus(source)
        table = corpus.loc[corpus["split"] == split, ["text", "label"]]
        if table.empty:
            raise InputError(
                f"{source} has only test texts, which mustn't be learnt or choose settings"
                if split == "train"
                else f"{source} has only training texts: list it under `unknown`"
            )
    else:
        texts = as_texts(read_columns(Path(source), text_column)[0])
        table = pd.DataFrame({"text": texts, "label": ""}, dtype=str)
    return table[~table["text"].map(is_blank).astype(bool)].reset_index(drop=True)


def _unknown_examples(benchmark: Benchmark) -> pd.DataFrame:
    sets = [
        _unknown_set(source, benchmark.text_column, "train").assign(label=Path(source).stem)
        for source in benchmark.unknown
    ]
    return pd.concat([pd.DataFrame(columns=["text", "label"]), *sets]).astype(str)


def draw_shots(train: pd.DataFrame, shots: int, draw: int) -> pd.DataFrame:
    """Distinct texts. With the same `draw`, fewer shots are a subset of more."""
    shuffled = train.sample(frac=1, random_state=draw)
    shuffled = shuffled.iloc[distinct(shuffled)]
    sizes = shuffled["label"].value_counts().reindex(classes_of(train), fill_value=0)
    if sizes.min() < shots:
        raise InputError(
            f"shots is {shots}, but the class {sizes.idxmin()!r} has only {sizes.min()} distinct "
            "training texts"
        )
    return shuffled.groupby("label").head(shots).sort_index()


def _hold_out_classes(
    known: dict[str, pd.DataFrame], count: int
) -> tuple[dict[str, pd.DataFrame], pd.DataFrame]:
    train = known["train"]
    classes = classes_of(train)
    if count > len(classes) - 2:
        raise InputError(f"held_out_classes must leave 2 of the {len(classes)} classes")
    chosen = np.random.default_rng(SPLIT_SEED).choice(len(classes), count, replace=False)
    unknown = [classes[number] for number in chosen]
    kept = {split: table[~table["label"].isin(unknown)] for split, table in known.items()}
    return kept, train[train["label"].isin(unknown)]


def capped(table: pd.DataFrame, most: int | None) -> pd.DataFrame:
    return table.sample(most, random_state=SPLIT_SEED) if most and most < len(table) else table

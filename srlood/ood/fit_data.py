"""A user's table, checked, and divided into known classes and examples of none."""

import logging
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import pandas as pd

from srlood.errors import InputError
from srlood.ood.logs import LogSample, sample_log
from srlood.ood.model.features import Features
from srlood.ood.scoring.kernel.near_copies import template
from srlood.ood.scoring.traffic import UNLABELLED, Traffic
from srlood.splits import class_numbers, classes_of, labelled_table, without
from srlood.text import (
    Label,
    as_labels,
    as_pair,
    as_texts,
    duplicate_key,
    is_blank,
    label_key,
    quoted,
)

log = logging.getLogger(__name__)

MAX_TEXTS = 1_000_000
MAX_CLASSES = 10_000
ENOUGH_PER_CLASS = 3
SHOWN = 5
UNKNOWN_LABEL = "unknown"

# Without case or separators. "none" and "no" aren't among them: they are often answers.
CATCH_ALL = re.compile(
    r"others?|misc(ellaneous)?|unknown(intent)?|oo[sd]|outof(scope|domain|distribution)"
    r"|(nlu|default)?fallback(intent)?|offtopic|no(intent|match|nodesdetected)"
    r"|noneof(these|theabove)|noneintent|uncategori[sz]ed"
)


class NumberedLog(NamedTuple):
    rows: pd.DataFrame  # text, and the number, is_fair and count that `Traffic` takes
    size: int  # before sampling

    def with_features(self, features: Features) -> Traffic:
        return Traffic(features, *(self.rows[c].to_numpy() for c in ("number", "is_fair", "count")))


class FitData(NamedTuple):
    table: pd.DataFrame  # text and label
    validation: pd.DataFrame | None
    unknown: pd.DataFrame  # text
    catch_all: list[Label]  # classes of the table that stand for "none of these", largest first
    traffic: NumberedLog | None


class Conflict(NamedTuple):
    text: str
    labels: list[Label]


def fit_data(
    texts: Any,
    labels: Any,
    validation: Any = None,
    ood: Any = (),
    ood_label: Label | None = None,
    catch_all: bool = False,
    traffic: Any = None,
) -> FitData:
    table = labelled_table(texts, labels, "training")
    given = None
    if validation is not None:
        given = labelled_table(*as_pair(validation, "texts, labels"), "validation")
    unknown = filled_texts(ood)
    sample = None if traffic is None else sample_log(traffic, "traffic")
    if ood_label is not None:
        marked = is_marked(table, ood_label)
        if not marked.any() and sample is None:
            choices = ", ".join(map(repr, table["label"].unique()[:10]))
            raise InputError(f"no row has the label {ood_label!r}. The labels include {choices}")
        table, unknown = table[~marked], unknown + table["text"][marked].tolist()
        given = given if given is None else given[~is_marked(given, ood_label)]
    classes = classes_of(table)
    _check_size(table)
    examples = without(pd.DataFrame({"text": unknown}, dtype=str), table)
    if copies := len(unknown) - len(examples):
        log.warning("left out %d unknown examples that the table has under a known label", copies)
    _warn_of_small_classes(table)
    found = _catch_all_classes(table) if catch_all else []
    numbered = sample and numbered_log(sample, classes, ood_label, given)
    return FitData(table.reset_index(drop=True), given, examples, found, numbered)


def numbered_log(
    sample: LogSample,
    classes: list[Label],
    ood_label: Label | None,
    validation: pd.DataFrame | None,
) -> NumberedLog | None:
    labelled, unlabelled = sample.labelled, sample.unlabelled
    if validation is not None:
        is_held_out = labelled["text"].map(template).isin(validation["text"].map(template))
        if is_held_out.any():
            log.warning("traffic: left out %d copies of validation texts", is_held_out.sum())
        labelled = labelled[~is_held_out]
    check_traffic_labels(labelled, classes, ood_label)
    if not (len(labelled) or len(unlabelled)):
        log.warning("the traffic has no texts")
        return None
    labelled = labelled.assign(number=class_numbers(labelled["label"], classes))
    parts = [
        labelled.groupby(["text", "number", "is_fair"], sort=False)
        .size()
        .reset_index(name="count"),
        unlabelled.assign(number=UNLABELLED, is_fair=True),
    ]
    rows = pd.concat([part for part in parts if len(part)], ignore_index=True)
    return NumberedLog(rows[["text", "number", "is_fair", "count"]], sample.rows)


def check_traffic_labels(rows: pd.DataFrame, classes: list[Label], ood_label: Label | None) -> None:
    """A mistyped label mustn't pass for that of an unknown text."""
    is_meant = class_numbers(rows["label"], classes) >= 0
    is_meant |= rows["label"].map(is_catch_all_name).to_numpy(bool)
    if ood_label is not None:
        is_meant |= is_marked(rows, ood_label)
    if not is_meant.all():
        strangers = _some(rows["label"][~is_meant].value_counts())
        raise InputError(
            f"the traffic has labels that are no class of the table: {strangers}. Correct a "
            "mistyped one, put a new class's texts in the table, and label a text of no class "
            f"{UNKNOWN_LABEL!r} or name its label with --ood-label"
        )


def _some(counts: pd.Series) -> str:
    named = [f"{label!r} ({count})" for label, count in counts.head(SHOWN).items()]
    return ", ".join(named + [f"and {len(counts) - SHOWN} more"] * (len(counts) > SHOWN))


def is_catch_all_name(label: Label) -> bool:
    return bool(CATCH_ALL.fullmatch(re.sub(r"[\W_]", "", label_key(label).lower())))


def _check_size(table: pd.DataFrame) -> None:
    sizes = table["label"].value_counts()
    if len(table) > MAX_TEXTS:
        raise InputError(f"{len(table):,} texts are over the limit of {MAX_TEXTS:,}: take a sample")
    if len(sizes) > MAX_CLASSES or sizes.max() == 1:
        raise InputError(
            f"there are {len(sizes):,} different labels among {len(table):,} texts. A detector "
            f"takes up to {MAX_CLASSES:,} classes, of {ENOUGH_PER_CLASS} texts or more each"
        )


def _warn_of_small_classes(table: pd.DataFrame) -> None:
    sizes = table["label"].value_counts()
    if len(small := sizes[sizes < ENOUGH_PER_CLASS]):
        message = (
            "%d classes have under %d texts, and may be mistyped. They will often be missed: %s"
        )
        log.warning(message, len(small), ENOUGH_PER_CLASS, _some(small.sort_values(kind="stable")))


def warn_of_conflicts(data: FitData) -> None:
    table = data.table
    if data.traffic:
        rows = data.traffic.rows.query("number != @UNLABELLED")
        names = [*classes_of(table), UNKNOWN_LABEL]
        labels = pd.Series([names[number] for number in rows["number"]], rows.index, object)
        table = pd.concat([table, rows[["text"]].assign(label=labels)], ignore_index=True)
    if found := conflicts(table):
        named = (f"{quoted(c.text)} ({', '.join(map(repr, c.labels))})" for c in found[:SHOWN])
        message = "%d texts stand under more than one label (`srlood audit` lists a table's): %s"
        log.warning(message, len(found), "; ".join(named))


def conflicts(table: pd.DataFrame) -> list[Conflict]:
    rows = table.assign(key=table["text"].map(duplicate_key)).drop_duplicates(["key", "label"])
    groups = rows[rows.duplicated("key", keep=False)].groupby("key", sort=False)
    found = [Conflict(group["text"].iloc[0], group["label"].tolist()) for _, group in groups]
    return sorted(found, key=lambda conflict: -len(conflict.labels))


def is_marked(table: pd.DataFrame, ood_label: Label) -> Any:
    (label,) = as_labels([ood_label])
    if label is None:
        raise InputError("the label of unknown texts is blank: give the one that the table has")
    return class_numbers(table["label"], [label]) == 0


def filled_texts(ood: Iterable[str]) -> list[str]:
    given = as_texts(ood, "ood")
    filled = [text for text in given if not is_blank(text)]
    if len(filled) < len(given):
        log.warning("ood: left out %d blank texts", len(given) - len(filled))
    return filled


def _catch_all_classes(table: pd.DataFrame) -> list[Label]:
    labels = table["label"].value_counts().index.tolist()
    found = list(filter(is_catch_all_name, labels))
    if not found or len(found) == len(labels):
        return []
    log.warning(
        "%s counts as 'none of these': is_ood is true where it wins. To make it an ordinary "
        "class, give --no-catch-all (catch_all=False in Python)",
        " or ".join(map(repr, found)),
    )
    return found

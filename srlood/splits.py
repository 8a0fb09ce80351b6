"""Training and held-out texts, with no duplicate on both sides."""

import logging
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from srlood.errors import InputError
from srlood.text import Label, as_labels, as_texts, duplicate_key, is_blank, label_key

log = logging.getLogger(__name__)

MAX_HELD_OUT_SHARE = 0.4


class TrainingData(NamedTuple):
    """Tables of text and label and, for the role methods, a0, v and a1."""

    training: pd.DataFrame
    validation: pd.DataFrame


def labelled_table(texts: Any, labels: Any, name: str) -> pd.DataFrame:
    """Columns text and label. Rows that lack either are reported and left out."""
    texts, labels = as_texts(texts), as_labels(labels)
    if len(texts) != len(labels):
        raise InputError(f"{name}: there are {len(texts)} texts but {len(labels)} labels")
    table = pd.DataFrame({"text": texts, "label": pd.Series(labels, dtype=object)})
    gaps = table["text"].map(is_blank).astype(bool) | table["label"].isna()
    if gaps.any():
        rows = ", ".join(str(row + 1) for row in table.index[gaps][:5])
        message = "%s: left out %d rows with a blank text or label (first: data rows %s)"
        log.warning(message, name, gaps.sum(), rows)
    if gaps.all():
        raise InputError(f"{name}: no row has both a text and a label")
    table = table[~gaps].reset_index(drop=True)
    if table["label"].map(type).nunique() > 1:  # as in a spreadsheet column of names and numbers
        table["label"] = table["label"].map(label_key)
    return table


def classes_of(table: pd.DataFrame) -> list[Label]:
    classes: list[Label] = sorted(set(table["label"].tolist()))
    if len(classes) < 2:
        raise InputError(f"training needs at least 2 classes, but the labels are {classes}")
    check_spelt_alike(classes, "labels")
    return classes


def check_spelt_alike(names: Iterable[Label], kind: str) -> None:
    spellings: dict[str, Label] = {}
    for name in names:
        if (other := spellings.setdefault(label_key(name).casefold(), name)) != name:
            raise InputError(
                f"the {kind} {other!r} and {name!r} differ only in letter case or form: spell "
                "them alike if they mean the same, or rename one"
            )


def class_numbers(labels: pd.Series, classes: list[Label]) -> np.ndarray:
    """Each label's place in `classes`, or -1."""
    places = {label_key(label).casefold(): place for place, label in enumerate(classes)}
    return np.array([places.get(label_key(label).casefold(), -1) for label in labels], np.int64)


def without(table: pd.DataFrame, other: pd.DataFrame) -> pd.DataFrame:
    """The rows whose text has no duplicate in `other`."""
    return table[~table["text"].map(duplicate_key).isin(set(other["text"].map(duplicate_key)))]


def distinct(table: pd.DataFrame, per_class: bool = False) -> np.ndarray:
    """The positions of the rows that repeat no earlier one."""
    keys = pd.DataFrame({"key": table["text"].map(duplicate_key)})
    return np.flatnonzero(~(keys.assign(label=table["label"]) if per_class else keys).duplicated())


def hold_out(
    table: pd.DataFrame, count: int, seed: int, groups: np.ndarray | None = None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """(kept, held out): `count` distinct texts and their duplicates, from classes in proportion.

    Every class keeps a text, so fewer may be held out. With `groups`, rows of one group count as
    duplicates.
    """
    rng = np.random.default_rng(seed)
    keys = table["text"].map(duplicate_key) if groups is None else pd.Series(groups, table.index)
    firsts = table.assign(key=keys).drop_duplicates(["key", "label"])
    firsts = firsts.iloc[rng.permutation(len(firsts))]
    by_class = firsts.groupby("label", sort=False)["key"]
    # Each class is spread evenly over 0 to 1, so any cut takes about the same share of each.
    place = (by_class.cumcount() + rng.random(len(firsts))) / by_class.transform("size")
    candidates = firsts["key"].iloc[place.argsort()].drop_duplicates()
    held = keys.isin(candidates[~candidates.isin(by_class.last())].iloc[:count])
    return table[~held], table[held]


def validation_size(texts: int, at_least: int = 0) -> int:
    """A tenth; up to a fifth of a small set, since the rejection rate is only as good as this."""
    usual = min(max(texts // 10, min(texts // 5, 500)), 5000)
    return min(max(usual, at_least), int(MAX_HELD_OUT_SHARE * texts))


def split_validation(
    table: pd.DataFrame, validation: pd.DataFrame | None, seed: int
) -> TrainingData:
    """With the given validation texts, or else some of the table's."""
    if validation is None:
        return TrainingData(*hold_out(table, validation_size(len(distinct(table))), seed))
    classes = classes_of(table)
    numbers = class_numbers(validation["label"], classes)
    if (numbers < 0).any():
        strangers = list(validation["label"][numbers < 0].unique()[:5])
        raise InputError(f"validation has labels that training lacks: {strangers}")
    fresh = without(validation.assign(label=[classes[number] for number in numbers]), table)
    if len(fresh) < len(validation):
        log.warning(
            "validation: left out %d copies of training texts", len(validation) - len(fresh)
        )
    return TrainingData(table, fresh)

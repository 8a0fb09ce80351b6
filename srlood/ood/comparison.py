"""Two detectors on the same texts: the verdicts that changed, and which detector is better."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import compress, starmap, tee, zip_longest
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from srlood.errors import InputError
from srlood.files.candidates import TableRow
from srlood.files.output import collected
from srlood.files.tables import in_chunks
from srlood.ood.detector import Detector
from srlood.ood.fit_data import is_catch_all_name
from srlood.text import (
    Label,
    as_labels,
    as_texts,
    checked_column,
    duplicate_key,
    is_blank,
    label_key,
    quoted,
)

log = logging.getLogger(__name__)

SHOWN = 3  # examples of each kind of change
KINDS = ("now_rejected", "now_accepted", "relabelled")
MEANINGS = {
    "overall_accuracy": "known texts accepted with the right label, and unknown ones rejected",
    "known_rejected": "known texts rejected",
    "ood_accepted": "unknown texts accepted",
}
REASONS = {
    "blank": "blank",
    "chosen": "chosen by `review` or `discover`, and so no fair sample",
    "fitted": "learnt by one of the detectors",
    "repeats": "repeats",
}
SCHEMA = pa.schema(
    {"row": pa.int64()}
    | dict.fromkeys(("text", "change", "true_label", "old_label", "new_label"), pa.string())
    | dict.fromkeys(("old_p_value", "new_p_value"), pa.float64())
)


class Difference(NamedTuple):
    """A figure of both detectors in percent, and the new less the old with its 95% interval."""

    old: float
    new: float
    difference: float
    low: float
    high: float
    texts: int

    @classmethod
    def of(cls, pairs: Counter[tuple[bool, bool]]) -> Self:
        """Bonett and Price's (2012) interval for paired shares, which holds for few texts too."""
        texts, both = pairs.total(), pairs[True, True]
        lost, gained = pairs[True, False], pairs[False, True]
        centre = (gained - lost) / (texts + 2)
        reach = 1.959964 * (((gained + lost + 2) / (texts + 2) - centre**2) / (texts + 2)) ** 0.5
        old, new, change = (100 * n / texts for n in (both + lost, both + gained, gained - lost))
        low, high = max(-1, centre - reach), min(1, centre + reach)
        return cls(old, new, change, 100 * low, 100 * high, texts)


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    texts: int
    changed: dict[str, int]  # rows, by kind of change
    examples: dict[str, list[dict[str, Any]]]  # the first few distinct texts of each kind
    added_classes: list[Label]
    removed_classes: list[Label]
    metrics: dict[str, Difference]  # empty if no labelled row counts
    left_out: dict[str, int]  # labelled rows that don't count, by reason
    tolerance: float
    table: pd.DataFrame | None = None  # every changed row

    @property
    def is_worse(self) -> bool:
        """Whether the whole interval of overall accuracy lies more than `tolerance` below zero."""
        return bool(self.metrics) and self.metrics["overall_accuracy"].high < -self.tolerance

    def to_dict(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if name != "table"}
        metrics = {
            name: {key: round(value, 2) for key, value in figures._asdict().items()}
            for name, figures in self.metrics.items()
        }
        return fields | {"metrics": metrics, "is_worse": self.is_worse}

    def __repr__(self) -> str:
        lines = [f"{sum(self.changed.values()):,} of {self.texts:,} verdicts changed"]
        for kind, examples in self.examples.items():
            lines += [f"  {kind.replace('_', ' ')}: {self.changed[kind]:,}"] * bool(examples)
            for example in examples:
                old = "rejected" if kind == "now_accepted" else quoted(example["old_label"])
                new = "rejected" if kind == "now_rejected" else quoted(example["new_label"])
                lines.append(f"    {quoted(example['text'])}: {old} -> {new}")
        for what, classes in (("added", self.added_classes), ("removed", self.removed_classes)):
            lines += [f"classes {what}: {', '.join(map(repr, classes))}"] * bool(classes)
        if self.metrics:
            lines += ["", f"{'%':16}{'old':>6}{'new':>7}{'change':>8}{'95% interval':>17}   texts"]
        for name, (old_share, new_share, change, low, high, texts) in self.metrics.items():
            figures = f"{old_share:6.1f}{new_share:7.1f}{change:+8.1f}{low:+7.1f} to {high:+6.1f}"
            lines.append(f"{name:16}{figures}{texts:8,}  {MEANINGS[name]}")
        lines += _explained(self.left_out)
        return "\n".join([*lines, self._conclusion])

    @property
    def _conclusion(self) -> str:
        if not self.metrics:
            return "no labelled text counts, so neither detector is shown to be better"
        beyond = f" beyond the tolerance of {self.tolerance:g}" if self.tolerance else ""
        if self.is_worse:
            return f"the new detector is worse{beyond}"
        if (low := self.metrics["overall_accuracy"].low) > 0:
            return "the new detector is better"
        return f"the new detector isn't shown to be worse{beyond}, but may lose {-low:.1f} points"


def compare(
    old: Detector,
    new: Detector,
    texts: Iterable[str],
    labels: Iterable[Label | None] | None = None,
    *,
    ood_label: Label | None = None,
    tolerance: float | None = None,
) -> Comparison:
    """Labels may have gaps. A text is unknown if its label is `ood_label`, a catch-all or one that
    neither detector knows. Given a `tolerance` in points, it is an error if no label counts."""
    comparer = Comparer(old, new, ood_label, tolerance)
    table = collected(comparer.changes(_rows(texts, labels)), lambda: SCHEMA, None)
    return replace(comparer.result(), table=table)


class Comparer:
    """Tallies a stream of rows. Of a labelled text it keeps a hash, and of the others nothing."""

    def __init__(
        self, old: Detector, new: Detector, ood_label: Label | None, tolerance: float | None
    ) -> None:
        if tolerance is not None and not (isinstance(tolerance, Real) and 0 <= tolerance < 100):
            raise InputError(f"tolerance must be 0 or more and under 100 points, not {tolerance!r}")
        if ood_label is not None and as_labels([ood_label]) == [None]:
            raise InputError("the label of unknown texts is blank: give the one that the file has")
        self.detectors, self.tolerance = (old, new), tolerance
        unknown = [d.classes[number] for d in (old, new) for number in d.decider.catch_all]
        self._unknown = {_key(n) for n in as_labels([*unknown, ood_label]) if n is not None}
        self._classes = set(map(_key, old.classes + new.classes)) - self._unknown
        self._counted: set[int] = set()
        self._texts, self._strangers = 0, 0
        self._strange_labels: dict[Label, None] = {}
        self._changed = dict.fromkeys(KINDS, 0)
        self._examples: dict[str, dict[str, dict[str, Any]]] = {kind: {} for kind in KINDS}
        self._pairs: dict[str, Counter[tuple[bool, bool]]] = {name: Counter() for name in MEANINGS}
        self._left_out = Counter[str]()

    def changes(self, rows: Iterable[TableRow]) -> Iterator[pd.DataFrame]:
        """The changed rows, a chunk at a time."""
        rows, *copies = tee(rows, 3)
        old, new = (
            detector.predict_chunks(in_chunks(row.text for row in copy))
            for detector, copy in zip(self.detectors, copies, strict=True)
        )
        for chunk, *tables in zip(in_chunks(rows), old, new, strict=True):
            verdicts = (table[["label", "is_ood", "p_value"]].itertuples(False) for table in tables)
            parts = zip(chunk, self._are_learnt(chunk), *verdicts, strict=True)
            if records := list(filter(None, starmap(self._add, parts))):
                yield pa.Table.from_pylist(records, SCHEMA).to_pandas()
        self._check_labels()  # here, so that bad input leaves no file of changes

    def _are_learnt(self, rows: list[TableRow]) -> np.ndarray:
        """For labelled rows: whether either detector had the text in its table or with a label."""
        labelled = np.array([row.label is not None for row in rows])
        texts, learnt = [row.text for row in compress(rows, labelled)], np.zeros(len(rows), bool)
        for detector in self.detectors:
            learnt[labelled] |= detector.has_learnt(texts)
        return learnt

    def _add(self, row: TableRow, is_learnt: bool, old: Any, new: Any) -> dict[str, Any] | None:
        self._texts += 1
        before, after = (None if verdict.is_ood else _key(verdict.label) for verdict in (old, new))
        if row.label is not None:
            self._score(row, is_learnt, before, after)
        if before == after:
            return None
        kind = KINDS[0 if after is None else 1 if before is None else 2]
        labels = (None if n is None else label_key(n) for n in (row.label, old.label, new.label))
        cells = (self._texts, row.text, kind, *labels, old.p_value, new.p_value)
        record = dict(zip(SCHEMA.names, cells, strict=True))
        self._changed[kind] += 1
        if len(self._examples[kind]) < SHOWN:
            self._examples[kind].setdefault(duplicate_key(row.text), record)
        return record

    def _score(self, row: TableRow, is_learnt: bool, before: str | None, after: str | None) -> None:
        label = row.label
        # A class that only one detector has is known to both, or their figures wouldn't be paired.
        truth, before, after = (
            key if key in self._classes else None for key in (_key(label), before, after)
        )
        seen = hash((duplicate_key(row.text), truth))
        faults = (is_blank(row.text), not row.is_fair, is_learnt, seen in self._counted)
        if any(faults):
            self._left_out[list(REASONS)[faults.index(True)]] += 1
            return
        self._counted.add(seen)
        self._pairs["overall_accuracy"][before == truth, after == truth] += 1
        if truth is not None:
            self._pairs["known_rejected"][before is None, after is None] += 1
            return
        self._pairs["ood_accepted"][before is not None, after is not None] += 1
        if _key(label) not in self._unknown and not is_catch_all_name(label):
            self._strangers += 1
            if len(self._strange_labels) < SHOWN:
                self._strange_labels[label] = None

    def _check_labels(self) -> None:
        """Without these checks, a gate would pass whatever it is given."""
        names = list(self._strange_labels)
        if self._strangers and self._strangers == len(self._counted):
            raise InputError(
                f"neither detector knows the labels, such as {names}. Name the right column with "
                "--label-column, or the label of unknown texts with --ood-label"
            )
        if self._strangers:
            log.warning("%d texts count as unknown, with labels such as %s", self._strangers, names)
        if self.tolerance is not None and not self._counted:
            problem = "a tolerance needs labelled texts to judge by, and none counts"
            raise InputError("; ".join([problem, *_explained(self._left_out)]))

    def result(self) -> Comparison:
        old, new = ({_key(name): name for name in d.classes} for d in self.detectors)
        return Comparison(
            self._texts,
            self._changed,
            {kind: list(examples.values()) for kind, examples in self._examples.items()},
            [name for key, name in new.items() if key not in old],
            [name for key, name in old.items() if key not in new],
            {name: Difference.of(pairs) for name, pairs in self._pairs.items() if pairs},
            dict(self._left_out),
            float(self.tolerance or 0),
        )


def _rows(texts: Iterable[str], labels: Iterable[Label | None] | None) -> Iterator[TableRow]:
    given = () if labels is None else checked_column(labels, "labels")
    chunks = zip_longest(in_chunks(checked_column(texts, "texts")), in_chunks(given), fillvalue=())
    for some_texts, some_labels in chunks:
        if labels is not None and len(some_texts) != len(some_labels):
            raise InputError("there must be as many labels as texts: give None for a missing one")
        for text, label in zip_longest(as_texts(some_texts), as_labels(some_labels)):
            yield TableRow(text, label, True)


def _key(label: Label) -> str:
    return label_key(label).casefold()


def _explained(left_out: dict[str, int]) -> list[str]:
    return [f"labelled rows left out as {REASONS[why]}: {n:,}" for why, n in left_out.items()]

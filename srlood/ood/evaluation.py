"""A detector's figures on labelled known texts and on unknown ones."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from srlood.errors import InputError
from srlood.evaluation import Evaluation
from srlood.ood.fit_data import filled_texts, is_catch_all_name, is_marked
from srlood.ood.scoring import metrics
from srlood.slots.evaluation import slot_counts
from srlood.splits import class_numbers, labelled_table
from srlood.text import Label, as_labels, as_texts, is_blank

if TYPE_CHECKING:
    from srlood.ood.detector import Detector

log = logging.getLogger(__name__)

MEANINGS = {
    "accuracy": "known texts given the right label",
    "ece": "mean gap between confidence and accuracy",
    "slot_f1": "slots found with the right type, start and end",
    "whole_sentences": "known texts with the right label and all slots right",
    "known_rejected": "known texts rejected at the saved threshold",
    "ood_accepted": "unknown texts accepted at the saved threshold",
    "auroc": "chance that an unknown text outscores a known one",
    "aupr": "average precision in finding unknown texts",
    "far95": "unknown texts accepted when 95% of known ones are",
    "frr95": "known texts rejected when 95% of unknown ones are",
}


class Estimate(NamedTuple):
    """A figure in percent, and its 95% interval."""

    value: float
    low: float
    high: float


class Confusion(NamedTuple):
    labels: list[Label]  # two classes
    errors: int  # texts of either that were taken for the other
    texts: int  # of both


@dataclass(frozen=True, repr=False, eq=False)
class DetectorEvaluation(Evaluation):
    metrics: dict[str, Estimate]
    known: pd.DataFrame  # predictions, and the column true_label
    unknown: pd.DataFrame  # predictions
    reject_rate: float
    threshold: float
    training_texts: int  # among the known ones
    training_ood_texts: int

    @property
    def caveat(self) -> str:
        counts = {"known": self.training_texts, "unknown": self.training_ood_texts}
        seen = " and ".join(f"{n:,} of the {kind} texts" for kind, n in counts.items() if n)
        return f"{seen} were trained on, which flatters these figures" if seen else ""

    def __post_init__(self) -> None:
        self.update(
            {
                **{name: round(e.value, 2) for name, e in self.metrics.items()},
                "intervals": {
                    n: [round(e.low, 2), round(e.high, 2)] for n, e in self.metrics.items()
                },
                "known_texts": len(self.known),
                "training_texts": self.training_texts,
                "ood_texts": len(self.unknown),
                "reject_rate": self.reject_rate,
            }
        )

    def __repr__(self) -> str:
        lines = [f"{'':15}{'%':>6}  95% interval"]
        for name, (value, low, high) in self.metrics.items():
            lines.append(f"{name:15}{value:6.1f}  {low:5.1f} to {high:5.1f}  {MEANINGS[name]}")
        counts = f"{len(self.known):,} known and {len(self.unknown):,} unknown texts"
        lines.append(f"{counts}; the detector's reject rate is {100 * self.reject_rate:.3g}%")
        return "\n".join([*lines, self.caveat]).rstrip()


def evaluate_detector(
    detector: "Detector",
    texts: Iterable[str],
    labels: Iterable[Label],
    ood: Iterable[str],
    ood_label: Label | None,
    slots: Iterable[Any] | None,
) -> DetectorEvaluation:
    given, names, classes = as_texts(texts), as_labels(labels), detector.classes
    table = labelled_table(given, names, "test")
    numbers = true_classes(detector, table, ood_label)
    is_unknown = numbers < 0
    known = detector.predict(table["text"][~is_unknown])
    known["true_label"] = [classes[number] for number in numbers[~is_unknown]]
    # Blank texts would be free points.
    unknown = detector.predict(table["text"][is_unknown].tolist() + filled_texts(ood))

    confidence, is_right = known["confidence"].to_numpy(), known["label"] == known["true_label"]

    def ece(rows: np.ndarray) -> float:
        return metrics.ece(confidence[rows], is_right.to_numpy()[rows])

    figures = {
        "accuracy": _share(is_right),
        "ece": _estimate(ece, pd.Series(range(len(known)))),
        "known_rejected": _share(known["is_ood"]),
    }
    if slots is not None and detector.tagger:
        marked = list(slots)
        if len(marked) != len(given):
            raise InputError(f"there are {len(given)} texts but {len(marked)} lists of slots")
        is_kept = (not is_blank(t) and n is not None for t, n in zip(given, names, strict=True))
        figures |= _slot_figures(known, list(compress(compress(marked, is_kept), ~is_unknown)))
    elif slots is not None:
        log.warning("the test texts mark slots, which this detector hasn't learnt")
    if len(unknown):
        figures["ood_accepted"] = _share(~unknown["is_ood"])
        for metric in (metrics.auroc, metrics.aupr, metrics.far95, metrics.frr95):
            figures[metric.__name__] = _estimate(metric, known["score"], unknown["score"])
    calibration = detector.calibration
    seen = (int(detector.has_learnt(t["text"].tolist()).sum()) for t in (known, unknown))
    return DetectorEvaluation(
        figures, known, unknown, calibration.reject_rate, calibration.threshold, *seen
    )


def true_classes(detector: "Detector", table: pd.DataFrame, ood_label: Label | None) -> np.ndarray:
    """Each row's class number, or -1 for `ood_label`, a catch-all, or a class that it lacks."""
    labels, classes = table["label"], detector.classes
    numbers = class_numbers(labels, classes)
    is_unknown = np.isin(numbers, detector.decider.catch_all)
    is_unknown |= (numbers < 0) & labels.map(is_catch_all_name).to_numpy(bool)
    if is_unknown.any():
        message = "%d texts count as unknown, having the catch-all label %s"
        log.info(message, is_unknown.sum(), labels[is_unknown].unique().tolist())
    if ood_label is not None:
        is_unknown |= (marked := is_marked(table, ood_label))
        if not marked.any():
            log.warning("no row has the label %r", ood_label)
    strangers = labels[(numbers < 0) & ~is_unknown]
    if (is_unknown | (numbers < 0)).all():
        names = labels.unique()[:5].tolist()
        raise InputError(f"the labels, such as {names}, aren't the detector's: {classes[:5]}")
    if len(strangers):
        names = strangers.unique()[:5].tolist()
        log.warning("%d texts count as unknown, having labels such as %s", len(strangers), names)
    return np.where(is_unknown, -1, numbers)


def _slot_figures(known: pd.DataFrame, slots: list[Any]) -> dict[str, Estimate]:
    """On the known texts whose slots are marked. As for accuracy, rejection doesn't count."""
    known = known[[marked is not None for marked in slots]]
    if known.empty:
        return {}
    true = [marked for marked in slots if marked is not None]
    counts = slot_counts(known["text"].tolist(), known["slots"].tolist(), true)

    def f1(rows: np.ndarray) -> float:
        right, found, marked = counts[rows].sum(0)
        return float(200 * right / max(found + marked, 1))

    is_whole = (known["label"] == known["true_label"]) & (np.ptp(counts, axis=1) == 0)
    return {
        "slot_f1": _estimate(f1, pd.Series(range(len(known)))),
        "whole_sentences": _share(is_whole),
    }


def confused_pairs(given: Sequence[Label], predicted: Sequence[Label]) -> list[Confusion]:
    """The most often confused first."""
    sizes = Counter(given)
    pairs = Counter((min(p), max(p)) for p in zip(given, predicted, strict=True) if p[0] != p[1])
    return [Confusion([a, b], n, sizes[a] + sizes[b]) for (a, b), n in pairs.most_common()]


def _share(flags: pd.Series) -> Estimate:
    return Estimate(100 * float(flags.mean()), *metrics.wilson(int(flags.sum()), len(flags)))


def _estimate(metric: Any, *columns: pd.Series) -> Estimate:
    samples = [column.to_numpy() for column in columns]
    return Estimate(metric(*samples), *metrics.bootstrap(metric, *samples))

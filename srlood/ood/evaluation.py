"""A detector's figures on labelled known texts and on unknown ones."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from srlood.errors import InputError
from srlood.evaluation import Evaluation
from srlood.ood.fit_data import filled_texts, is_marked
from srlood.ood.scoring import metrics
from srlood.splits import class_numbers, labelled_table, without
from srlood.text import Label

if TYPE_CHECKING:
    from srlood.ood.detector import Detector

log = logging.getLogger(__name__)

MEANINGS = {
    "accuracy": "known texts given the right label",
    "ece": "mean gap between confidence and accuracy",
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
) -> DetectorEvaluation:
    table, classes = labelled_table(texts, labels, "test"), detector.classes
    numbers = class_numbers(table["label"], classes)
    is_unknown = np.isin(numbers, detector.decider.catch_all)
    if is_unknown.any():
        names = table["label"][is_unknown].unique().tolist()
        log.info(
            "%d texts count as unknown, having the catch-all label %s", is_unknown.sum(), names
        )
    if ood_label is not None:
        is_unknown |= (marked := is_marked(table, ood_label))
        if not marked.any():
            log.warning("no test row has the label %r", ood_label)
    strangers = table["label"][(numbers < 0) & ~is_unknown]
    is_unknown |= numbers < 0
    if is_unknown.all():
        names = table["label"].unique()[:5].tolist()
        raise InputError(f"the test labels, such as {names}, aren't the detector's: {classes[:5]}")
    if len(strangers):
        names = strangers.unique()[:5].tolist()
        log.warning("%d texts count as unknown, having labels such as %s", len(strangers), names)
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
    if len(unknown):
        figures["ood_accepted"] = _share(~unknown["is_ood"])
        for metric in (metrics.auroc, metrics.aupr, metrics.far95, metrics.frr95):
            figures[metric.__name__] = _estimate(metric, known["score"], unknown["score"])
    calibration = detector.calibration
    seen = (len(t) - len(without(t, detector.fitted_texts)) for t in (known, unknown))
    return DetectorEvaluation(
        figures, known, unknown, calibration.reject_rate, calibration.threshold, *seen
    )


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

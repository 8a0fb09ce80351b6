"""A new threshold for a fitted detector, from newer texts that may be of no known class."""

import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from srlood.errors import InputError
from srlood.ood.evaluation import true_classes
from srlood.ood.fit_data import check_traffic_labels
from srlood.ood.logs import SAMPLED_ROWS, LogSample
from srlood.ood.scoring.calibration import (
    Calibration,
    caught_by,
    check_reachable,
    precise_threshold,
    texts_needed,
)
from srlood.ood.scoring.metrics import wilson
from srlood.splits import class_numbers
from srlood.text import Label

if TYPE_CHECKING:
    from srlood.ood.detector import Detector

log = logging.getLogger(__name__)

USUAL_DRIFT = 0.02  # how much more of newer known texts is often rejected
KNOWN_REJECTED = "known texts rejected"
PRECISION_TEXTS = 20  # known ones


@dataclass(frozen=True, repr=False)
class CalibrationSummary:
    reject_rate: float  # in percent, as are the figures
    texts: int  # known ones, which the threshold rests on
    figures: dict[str, tuple[float, float]]  # before and after, on the given texts

    def __repr__(self) -> str:
        lines = [f"{name:24}{old:6.1f}{new:7.1f}" for name, (old, new) in self.figures.items()]
        last = f"it now rejects about {self.reject_rate:.3g}% of known texts"
        header = [f"{'%':24}before  after"] * bool(lines)
        return "\n".join([*header, *lines, f"{last}, judging by {self.texts:,} of them"])


class Verdicts(NamedTuple):
    predicted: np.ndarray
    scores: np.ndarray

    def take(self, rows: np.ndarray) -> "Verdicts":
        return Verdicts(self.predicted[rows], self.scores[rows])


def recalibrated(
    detector: "Detector",
    sample: LogSample | None,
    rate: float,
    precision: float | None,
    ood_label: Label | None,
    all_known: bool,
) -> tuple[Calibration, CalibrationSummary]:
    figures: dict[str, tuple[float, float]] = {}
    old = detector.calibration
    if precision is not None and (sample is None or sample.labelled.empty):
        raise InputError("a precision needs labelled traffic: give a FILE with a column of labels")
    if sample is None:
        new = Calibration.of(old.scores, rate, old.texts)
    elif sample.labelled.empty:
        new, figures = _from_unlabelled(detector, sample.unlabelled["text"], rate, all_known)
    elif all_known and len(sample.unlabelled):
        raise InputError("--all-known is for a file without labels, and this one has some")
    else:
        new, figures = _from_labelled(detector, sample.labelled, rate, precision, ood_label)
    # A catch-all class may reject more than the threshold does.
    rejected = max(100 * new.reject_rate, figures.get(KNOWN_REJECTED, (0, 0))[1])
    return new, CalibrationSummary(rejected, len(new.scores) - (precision is not None), figures)


def _from_unlabelled(
    detector: "Detector", texts: pd.Series, rate: float, all_known: bool
) -> tuple[Calibration, dict[str, tuple[float, float]]]:
    """Unknown texts among them can only loosen a threshold, so they may only tighten it."""
    usable = _usable(detector, texts)
    check_reachable(rate, len(usable))
    verdicts, decider = _held_out(detector, usable), detector.decider
    new, old = Calibration.on(*verdicts, decider.catch_all, rate), decider.calibration
    old, doubt = replace(old, reject_rate=rate), ""
    share = old.rejects(verdicts.scores).mean()
    noise = 2 * math.sqrt(rate * (1 - rate) * (1 / len(usable) + 1 / len(old.scores)))
    if len(old.scores) < texts_needed(rate):
        doubt = f"the earlier texts are too few to check these against at a rate of {rate:g}"
    elif share > rate + max(USUAL_DRIFT, noise):
        doubt = f"{share:.0%} of these texts are rejected, where {100 * rate:g}% should be"
    if doubt and not all_known:
        raise InputError(
            f"{doubt}. Some may be of no known class, and a threshold set by them would let "
            "unknown texts through, so nothing was changed. Label some (`srlood review` picks "
            "them), or give --all-known (all_known=True) if every one is of a known class"
        )
    if not all_known and new.threshold > old.threshold:
        log.warning(
            "the earlier texts still set the threshold: they agree with these, and unlabelled "
            "texts may only make it stricter (--all-known trusts them)"
        )
        new = old
    before, after = (_rejected(detector, c, verdicts) for c in (decider.calibration, new))
    return new, {"texts rejected": (100 * before.mean(), 100 * after.mean())}


def _from_labelled(
    detector: "Detector",
    labelled: pd.DataFrame,
    rate: float,
    precision: float | None,
    ood_label: Label | None,
) -> tuple[Calibration, dict[str, tuple[float, float]]]:
    if not (is_fair := labelled["is_fair"]).all():
        log.info("left out %d texts that weren't drawn at random", (~is_fair).sum())
    if not is_fair.any():
        raise InputError("no labelled text was drawn at random: label those marked `random` too")
    table = labelled[is_fair].sample(min(is_fair.sum(), SAMPLED_ROWS), random_state=0).sort_index()
    if precision is not None:
        check_traffic_labels(table, detector.classes, ood_label)
    truth = true_classes(detector, table, ood_label)
    is_known, verdicts = truth >= 0, _held_out(detector, table["text"].tolist())
    texts = table["text"].where(is_known)
    counts = texts.isin(_usable(detector, texts.dropna())).to_numpy() & ~texts.duplicated().values
    known, catch_all = verdicts.take(counts), detector.decider.catch_all
    is_right = verdicts.predicted == truth
    if precision is None:
        new = Calibration.on(*known, catch_all, rate, exactly=True)
    else:
        if counts.sum() < PRECISION_TEXTS:
            raise InputError(
                f"a precision needs at least {PRECISION_TEXTS} newly worded texts of the known "
                f"classes, and there are {counts.sum()}: label more"
            )
        free = ~caught_by(catch_all, verdicts.predicted)
        threshold = precise_threshold(verdicts.scores[free], is_right[free], precision)
        new = Calibration.at(threshold, known.scores)
        answers = is_right[free & (verdicts.scores <= threshold)]
        low, high = wilson(int(answers.sum()), len(answers))
        message = "the precision rests on %d answers (95%% interval: %.0f to %.0f%%)"
        log.warning(
            message + ": label more to narrow it" * (high - low > 10), len(answers), low, high
        )

    def figures(calibration: Calibration) -> dict[str, float]:
        accepted = ~_rejected(detector, calibration, verdicts)
        flags = {
            KNOWN_REJECTED: ~accepted[counts],
            "unknown texts accepted": accepted[~is_known],
            "traffic answered": accepted,
            "answers that are right": is_right[accepted],
        }
        return {name: 100 * f.mean() if len(f) else math.nan for name, f in flags.items()}

    before, after = figures(detector.calibration), figures(new)
    return new, {n: (before[n], after[n]) for n in after if not math.isnan(after[n])}


def _usable(detector: "Detector", texts: Iterable[str]) -> list[str]:
    usable = detector.usable(given := list(texts))
    if left_out := len(given) - len(usable):
        log.info("%d repeats and copies of training texts don't count for the rate", left_out)
    return usable


def _held_out(detector: "Detector", texts: list[str]) -> Verdicts:
    """A text that was learnt as labelled traffic gets its verdict from before that."""
    found = detector.predict(texts)
    predicted = class_numbers(found["label"], detector.classes)
    scores = found["score"].to_numpy(float, copy=True)
    if learnt := detector.decider.learnt_traffic:
        places, is_learnt = learnt.find(texts)
        predicted[is_learnt] = learnt.predicted[places[is_learnt]]
        scores[is_learnt] = learnt.scores[places[is_learnt]]
    return Verdicts(predicted, scores)


def _rejected(detector: "Detector", calibration: Calibration, verdicts: Verdicts) -> np.ndarray:
    return replace(detector.decider, calibration=calibration).are_rejected(*verdicts)

"""Conformal p-values: how unusual a score is among those of held-out known texts."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from srlood.errors import InputError

log = logging.getLogger(__name__)

USUAL_RATE = 0.05
SIGNIFICANCE = 0.1


def texts_needed(reject_rate: float) -> int:
    """With n texts, the smallest p-value is 1 / (n + 1)."""
    return math.ceil(1 / reject_rate - 1e-9) - 1


def check_reachable(reject_rate: float, texts: int) -> None:
    if not texts:
        raise InputError(
            "no text is left to set the threshold by: it needs known texts that are worded "
            "otherwise than those that were trained on"
        )
    if texts < (needed := max(1, texts_needed(reject_rate))):
        raise InputError(
            f"a reject rate of {reject_rate:g} needs at least {needed} distinct held-out texts of "
            f"the known classes, and there are {texts}. Add texts, or ask for a higher rate"
        )


def reachable_rate(reject_rate: float, texts: int) -> float:
    """A tiny table gets the lowest rate that it allows, unless a strict one was asked for."""
    if reject_rate < USUAL_RATE or not texts:
        check_reachable(reject_rate, texts)
    return max(reject_rate, 1 / (texts + 1))


def caught_by(catch_all: Sequence[int], predicted: np.ndarray) -> np.ndarray:
    """Where a catch-all class is the likeliest, a text is rejected whatever its score."""
    return (predicted[:, None] == np.array(catch_all, int)).any(1)


def _charged(scores: np.ndarray, caught: np.ndarray, reject_rate: float) -> np.ndarray:
    """Known texts `caught` by a catch-all class are rejected anyway, and so count as the highest.

    They get half of the rate at most, or the threshold would stop nothing.
    """
    if not caught.any():
        return scores
    spare = np.flatnonzero(caught & (scores <= np.quantile(scores, 1 - reject_rate / 2)))
    scores = scores.copy()
    scores[spare[: int(reject_rate / 2 * len(scores))]] = scores.max()
    return scores


def precise_threshold(scores: np.ndarray, is_right: np.ndarray, precision: float) -> float:
    """The highest score up to which that share of the answers is right."""
    order = scores.argsort()
    shares = is_right[order].cumsum() / np.arange(1, len(scores) + 1)
    is_last_of_ties = np.diff(scores[order], append=np.inf) > 0
    if not len(ends := np.flatnonzero((shares >= precision) & is_last_of_ties)):
        raise InputError(
            f"no threshold gives a precision of {precision:g} on these texts: the best is "
            f"{shares[is_last_of_ties].max(initial=0):.2f}. Ask for less, or label more"
        )
    return float(scores[order[ends[-1]]])


@dataclass(frozen=True, repr=False)
class Calibration:
    scores: np.ndarray  # ascending
    reject_rate: float
    # Those that `fit` calibrated on and didn't learn, for an export to calibrate on. Newer texts
    # given to `calibrate` may be live traffic, and are never kept.
    texts: Sequence[str] = ()

    @classmethod
    def of(cls, scores: np.ndarray, reject_rate: float, texts: Sequence[str] = ()) -> Self:
        check_reachable(reject_rate, len(scores))
        return cls(np.sort(scores), float(reject_rate), texts)

    @classmethod
    def at(cls, threshold: float, scores: np.ndarray) -> Self:
        """With the rate that puts the threshold there, which joins the known texts' scores."""
        rate = ((scores > threshold).sum() + 1) / (len(scores) + 2)
        return cls.of(np.r_[scores, threshold], rate)

    @classmethod
    def on(
        cls,
        predicted: np.ndarray,
        scores: np.ndarray,
        catch_all: Sequence[int],
        reject_rate: float,
        texts: Sequence[str] = (),
        exactly: bool = False,
    ) -> Self:
        """On known texts' verdicts. Unless `exactly`, too few of them raise a usual rate."""
        if exactly:
            check_reachable(reject_rate, len(scores))
        scores = _charged(scores, caught_by(catch_all, predicted), reject_rate)
        if (rate := reachable_rate(reject_rate, len(scores))) > reject_rate:
            log.warning(
                "a reject rate of %g needs %d differently worded texts to set it by, and there "
                "are %d, so it is %.2g instead",
                *(reject_rate, texts_needed(reject_rate), len(scores), rate),
            )
        return cls.of(scores, rate, texts)

    def p_values(self, scores: np.ndarray) -> np.ndarray:
        """A fresh known text has p <= r with a chance of at most r, for every r."""
        as_high = len(self.scores) - np.searchsorted(self.scores, scores)
        return (as_high + 1) / (len(self.scores) + 1)

    def rejects(self, scores: np.ndarray) -> np.ndarray:
        return self.p_values(scores) <= self.reject_rate + 1e-12

    def fails_on(self, scores: np.ndarray) -> bool:
        """Whether it rejects more of these than chance explains, if they were like its own."""
        from scipy.special import betainc

        if not (rejected := int(self.rejects(scores).sum())):
            return False
        return bool(betainc(rejected, len(scores) - rejected + 1, self.reject_rate) < SIGNIFICANCE)

    @property
    def threshold(self) -> float:
        """Scores above this are rejected."""
        return float(self.scores[~self.rejects(self.scores)][-1])

    def to_dict(self) -> dict[str, Any]:
        scores, texts = self.scores.tolist(), list(self.texts)
        return {"reject_rate": self.reject_rate, "scores": scores, "texts": texts}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        return cls.of(np.array(saved["scores"]), saved["reject_rate"], saved["texts"])

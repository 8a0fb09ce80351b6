"""What `fit` has to say of the detector that it has made."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from srlood.ood.fit_data import ENOUGH_PER_CLASS
from srlood.ood.fitting import Fitted
from srlood.text import Label

SHOWN = 5


@dataclass(frozen=True, repr=False)
class FitSummary:
    """In percent, from texts that were each judged by a model that hadn't seen them."""

    texts: int
    accuracy: float
    reject_rate: float
    interval: tuple[float, float]  # 95%, of the share of new known texts that are rejected
    weakest: dict[Label, float]  # classes, with their accuracy
    is_cross_validated: bool

    @classmethod
    def of(cls, fitted: Fitted) -> Self:
        from scipy.special import betaincinv

        held_out, calibration = fitted.held_out, fitted.decider.calibration
        right = pd.Series(held_out.labels == held_out.predicted).groupby(held_out.labels)
        by_class = right.mean()[right.size() >= min(ENOUGH_PER_CLASS, right.size().max())]
        weakest = by_class[by_class < 1].nsmallest(SHOWN)
        # The share of new scores above the k-th highest of n is Beta(k, n + 1 - k).
        count = len(calibration.scores)
        rank = math.floor(calibration.reject_rate * (count + 1) + 1e-9)
        rate = calibration.reject_rate
        rejected = calibration.rejects(held_out.scores) | np.isin(
            held_out.predicted, fitted.decider.catch_all
        )
        if (total := int(rejected[held_out.counted].sum())) > rank:  # a catch-all class took more
            rank, rate = total, total / count
        low, high = (100 * float(betaincinv(rank, count + 1 - rank, q)) for q in (0.025, 0.975))
        return cls(
            len(held_out.labels),
            held_out.accuracy,
            100 * rate,
            (low, high),
            {fitted.classifier.classes[n]: 100 * share for n, share in weakest.items()},
            held_out.is_cross_validated,
        )

    def __repr__(self) -> str:
        kind = "cross-validated" if self.is_cross_validated else "held-out"
        weakest = ", ".join(f"{label!r} ({share:.0f}%)" for label, share in self.weakest.items())
        return (
            f"{kind} accuracy: {self.accuracy:.1f}% of {self.texts:,} texts\n"
            f"weakest classes: {weakest or 'none has an error'}\n"
            f"known texts rejected: {self.reject_rate:.3g}% "
            f"(95% interval: {self.interval[0]:.1f} to {self.interval[1]:.1f}%)\n"
            "That rate is for texts like the table's. Live traffic is often worded otherwise, and "
            "then more is rejected."
        )

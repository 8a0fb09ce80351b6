"""What `fit` has to say of a table beforehand, and of the detector afterwards."""

import logging
import math
from dataclasses import dataclass
from typing import Self

import pandas as pd

from srlood.errors import InputError
from srlood.ood.audit import conflicts
from srlood.ood.fitting import Fitted
from srlood.text import Label, quoted

log = logging.getLogger(__name__)

MAX_TEXTS = 1_000_000
MAX_CLASSES = 10_000
ENOUGH_PER_CLASS = 3
SHOWN = 5


def check_table(table: pd.DataFrame) -> None:
    sizes = table["label"].value_counts()
    if len(table) > MAX_TEXTS:
        raise InputError(f"{len(table):,} texts are over the limit of {MAX_TEXTS:,}: take a sample")
    if len(sizes) > MAX_CLASSES or sizes.max() == 1:
        raise InputError(
            f"there are {len(sizes):,} different labels among {len(table):,} texts. A detector "
            f"takes up to {MAX_CLASSES:,} classes, of {ENOUGH_PER_CLASS} texts or more each"
        )
    if len(small := sizes[sizes < ENOUGH_PER_CLASS]):
        message = "%d classes have under %d texts, and will often be missed or rejected: %s"
        log.warning(message, len(small), ENOUGH_PER_CLASS, small.head(SHOWN).to_dict())
    if found := conflicts(table):
        named = (f"{quoted(c.text)} ({', '.join(map(repr, c.labels))})" for c in found[:SHOWN])
        message = "%d texts stand under more than one label, which `srlood audit` lists: %s"
        log.warning(message, len(found), "; ".join(named))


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
        low, high = (100 * float(betaincinv(rank, count + 1 - rank, q)) for q in (0.025, 0.975))
        return cls(
            len(held_out.labels),
            held_out.accuracy,
            100 * calibration.reject_rate,
            (low, high),
            {fitted.classifier.classes[n]: 100 * share for n, share in weakest.items()},
            held_out.is_cross_validated,
        )

    def __repr__(self) -> str:
        kind = "cross-validated" if self.is_cross_validated else "held-out"
        weakest = ", ".join(f"{label!r} {share:.0f}%" for label, share in self.weakest.items())
        return (
            f"{kind} accuracy: {self.accuracy:.1f}% of {self.texts:,} texts\n"
            f"weakest classes: {weakest or 'none has an error'}\n"
            f"known texts rejected: {self.reject_rate:.3g}% "
            f"(95% interval: {self.interval[0]:.1f} to {self.interval[1]:.1f}%)\n"
            "That rate is for texts like the table's. Live traffic is often worded otherwise, and "
            "then more is rejected."
        )

"""What `fit` reports of the detector that it made."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import pandas as pd

from srlood.ood.fit_data import ENOUGH_PER_CLASS, FitData
from srlood.ood.fitting import Fitted
from srlood.ood.scoring.traffic import UNLABELLED
from srlood.text import Label

WEAKEST_SHOWN = 5
FEW_UNKNOWN = 20


class TrafficSummary(NamedTuple):
    rows: int
    labelled: int
    unlabelled: int  # the distinct texts that were read; 0 if they were too few to learn from
    unknown_share: float | None  # None if there is too little to judge by
    share_is_labelled: bool  # or else it is estimated from the scores
    fair_known: int  # labelled known texts that could set the threshold
    sets_threshold: bool
    unknown_accepted: float | None  # of the randomly drawn ones, if there are enough

    def __str__(self) -> str:
        lines = [f"traffic: {self.rows:,} rows, of which {self.labelled:,} have a label"]
        if self.unlabelled:
            lines[0] += f"; learnt {self.unlabelled:,} different texts of the rest"
        elif self.rows > self.labelled:
            lines[0] += "; the rest had nothing to teach"
        if self.unknown_share is not None:
            basis = "by its labels" if self.share_is_labelled else "as a rough estimate"
            lines.append(f"unknown texts in the traffic: {self.unknown_share:.0f}%, {basis}")
        return "\n".join(lines)


@dataclass(frozen=True, repr=False)
class FitSummary:
    """In percent, from texts that were each judged by a model that hadn't seen them."""

    texts: int
    accuracy: float
    reject_rate: float
    interval: tuple[float, float]  # 95%, of the share of new known texts that are rejected
    weakest: dict[Label, float]  # classes, with their accuracy
    is_cross_validated: bool
    traffic: TrafficSummary | None

    @classmethod
    def of(cls, fitted: Fitted, data: FitData) -> Self:
        from scipy.special import betaincinv

        classifier, decider, (held_out, known, learnt) = fitted
        right = pd.Series(held_out.labels == held_out.judged.predicted).groupby(held_out.labels)
        by_class = right.mean()[right.size() >= min(ENOUGH_PER_CLASS, right.size().max())]
        weakest = by_class[by_class < 1].nsmallest(WEAKEST_SHOWN)
        # The share of new scores above the k-th highest of n is Beta(k, n + 1 - k).
        count, rate = len(decider.calibration.scores), decider.calibration.reject_rate
        rank = math.floor(rate * (count + 1) + 1e-9)
        if (total := int(decider.are_rejected(known.predicted, known.scores).sum())) > rank:
            rank, rate = total, total / count  # a catch-all class took more
        low, high = (100 * float(betaincinv(rank, count + 1 - rank, q)) for q in (0.025, 0.975))
        traffic = None
        if learnt and data.traffic:
            is_unlabelled = data.traffic.rows["number"] == UNLABELLED
            unknown = learnt.fair_unknown
            rejected = decider.are_rejected(unknown.predicted, unknown.scores)
            traffic = TrafficSummary(
                data.traffic.size,
                int(data.traffic.rows["count"][~is_unlabelled].sum()),
                int(is_unlabelled.sum()) if learnt.graph else 0,
                None if learnt.unknown_share is None else 100 * learnt.unknown_share,
                learnt.share_is_labelled,
                len(learnt.fair.scores),
                known is learnt.fair,
                100 * float(1 - rejected.mean()) if len(rejected) >= FEW_UNKNOWN else None,
            )
        return cls(
            len(held_out.labels),
            held_out.accuracy,
            100 * rate,
            (low, high),
            {classifier.classes[n]: 100 * share for n, share in weakest.items()},
            held_out.is_cross_validated,
            traffic,
        )

    def __repr__(self) -> str:
        kind = "cross-validated" if self.is_cross_validated else "held-out"
        weakest = ", ".join(f"{label!r} ({share:.0f}%)" for label, share in self.weakest.items())
        lines = [
            f"{kind} accuracy: {self.accuracy:.1f}% of {self.texts:,} texts",
            f"weakest classes: {weakest or 'none has an error'}",
            *([str(self.traffic)] if self.traffic else []),
            f"known texts rejected: {self.reject_rate:.3g}% "
            f"(95% interval: {self.interval[0]:.1f} to {self.interval[1]:.1f}%)",
        ]
        lines.append(self._caveat())
        if self.traffic and (accepted := self.traffic.unknown_accepted) is not None:
            advice = " To let fewer through, calibrate to a higher rate or to a precision."
            lines.append(
                f"It accepts {accepted:.0f}% of the unknown ones." + advice * (accepted > 30)
            )
        return "\n".join(lines)

    def _caveat(self) -> str:
        if self.traffic and self.traffic.sets_threshold:
            return f"That rate is for live traffic, judging by {self.traffic.fair_known:,} texts."
        caveat = (
            "That rate is for texts like the table's. Live traffic is often worded otherwise, and "
            "then more is rejected."
        )
        if self.traffic and self.traffic.labelled:
            return (
                f"{caveat} The traffic has too few randomly drawn and newly worded known texts "
                f"to set the threshold: {self.traffic.fair_known}."
            )
        return caveat + " `srlood review` picks traffic to label." * bool(self.traffic)

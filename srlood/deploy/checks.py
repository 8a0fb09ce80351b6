"""Whether an export's results are close enough to its original's."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from srlood.errors import InputError
from srlood.ood.scoring.metrics import auroc

TRACE_TOLERANCE = 1e-3
LEAST_SAME = 99.0  # percent of texts that keep their verdict, their label or their slots
LEAST_TEXTS = 100  # fewer can't show 99%
MOST_AUROC_SHIFT = 0.2  # points


def check_trace(old: np.ndarray, new: np.ndarray) -> None:
    """A trace follows one path through an encoder's code, which may have others."""
    if not np.allclose(old, new, TRACE_TOLERANCE, TRACE_TOLERANCE):
        raise InputError("this encoder gives other results in ONNX, so it can't be exported")


@dataclass(frozen=True)
class Agreement:
    """How an export compares with its original. Shares are in percent."""

    texts: int
    verdicts: float
    labels: float
    auroc_shift: float
    lead_error: float = 0  # in the log of how much likelier a class is than its close runner-up

    @classmethod
    def of(cls, before: pd.DataFrame, after: pd.DataFrame, kinds: np.ndarray) -> "Agreement":
        """Of predictions with rankings. A text's kind is "known", "ood" or "spliced", and spliced
        ones count only for AUROC."""
        is_known, is_real = kinds == "known", kinds != "spliced"
        scores = (table["score"].to_numpy() for table in (before, after))
        first, second = (auroc(of_one[is_known], of_one[~is_known]) for of_one in scores)
        same = (before[["is_ood", "label"]] == after[["is_ood", "label"]])[is_real]
        verdicts, labels = 100 * same.sum() / len(same)
        old, new = (np.array([_lead(ranks) for ranks in p["ranking"]]) for p in (before, after))
        closest = old.argsort()[: len(old) // 4 + 1]
        error = np.sqrt(np.mean((old - new)[closest] ** 2))
        return cls(len(same), verdicts, labels, second - first, float(error))

    @property
    def is_close(self) -> bool:
        return (
            min(self.verdicts, self.labels) >= LEAST_SAME
            and abs(self.auroc_shift) < MOST_AUROC_SHIFT
        )

    def __str__(self) -> str:
        return (
            f"of {self.texts:,} texts, {self.verdicts:.1f}% keep their verdict and "
            f"{self.labels:.1f}% their label; AUROC moves by {self.auroc_shift:+.2f}"
        )


def _lead(ranking: list[dict[str, Any]]) -> float:
    return float(np.log(ranking[0]["confidence"] / max(ranking[-1]["confidence"], 1e-300)))

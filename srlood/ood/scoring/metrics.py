"""How well scores tell known texts from unknown ones. All figures are in percent.

Not scikit-learn's functions, whose import and checks made the bootstrap most of an evaluation.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

RESAMPLES = 500


def _at_least(scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    return len(scores) - np.sort(scores).searchsorted(thresholds)


def auroc(known: np.ndarray, unknown: np.ndarray) -> float:
    """The share of pairs in which the unknown text scores higher, with a tie as half."""
    known, unknown = np.sort(known), np.sort(unknown)
    below = known.searchsorted(unknown) + known.searchsorted(unknown, "right")
    return 50 * float(below.mean()) / len(known)


def aupr(known: np.ndarray, unknown: np.ndarray) -> float:
    """Average precision, with unknown texts as the positives."""
    thresholds = np.sort(unknown)
    hits = _at_least(unknown, thresholds)
    return 100 * float(np.mean(hits / (hits + _at_least(known, thresholds))))


def far95(known: np.ndarray, unknown: np.ndarray) -> float:
    """Unknown texts accepted at the threshold that accepts 95% of the known ones."""
    return 100 * float(np.mean(unknown <= np.quantile(known, 0.95, method="inverted_cdf")))


def frr95(known: np.ndarray, unknown: np.ndarray) -> float:
    """Known texts rejected at the threshold that rejects 95% of the unknown ones."""
    return far95(-unknown, -known)


def ece(confidence: np.ndarray, is_right: np.ndarray, bins: int = 10) -> float:
    """Expected calibration error: the mean gap between confidence and accuracy, in equal bins."""
    places = np.minimum((confidence * bins).astype(int), bins - 1)
    return 100 * float(np.abs(np.bincount(places, confidence - is_right)).sum()) / len(places)


def roc(known: np.ndarray, unknown: np.ndarray, known_rejected: np.ndarray) -> np.ndarray:
    """The share of unknown texts rejected, at each of these shares of known texts rejected."""
    allowed = np.floor(known_rejected / 100 * len(known) + 1e-9).astype(int)
    thresholds = np.r_[np.sort(known)[::-1], -np.inf][allowed]
    return 100 * (unknown > thresholds[:, None]).mean(1)


def wilson(count: int, total: int) -> tuple[float, float]:
    """A 95% interval of a share. Resampling would give none where all or none are counted."""
    z = 1.959964
    centre, reach = count + z**2 / 2, z * (count * (total - count) / total + z**2 / 4) ** 0.5
    return max(0.0, 100 * (centre - reach) / (total + z**2)), 100 * (centre + reach) / (
        total + z**2
    )


def bootstrap(metric: Callable[..., float], *samples: np.ndarray) -> tuple[float, float]:
    """A 95% interval, from resampling each of the samples apart."""
    rng = np.random.default_rng(0)
    values = [metric(*(rng.choice(s, len(s)) for s in samples)) for _ in range(RESAMPLES)]
    low, high = np.percentile(values, [2.5, 97.5])
    return float(low), float(high)


def histograms(samples: dict[str, np.ndarray], bins: int = 30) -> dict[str, Any]:
    """The bins' shared `edges`, and the `shares` of each sample in them."""
    edges = np.histogram_bin_edges(np.concatenate(list(samples.values())), bins)
    shares = {name: 100 * np.histogram(s, edges)[0] / len(s) for name, s in samples.items()}
    return {"edges": edges.tolist(), "shares": {name: s.tolist() for name, s in shares.items()}}

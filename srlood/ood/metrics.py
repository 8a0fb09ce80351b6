"""How well scores tell known texts from unknown ones. All figures are in percent."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

RESAMPLES = 500


def _labelled(known: np.ndarray, unknown: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.repeat([0, 1], [len(known), len(unknown)]), np.concatenate([known, unknown])


def auroc(known: np.ndarray, unknown: np.ndarray) -> float:
    return 100 * float(roc_auc_score(*_labelled(known, unknown)))


def aupr(known: np.ndarray, unknown: np.ndarray) -> float:
    """Average precision, with unknown texts as the positives."""
    return 100 * float(average_precision_score(*_labelled(known, unknown)))


def far95(known: np.ndarray, unknown: np.ndarray) -> float:
    """Unknown texts accepted at the threshold that accepts 95% of the known ones."""
    return 100 * float(np.mean(unknown <= np.quantile(known, 0.95, method="inverted_cdf")))


def frr95(known: np.ndarray, unknown: np.ndarray) -> float:
    """Known texts rejected at the threshold that rejects 95% of the unknown ones."""
    return far95(-unknown, -known)


def roc(known: np.ndarray, unknown: np.ndarray, known_rejected: np.ndarray) -> np.ndarray:
    """The share of unknown texts rejected, at each of these shares of known texts rejected."""
    false_alarms, hits, _ = roc_curve(*_labelled(known, unknown), drop_intermediate=False)
    return 100 * hits[np.searchsorted(false_alarms, known_rejected / 100 + 1e-12, "right") - 1]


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

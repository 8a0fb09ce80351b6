"""Leave-one-out results, and what follows from them: confidence, audit, and whether to tune."""

from typing import NamedTuple

import numpy as np

TOP_OUTPUTS = 8  # kept for each row; the others are near 0, and are taken as 0
SUSPECT_RATIO = 30
TUNING_TEXTS = 500
TUNING_TEXTS_PER_CLASS = 50
TUNING_TOPIC_SHARE = 0.15
TUNING_ACCURACY = 0.97


class LeaveOneOut(NamedTuple):
    """For each row given to `fit`, the result of a model without that row and its near copies."""

    scores: np.ndarray
    predicted: np.ndarray  # the likeliest known class
    confidence: np.ndarray  # its probability
    label_probability: np.ndarray  # that of the row's own label
    counted: np.ndarray  # the rows to calibrate on: one valid known row of each group
    groups: np.ndarray  # equal for near copies
    lone: np.ndarray  # true in a class that is all one group, which can't be left out
    unknown_wins: np.ndarray  # true where the unknown examples' output is the highest


def fit_sharpness(own: np.ndarray, rivals: np.ndarray, columns: int) -> float:
    """The inverse temperature that makes the labels likeliest (Guo et al. 2017).

    As in Platt scaling, one text in n + 2 is taken to be wrong, or a tiny table would be certain.
    """
    step = len(own) // 20_000 + 1
    own, rivals, doubt = own[::step], rivals[::step], 1 / (len(own) + 2)
    targets = (1 - doubt) * own + doubt * rivals.max(1)
    grid = np.geomspace(0.5, 50, 100)
    losses = [(log_partition(own, rivals, columns, s) - s * targets).sum() for s in grid]
    return float(grid[np.argmin(losses)])


def log_partition(
    own: np.ndarray, rivals: np.ndarray, columns: int, sharpness: float
) -> np.ndarray:
    """The log of the softmax's denominator, from a row's own output and its strongest rivals'."""
    kept = np.exp(sharpness * np.c_[own, rivals].astype(float))
    return np.log(kept.sum(1) + columns - kept.shape[1])


def likely_mislabelled(results: LeaveOneOut, labels: np.ndarray) -> np.ndarray:
    """The rows whose label is far less likely than another class, worst first."""
    ratios = results.confidence / np.maximum(results.label_probability, 1e-300)
    # The only text of a class, left out, has nothing to agree with.
    rows = np.flatnonzero((ratios > SUSPECT_RATIO) & ~results.lone)
    return rows[np.argsort(-ratios[rows], kind="stable")]


def worth_tuning(results: LeaveOneOut, labels: np.ndarray, topic_share: float) -> bool:
    """Tuning pays where there are many texts, errors to remove, and classes that aren't topics."""
    given, predicted = labels[results.counted], results.predicted[results.counted]
    enough = len(given) >= max(TUNING_TEXTS, TUNING_TEXTS_PER_CLASS * len(np.unique(given)))
    return bool(
        enough
        and topic_share < TUNING_TOPIC_SHARE
        and (given == predicted).mean() < TUNING_ACCURACY
    )

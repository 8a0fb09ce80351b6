"""How unlike the whole table a text is, for classes that aren't topics (sentiment, question type).

There a confident class says little, and a shrunk Mahalanobis distance (Lee et al. 2018) says much.
"""

import numpy as np

SHRINKAGE = 0.2  # so that a direction in which no text varies still counts
FOLDS = 10
SAMPLE = 10_000
ROWS_AT_ONCE = 8192


def topic_share(points: np.ndarray, labels: np.ndarray) -> float:
    """The share of the points' variance that their classes explain: R², adjusted for chance."""
    _, numbers, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    centred = points - points.mean(0, dtype=float)
    total = (centred**2).sum()
    if total < 1e-9 or len(sizes) == len(points):
        return 1.0
    sums = np.add.reduceat(centred[np.argsort(numbers)], sizes.cumsum() - sizes)
    within = total - ((sums**2).sum(1) / sizes).sum()
    return float(np.clip(1 - within / total * (len(points) - 1) / (len(points) - len(sizes)), 0, 1))


def fit_style(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points' mean, and a matrix that whitens them."""
    mean = points.mean(0, dtype=float)
    covariance = (points - mean).T @ (points - mean) / len(points)
    floor = SHRINKAGE * covariance.diagonal().mean() + 1e-9
    factor = np.linalg.cholesky(covariance + floor * np.eye(len(mean)))
    return mean.astype(np.float32), np.ascontiguousarray(np.linalg.inv(factor).T, np.float32)


def style_distance(points: np.ndarray, mean: np.ndarray, whitening: np.ndarray) -> np.ndarray:
    return np.log((((points - mean) @ whitening) ** 2).mean(1) + 0.01)


def cross_fit_style(points: np.ndarray, groups: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Each point's distance from those of the `basis` rows that aren't in its group's fold."""
    folds = np.unique(groups, return_inverse=True)[1] % FOLDS
    distances = np.empty(len(points))
    for fold in np.unique(folds):
        rest, rows = basis[folds[basis] != fold], np.flatnonzero(folds == fold)
        fitted = fit_style(points[rest if len(rest) else basis])
        for part in np.array_split(rows, len(rows) // ROWS_AT_ONCE + 1):
            distances[part] = style_distance(points[part], *fitted)
    return distances

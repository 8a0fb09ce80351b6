"""Nearest neighbours by cosine, in bounded memory."""

from typing import NamedTuple

import numpy as np

COSINES_AT_ONCE = 2**23  # 32 MB


class Neighbours(NamedTuple):
    """Each is (points, count), with the nearest first."""

    rows: np.ndarray
    cosines: np.ndarray


def nearest(points: np.ndarray, references: np.ndarray, count: int = 1) -> Neighbours:
    """Both have unit rows. With fewer than `count` references, all are neighbours."""
    count, size = min(count, len(references)), max(1, COSINES_AT_ONCE // len(references))
    rows, cosines = [], []
    for start in range(0, len(points), size):
        every = points[start : start + size] @ references.T
        best = every.argpartition(-count)[:, -count:]
        texts = np.arange(len(best))[:, None]
        rows.append(best[texts, (-every[texts, best]).argsort()])
        cosines.append(every[texts, rows[-1]])
    return Neighbours(np.concatenate(rows), np.concatenate(cosines))

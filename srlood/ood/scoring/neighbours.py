"""Nearest neighbours by cosine, in bounded memory."""

from typing import NamedTuple

import numpy as np

from srlood.nn.runtime import Int8Rows

COSINES_AT_ONCE = 2**21  # 8 MB
GROUP = 16  # references that are first judged together, by the best of them

Rows = np.ndarray | Int8Rows


class Neighbours(NamedTuple):
    """Each is (points, count), with the nearest first."""

    rows: np.ndarray
    cosines: np.ndarray


def products(points: np.ndarray, rows: Rows) -> np.ndarray:
    return rows.products(points) if isinstance(rows, Int8Rows) else points @ rows.T


def nearest(points: np.ndarray, references: Rows, count: int = 1) -> Neighbours:
    """Both have unit rows. With fewer than `count` references, all are neighbours."""
    count, size = min(count, len(references)), max(32, COSINES_AT_ONCE // len(references))
    rows, cosines = [], []
    for start in range(0, len(points), size):
        every = products(points[start : start + size], references)
        texts, candidates = np.arange(len(every))[:, None], _candidates(every, count)
        rows.append(candidates[texts, (-every[texts, candidates]).argsort()[:, :count]])
        cosines.append(every[texts, rows[-1]])
    return Neighbours(np.concatenate(rows), np.concatenate(cosines))


def _candidates(cosines: np.ndarray, count: int) -> np.ndarray:
    """Columns that hold each row's highest: those of its `count` best groups, and any left over."""
    texts, width = cosines.shape
    if (groups := width // GROUP) < 4 * count:
        return cosines.argpartition(-count)[:, -count:]
    highest = cosines[:, : GROUP * groups].reshape(texts, GROUP, groups).max(1)
    members = highest.argpartition(-count)[:, -count:, None] + groups * np.arange(GROUP)
    left_over = np.arange(GROUP * groups, width)[None].repeat(texts, 0)
    return np.concatenate([members.reshape(texts, -1), left_over], 1)

"""Overlapping cells of a large table, each small enough for an exact solve."""

import numpy as np
from scipy import sparse

EXACT_ROWS = 8000  # a table up to this size is one cell: a few seconds, and 250 MB a matrix
CELL_ROWS = 4500
HOME_ROWS = 1800  # on average; the rest of a cell is its neighbours' rows, which soften its edge
CELLS_PER_ROW = 4
ROWS_AT_ONCE = 8192


def partition(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """The cells' centres, each row's home cell, and the ascending rows that each cell learns.

    A row's home is the nearest centre, as a new text's will be, so their scores are alike.
    """
    if len(points) <= EXACT_ROWS:
        centres = np.zeros((1, points.shape[1]), np.float32)
        return centres, np.zeros(len(points), int), [np.arange(len(points))]
    rng = np.random.default_rng(0)
    centres = _spherical_kmeans(points, -(-len(points) // HOME_ROWS), rng)
    cells, margins = _nearest(points, centres, min(CELLS_PER_ROW, len(centres)))
    # Home rows have no margin, so they come first. Chance picks among them if they overflow.
    order = np.lexsort((rng.random(cells.size), margins.ravel(), cells.ravel()))
    candidates = np.split(order // cells.shape[1], np.bincount(cells.ravel()).cumsum()[:-1])
    used, homes, sizes = np.unique(cells[:, 0], return_inverse=True, return_counts=True)
    limits = np.clip(sizes, CELL_ROWS, EXACT_ROWS)
    members = [np.sort(candidates[cell][:limit]) for cell, limit in zip(used, limits, strict=True)]
    return centres[used], homes, members


def _spherical_kmeans(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    sample = points[rng.permutation(len(points))[: max(10_000, 100 * count)]].astype(np.float32)
    centres, rows = sample[:count], np.arange(len(sample))
    for _ in range(10):
        entries = np.ones(len(sample), np.float32), (_nearest(sample, centres, 1)[0][:, 0], rows)
        centres = sparse.csr_array(entries, shape=(count, len(sample))) @ sample
        centres /= np.maximum(np.linalg.norm(centres, axis=1, keepdims=True), 1e-12)
    return centres


def _nearest(points: np.ndarray, centres: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each point's nearest centres, and how much lower each one's cosine is than the first's."""
    cells, margins = [], []
    for start in range(0, len(points), ROWS_AT_ONCE):
        cosines = points[start : start + ROWS_AT_ONCE].astype(np.float32) @ centres.T
        best = np.argsort(-cosines, 1, kind="stable")[:, :count]
        cells.append(best.copy())
        margins.append(cosines.max(1, keepdims=True) - np.take_along_axis(cosines, best, 1))
    return np.concatenate(cells), np.concatenate(margins)

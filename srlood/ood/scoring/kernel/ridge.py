"""Kernel ridge regression's closed forms (Rasmussen and Williams 2006, sections 2.2 and 5.4.2).

SciPy's LAPACK is imported on use: only fitting needs it, and `predict` must start fast.
"""

import numpy as np

SCALE_PRIOR = 3  # texts' worth of belief that a class is like the others


def solve(
    kernel: np.ndarray, ridge: float, targets: np.ndarray, groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The dual weights, and each row's outputs from a model fitted without that row's group."""
    from scipy import linalg

    matrix = kernel.copy().T  # symmetric, and now in LAPACK's order
    matrix[np.diag_indices_from(matrix)] += ridge
    factor = linalg.cholesky(matrix, lower=True, overwrite_a=True, check_finite=False)
    invert = linalg.get_lapack_funcs("trtri", [factor])
    root = invert(factor, lower=True, overwrite_c=True)[0]  # root.T @ root is matrix's inverse
    weights = root.T @ (root @ targets)
    errors = weights / np.einsum("ij,ij->j", root, root)[:, None]
    for group in np.flatnonzero(np.bincount(groups) > 1):
        rows = np.flatnonzero(groups == group)
        block = root[rows[0] :, rows]
        errors[rows] = np.linalg.solve(block.T @ block, weights[rows])
    return weights, targets - errors


def precision(kernel: np.ndarray, ridge: float) -> np.ndarray:
    """The inverse of kernel + ridge, for `variance`."""
    return np.linalg.inv(kernel.astype(float) + ridge * np.eye(len(kernel)))


def variance(
    similarities: np.ndarray, inverse: np.ndarray, left_out: np.ndarray | None = None
) -> np.ndarray:
    """What of each text the basis rows can't explain, from 0 to 1.

    `left_out` (texts, basis rows) marks at most one row for each text to do without.
    """
    weights = similarities @ inverse
    unexplained = 1 - (weights * similarities).sum(1)
    if left_out is not None:
        unexplained += (left_out * weights**2 / inverse.diagonal()).sum(1)
    return np.maximum(unexplained, 0)


def class_scales(
    own_outputs: np.ndarray, labels: np.ndarray, counted: np.ndarray, classes: int
) -> tuple[np.ndarray, np.ndarray]:
    """What lifts each class's mean leave-one-out output to that of all: a rare class's is low.

    Returns a factor for each class, and each row's own class's factor as if without that row.
    """
    mean = own_outputs[counted].mean() if counted.any() else 0
    if mean < 0.05:  # nothing was learnt, so the ratios would be noise
        return np.ones(classes), np.ones(len(labels))
    sums = np.bincount(labels, own_outputs * counted, classes) + SCALE_PRIOR * mean
    counts = np.bincount(labels, counted, classes) + SCALE_PRIOR
    means = sums / counts, (sums[labels] - own_outputs * counted) / (counts[labels] - counted)
    return mean / np.maximum(means[0], mean / 3), mean / np.maximum(means[1], mean / 3)

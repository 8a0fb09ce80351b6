"""All that the scorers remember of the known texts, as named arrays."""

import numpy as np

from srlood.ood.model.features import Features, unit

Reference = dict[str, np.ndarray]

PER_TEXT = ("labels", "tuned", "untuned")  # a row for each training text, class by class
SUBSPACE_VIEWS = ("untuned", "middle")
RIDGE = 0.005  # per text, so that a large class explains no more than a small one of its kind
SHRINKAGE = 0.1


def fit_reference(
    training: Features, labels: np.ndarray, validation: Features, validation_labels: np.ndarray
) -> Reference:
    """`maha` and `cosine` are fitted on validation texts, as in the paper; the rest on training.

    `labels` must ascend, so that a class is a slice.
    """
    return {
        "labels": labels,
        "tuned": unit(training.tuned),
        "untuned": unit(training.untuned),
        **_fit_subspaces(training, labels),
        **_fit_style(unit(training.middle), labels),
        "validation": unit(validation.feature),
        **fit_gaussians(validation.feature, validation_labels),
    }


def rows_of(label: int, labels: np.ndarray) -> slice:
    return slice(*labels.searchsorted([label, label + 1]))


def _class_statistics(
    features: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The class means, and the variances and directions of their shared covariance, in fp64."""
    means, scatter = [], np.zeros((features.shape[1],) * 2)
    for label in np.unique(labels):
        members = features[labels == label].astype(float)
        means.append(members.mean(0))
        members -= means[-1]
        scatter += members.T @ members
    variances, directions = np.linalg.eigh(scatter / len(features))
    return np.stack(means), variances, directions


def fit_gaussians(features: np.ndarray, labels: np.ndarray, cutoff: float = 1e-10) -> Reference:
    """For `maha`: the covariance's pseudo-inverse is whitening @ whitening.T.

    Variances below `cutoff` times the largest are only the features' own rounding.
    """
    means, variances, directions = _class_statistics(features, labels)
    kept = variances > cutoff * variances.max()
    whitening = directions[:, kept] / np.sqrt(variances[kept])
    return {"whitening": whitening, "whitened_means": means @ whitening}


def _fit_style(features: np.ndarray, labels: np.ndarray) -> Reference:
    """Shrunk, so that a direction in which no training text varies still counts."""
    means, variances, directions = _class_statistics(features, labels)
    variances = (1 - SHRINKAGE) * variances + SHRINKAGE * variances.mean() + 1e-9
    whitening = directions / np.sqrt(variances)
    return {"style_means": means.astype("f4"), "style_whitening": whitening.astype("f4")}


def _fit_subspaces(training: Features, labels: np.ndarray) -> Reference:
    """Each class's principal axes, shortened as ridge regression shrinks along them."""
    reference: Reference = {}
    sizes = np.bincount(labels)
    for view in SUBSPACE_VIEWS:
        points = unit(getattr(training, view))
        centre, axes = points.mean(0, float).astype(np.float32), []
        for members in np.split(points, sizes.cumsum()[:-1]):
            _, spread, directions = np.linalg.svd(unit(members - centre), full_matrices=False)
            shrinking = spread / np.sqrt(spread**2 + RIDGE * len(members))
            axes.append(shrinking[:, None] * directions)
        reference |= {f"{view}_centre": centre, f"{view}_axes": np.concatenate(axes)}
    owners = np.arange(len(sizes)).repeat(np.minimum(sizes, training.middle.shape[1]))
    return reference | {"axis_labels": owners}

"""All that the scorers remember of the known texts, as named tensors."""

import torch
from torch import Tensor
from torch.nn import functional as F

from srlood.ood.features import Features

Reference = dict[str, Tensor]

SUBSPACE_VIEWS = ("untuned", "middle")
RIDGE = 0.005  # per text, so that a large class explains no more than a small one of its kind
SHRINKAGE = 0.1


def fit_reference(
    training: Features, labels: Tensor, validation: Features, validation_labels: Tensor
) -> Reference:
    """`maha` and `cosine` are fitted on validation texts, as in the paper; the rest on training."""
    return {
        "labels": labels,
        "tuned": F.normalize(training.tuned),
        "untuned": F.normalize(training.untuned),
        **_fit_subspaces(training, labels),
        **_fit_style(F.normalize(training.middle), labels),
        "validation": F.normalize(validation.feature),
        **fit_gaussians(validation.feature, validation_labels),
    }


def _class_statistics(features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The class means, and the variances and directions of their shared covariance, in fp64."""
    features = features.double()
    _, numbers, sizes = labels.unique(return_inverse=True, return_counts=True)
    sums = features.new_zeros(len(sizes), features.shape[1]).index_add_(0, numbers, features)
    means = sums / sizes[:, None]
    residuals = features - means[numbers]
    variances, directions = torch.linalg.eigh(residuals.T @ residuals / len(features))
    return means, variances, directions.contiguous()


def fit_gaussians(features: Tensor, labels: Tensor, cutoff: float = 1e-10) -> Reference:
    """For `maha`: the covariance's pseudo-inverse is whitening @ whitening.T.

    Variances below `cutoff` times the largest are only the features' own rounding.
    """
    means, variances, directions = _class_statistics(features, labels)
    kept = variances > cutoff * variances.max()
    whitening = directions[:, kept] / variances[kept].sqrt()
    return {"whitening": whitening, "whitened_means": means @ whitening}


def _fit_style(features: Tensor, labels: Tensor) -> Reference:
    """Shrunk, so that a direction in which no training text varies still counts."""
    means, variances, directions = _class_statistics(features, labels)
    variances = (1 - SHRINKAGE) * variances + SHRINKAGE * variances.mean() + 1e-9
    whitening = directions / variances.sqrt()
    return {"style_means": means.float(), "style_whitening": whitening.float()}


def _fit_subspaces(training: Features, labels: Tensor) -> Reference:
    """Each class's principal axes, shortened as ridge regression shrinks along them."""
    reference: Reference = {}
    sizes = labels.bincount()
    for view in SUBSPACE_VIEWS:
        unit = F.normalize(getattr(training, view))
        centre, axes = unit.mean(0), []
        for members in labels.argsort(stable=True).split(sizes.tolist()):
            texts = F.normalize(unit[members] - centre)
            _, spread, directions = torch.linalg.svd(texts, full_matrices=False)
            shrinking = spread / (spread.square() + RIDGE * len(texts)).sqrt()
            axes.append(shrinking[:, None] * directions)
        reference |= {f"{view}_centre": centre, f"{view}_axes": torch.cat(axes).contiguous()}
    owners = torch.arange(len(sizes)).repeat_interleave(sizes.clamp(max=training.middle.shape[1]))
    return reference | {"axis_labels": owners}

"""Scorers: cached features to one number a text. Higher always means out of distribution."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from srlood.ood.features import Features
from srlood.ood.settings import ScorerName

Reference = dict[str, Tensor]  # all that the scorers remember of the known texts

FITTED_ON_VALIDATION = ("maha", "cosine")
SIMILARITIES_AT_ONCE = 2**24  # 64 MB
NEIGHBOURS = 3
PROBES_PER_CLASS = 200

# The parts of `fused`, weighted by their results on classes and corpora held out of training.
NEIGHBOUR_VIEWS = ("tuned", "untuned")
DOUBT_WEIGHT = 0.1
STYLE_WEIGHT = 15  # divided by the number of classes
SPREAD_WEIGHT = 0.3  # any more lets strangers hide in loose classes
SHRINKAGE = 0.1


def msp(reference: Reference, texts: Features) -> Tensor:
    """1 - max p(class) (Hendrycks and Gimpel 2017), as the sum of the rest: it can't round to 0."""
    return texts.logits.double().softmax(1).sort(1).values[:, :-1].sum(1)


def energy(reference: Reference, texts: Features) -> Tensor:
    """-log sum exp(logits) (Liu et al. 2020)."""
    return -texts.logits.double().logsumexp(1)


def maha(reference: Reference, texts: Features) -> Tensor:
    """min over classes of (h - mean)' pinv(covariance) (h - mean) (Lee et al. 2018)."""
    whitened = texts.feature.double() @ reference["whitening"]
    return torch.cdist(whitened, reference["whitened_means"]).square().min(1).values


def cosine(reference: Reference, texts: Features) -> Tensor:
    """-max cos(h, a validation text's h) (Zhou et al. 2021)."""
    return -(F.normalize(texts.feature.double()) @ reference["validation"].double().T).amax(1)


def knn(reference: Reference, texts: Features) -> Tensor:
    """1 - max cos to a training text, in the untuned encoder (Sun et al. 2022)."""
    return 1 - similarities(reference, texts, "untuned").amax(1)


def fused(reference: Reference, texts: Features) -> Tensor:
    """How far a text lies from the training texts of its likeliest class, in three views.

    The tuned view separates near classes, and the untuned one remembers what tuning forgot. The
    middle layer sees style and genre, which matter most where a few broad classes teach little.
    Logs put all on one scale, so nothing is standardised on held-out texts.
    """
    predicted, classes = texts.logits.argmax(1), texts.logits.shape[1]
    elsewhere = predicted[:, None] != reference["labels"]  # (texts, training texts)
    distance = torch.stack(
        [_log_distance(similarities(reference, texts, v), elsewhere) for v in NEIGHBOUR_VIEWS]
    ).sum(0)
    residual = F.normalize(texts.middle) - reference["style_means"][predicted]
    style = (residual @ reference["style_whitening"]).square().mean(1)
    return (
        distance
        - SPREAD_WEIGHT * reference["spread"][predicted]
        + DOUBT_WEIGHT * (msp(reference, texts) + 1e-12).log()
        + STYLE_WEIGHT / classes * (style + 0.01).log()
    )


SCORERS: dict[ScorerName, Callable[[Reference, Features], Tensor]] = {
    "fused": fused,
    "msp": msp,
    "energy": energy,
    "maha": maha,
    "cosine": cosine,
    "knn": knn,
}


def similarities(reference: Reference, texts: Features, view: str) -> Tensor:
    """(texts, training texts) cosines."""
    return F.normalize(getattr(texts, view)) @ reference[view].T


def _log_distance(cosines: Tensor, excluded: Tensor) -> Tensor:
    """Log of the mean cosine distance to the nearest texts, or to all that a tiny class has."""
    nearest = cosines.masked_fill(excluded, -2).topk(min(NEIGHBOURS, cosines.shape[1])).values
    real = nearest > -2
    distance = ((1 - nearest) * real).sum(1) / real.sum(1)
    return (distance + 0.01).log()  # the floor keeps rounding in near-copies out of the score


def in_parts(
    step: Callable[[Reference, Features], Tensor], reference: Reference, texts: Features
) -> Tensor:
    """`step` over a few texts at a time, so that memory stays flat."""
    size = max(
        1, SIMILARITIES_AT_ONCE // max(len(reference["labels"]), len(reference["validation"]))
    )
    starts = range(0, len(texts.logits), size)
    return torch.cat([step(reference, texts.take(slice(s, s + size))) for s in starts])


def fit_reference(
    training: Features, labels: Tensor, validation: Features, validation_labels: Tensor
) -> Reference:
    """`maha` and `cosine` are fitted on validation texts, as in the paper; the rest on training."""
    views = {view: F.normalize(getattr(training, view)) for view in NEIGHBOUR_VIEWS}
    return {
        **views,
        "labels": labels,
        "spread": _spread(views, labels, training.logits.shape[1]),
        "validation": F.normalize(validation.feature),
        **_fit_style(F.normalize(training.middle), labels),
        **fit_gaussians(validation.feature, validation_labels),
    }


def _class_statistics(features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The class means, and the variances and directions of their shared covariance, in fp64."""
    features, (_, numbers, sizes) = features.double(), labels.unique(True, True, True)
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
    return {
        "style_means": means.float(),
        "style_whitening": (directions / variances.sqrt()).float(),
    }


def _spread(views: dict[str, Tensor], labels: Tensor, classes: int) -> Tensor:
    """How loose each class is: its own texts' mean log distance to their neighbours."""
    spread = torch.full((classes,), torch.nan)
    for label in (labels.bincount() > 1).nonzero()[:, 0]:
        members = (labels == label).nonzero()[:, 0]
        probes = members[:: -(-len(members) // PROBES_PER_CLASS)]
        itself = probes[:, None] == members
        spread[label] = sum(
            _log_distance(views[view][probes] @ views[view][members].T, itself).mean()
            for view in NEIGHBOUR_VIEWS
        )
    return torch.where(spread.isnan(), spread.nanmean(), spread).nan_to_num()

"""Scorers: cached features to one number a text. Higher always means out of distribution."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from srlood.ood.features import Features
from srlood.ood.fit_settings import ScorerName
from srlood.ood.reference import Reference

FITTED_ON_VALIDATION = ("maha", "cosine")
SIMILARITIES_AT_ONCE = 2**24  # 64 MB
NEIGHBOURS = 3

# Chosen on classes and corpora held out of training data: see docs/methods.md.
FUSED_WEIGHTS = {
    "tuned neighbours": 1.0,
    "untuned neighbours": 1.0,
    "untuned residual": 0.5,
    "middle residual": 0.5,
    "doubt": 0.1,
    "style": 15.0,
}


def msp(reference: Reference, texts: Features) -> Tensor:
    """1 - max p(class) (Hendrycks and Gimpel 2017), as the sum of the rest: it can't round to 0."""
    return texts.logits.double().softmax(1).sort(1).values[:, :-1].sum(1)


def energy(reference: Reference, texts: Features) -> Tensor:
    """-log sum exp(logits) (Liu et al. 2020)."""
    return -texts.logits.double().logsumexp(1)


def maha(reference: Reference, texts: Features) -> Tensor:
    """min over classes of (h - mean)' pinv(covariance) (h - mean) (Lee et al. 2018)."""
    whitened = texts.feature.double() @ reference["whitening"]
    return torch.cdist(whitened, reference["whitened_means"]).square().amin(1)


def cosine(reference: Reference, texts: Features) -> Tensor:
    """-max cos(h, a validation text's h) (Zhou et al. 2021)."""
    return -(F.normalize(texts.feature.double()) @ reference["validation"].double().T).amax(1)


def knn(reference: Reference, texts: Features) -> Tensor:
    """1 - max cos to a training text, in the untuned encoder (Sun et al. 2022)."""
    return 1 - similarities(reference, texts, "untuned").amax(1)


def fused(reference: Reference, texts: Features) -> Tensor:
    """A weighted sum of log distances between a text and its likeliest class's training texts.

    Logs put all the parts on one scale, so nothing is standardised on held-out texts.
    """
    predicted, classes = texts.logits.argmax(1), texts.logits.shape[1]
    # The small floors keep rounding in near-copies out of the score.
    parts = {
        "tuned neighbours": (_neighbours(reference, texts, predicted, "tuned") + 0.01).log(),
        "untuned neighbours": (_neighbours(reference, texts, predicted, "untuned") + 0.01).log(),
        "untuned residual": (_residual(reference, texts, predicted, "untuned") + 0.001).log(),
        "middle residual": (_residual(reference, texts, predicted, "middle") + 0.001).log(),
        "doubt": (msp(reference, texts) + 1e-12).log(),
        # Style and genre matter most where a few broad classes teach the encoder little.
        "style": (_style(reference, texts, predicted) + 0.01).log() / classes,
    }
    return torch.stack([FUSED_WEIGHTS[name] * part.double() for name, part in parts.items()]).sum(0)


def _neighbours(reference: Reference, texts: Features, predicted: Tensor, view: str) -> Tensor:
    """Mean cosine distance to the class's nearest texts, or to all that a tiny class has."""
    cosines = similarities(reference, texts, view)
    cosines = cosines.masked_fill(predicted[:, None] != reference["labels"], -2)
    nearest = cosines.topk(min(NEIGHBOURS, cosines.shape[1])).values
    return ((1 - nearest) * (nearest > -2)).sum(1) / (nearest > -2).sum(1)


def _residual(reference: Reference, texts: Features, predicted: Tensor, view: str) -> Tensor:
    """What is left of a text when ridge regression builds it from the class's texts.

    Unlike a neighbour, this accepts a new mix of familiar things, and notices one new thing.
    """
    centred = F.normalize(F.normalize(getattr(texts, view)) - reference[f"{view}_centre"])
    along = centred @ reference[f"{view}_axes"].T  # (texts, the axes of all classes)
    return 1 - (along.square() * (predicted[:, None] == reference["axis_labels"])).sum(1)


def _style(reference: Reference, texts: Features, predicted: Tensor) -> Tensor:
    """Squared Mahalanobis distance to the class, per dimension, in the middle layer."""
    residual = F.normalize(texts.middle) - reference["style_means"][predicted]
    return (residual @ reference["style_whitening"]).square().mean(1)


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


def in_parts(
    step: Callable[[Reference, Features], Tensor], reference: Reference, texts: Features
) -> Tensor:
    """`step` over a few texts at a time, so that memory stays flat."""
    size = max(1, SIMILARITIES_AT_ONCE // (len(reference["labels"]) + len(reference["validation"])))
    starts = range(0, len(texts.logits), size)
    return torch.cat([step(reference, texts.take(slice(s, s + size))) for s in starts])

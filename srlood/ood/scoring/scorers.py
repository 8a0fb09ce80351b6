"""Scorers: cached features to one number a text. Higher always means out of distribution.

They are NumPy, so that an exported detector runs this very code without torch.
"""

from collections.abc import Callable

import numpy as np

from srlood.ood.fit_settings import ScorerName
from srlood.ood.model.features import Features, unit
from srlood.ood.reference import Reference, rows_of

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


def msp(reference: Reference, texts: Features) -> np.ndarray:
    """1 - max p(class) (Hendrycks and Gimpel 2017), as the sum of the rest: it can't round to 0."""
    return np.sort(texts.probabilities())[:, :-1].sum(1)


def energy(reference: Reference, texts: Features) -> np.ndarray:
    """-log sum exp(logits) (Liu et al. 2020)."""
    return -np.logaddexp.reduce(texts.logits.astype(float), 1)


def maha(reference: Reference, texts: Features) -> np.ndarray:
    """min over classes of (h - mean)' pinv(covariance) (h - mean) (Lee et al. 2018)."""
    whitened, means = texts.feature @ reference["whitening"], reference["whitened_means"]
    nearest = ((means**2).sum(1) - 2 * whitened @ means.T).argmin(1)
    return ((whitened - means[nearest]) ** 2).sum(1)


def cosine(reference: Reference, texts: Features) -> np.ndarray:
    """-max cos(h, a validation text's h) (Zhou et al. 2021)."""
    return -(unit(texts.feature.astype(float)) @ reference["validation"].T).max(1)


def knn(reference: Reference, texts: Features) -> np.ndarray:
    """1 - max cos to a training text, in the untuned encoder (Sun et al. 2022)."""
    return 1 - similarities(reference, texts, "untuned").max(1)


def fused(reference: Reference, texts: Features) -> np.ndarray:
    """A weighted sum of log distances between a text and its likeliest class's training texts.

    Logs put all the parts on one scale, so nothing is standardised on held-out texts.
    """
    predicted, classes = texts.logits.argmax(1), texts.logits.shape[1]
    tuned, untuned, middle = map(unit, (texts.tuned, texts.untuned, texts.middle))

    def by_class(distance: Callable[..., np.ndarray], view: str, points: np.ndarray) -> np.ndarray:
        distances = np.empty(len(points))
        for label, rows in groups:
            distances[rows] = distance(reference, label, view, points[rows])
        return distances

    groups = [(label, np.flatnonzero(predicted == label)) for label in set(predicted.tolist())]
    # The small floors keep rounding in near-copies out of the score.
    parts = {
        "tuned neighbours": np.log(by_class(_neighbours, "tuned", tuned) + 0.01),
        "untuned neighbours": np.log(by_class(_neighbours, "untuned", untuned) + 0.01),
        "untuned residual": np.log(by_class(_residual, "untuned", untuned) + 0.001),
        "middle residual": np.log(by_class(_residual, "middle", middle) + 0.001),
        "doubt": np.log(msp(reference, texts) + 1e-12),
        # Style and genre matter most where a few broad classes teach the encoder little.
        "style": np.log(_style(reference, predicted, middle) + 0.01) / classes,
    }
    return np.sum([FUSED_WEIGHTS[name] * part for name, part in parts.items()], 0)


def _neighbours(reference: Reference, label: int, view: str, points: np.ndarray) -> np.ndarray:
    """Mean cosine distance to the class's nearest texts, or to all that a tiny class has."""
    cosines = points @ reference[view][rows_of(label, reference["labels"])].T
    return 1 - np.sort(cosines)[:, -NEIGHBOURS:].mean(1)


def _residual(reference: Reference, label: int, view: str, points: np.ndarray) -> np.ndarray:
    """What is left of a text when ridge regression builds it from the class's texts.

    Unlike a neighbour, this accepts a new mix of familiar things, and notices one new thing.
    """
    axes = reference[f"{view}_axes"][rows_of(label, reference["axis_labels"])]
    return 1 - ((unit(points - reference[f"{view}_centre"]) @ axes.T) ** 2).sum(1)


def _style(reference: Reference, predicted: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Squared Mahalanobis distance to the class, per dimension, in the middle layer."""
    residuals = points - reference["style_means"][predicted]
    return ((residuals @ reference["style_whitening"]) ** 2).mean(1)


SCORERS: dict[ScorerName, Callable[[Reference, Features], np.ndarray]] = {
    "fused": fused,
    "msp": msp,
    "energy": energy,
    "maha": maha,
    "cosine": cosine,
    "knn": knn,
}


def similarities(reference: Reference, texts: Features, view: str) -> np.ndarray:
    """(texts, training texts) cosines."""
    return unit(getattr(texts, view)) @ reference[view].T


def in_parts(
    step: Callable[[Reference, Features], np.ndarray], reference: Reference, texts: Features
) -> np.ndarray:
    """`step` over a few texts at a time, so that memory stays flat."""
    size = max(1, SIMILARITIES_AT_ONCE // (len(reference["labels"]) + len(reference["validation"])))
    if len(texts.logits) <= size:
        return step(reference, texts)
    order = texts.logits.argmax(1).argsort()  # a part of few classes reads little of the reference
    parts = [step(reference, texts.take(order[s : s + size])) for s in range(0, len(order), size)]
    return np.concatenate(parts)[order.argsort()]

"""Scorers: features to one number a text. Higher always means out of distribution.

To add one, subclass `Scorer` with a name. Its fields, arrays and constants alike, are saved with a
model, so a later change to `fit` never changes a saved model's scores.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from safetensors.numpy import load, save

from srlood.ood.model.features import Features, unit
from srlood.ood.scoring.neighbours import nearest


class Examples(NamedTuple):
    features: Features
    labels: np.ndarray  # class numbers

    @classmethod
    def joined(cls, *parts: Self) -> Self:
        features, labels = zip(*parts, strict=True)
        return cls(Features.joined(*features), np.concatenate(labels))

    def take(self, rows: Any) -> "Examples":
        return Examples(self.features.take(rows), self.labels[rows])


class Judgement(NamedTuple):
    probabilities: np.ndarray  # (texts, classes)
    scores: np.ndarray


SCORERS: dict[str, type["Scorer"]] = {}


@dataclass(frozen=True, repr=False)
class Stored:
    """Saved whole, field by field."""

    def state(self) -> tuple[bytes, dict[str, Any]]:
        """Its arrays as safetensors, and its constants."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        # safetensors writes an array's memory as it lies, whatever its strides.
        arrays = {
            n: np.ascontiguousarray(v) for n, v in values.items() if isinstance(v, np.ndarray)
        }
        return save(arrays), {name: value for name, value in values.items() if name not in arrays}

    @classmethod
    def from_state(cls, arrays: bytes, constants: dict[str, Any]) -> Self:
        return cls(**load(arrays), **constants)


@dataclass(frozen=True, repr=False)
class Scorer(Stored, ABC):
    name: ClassVar[str]
    fits_on_validation: ClassVar[bool] = False  # and not on the training texts
    # It scores its own texts as if it hadn't seen them, so it may learn all, unknown ones too.
    cross_validates: ClassVar[bool] = False

    def __init_subclass__(cls, name: str) -> None:
        cls.name, SCORERS[name] = name, cls

    @classmethod
    def fit(cls, known: Examples) -> Self:
        """`known` holds distinct texts, class by class."""
        return cls()

    @abstractmethod
    def score(self, texts: Features) -> np.ndarray: ...

    def judge(self, texts: Features) -> Judgement:
        return Judgement(softmax(texts.logits), self.score(texts).astype(float))


def softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits.astype(float) - logits.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)


class Msp(Scorer, name="msp"):
    """1 - max p(class) (Hendrycks and Gimpel 2017), as the sum of the rest: it can't round to 0."""

    def score(self, texts: Features) -> np.ndarray:
        return np.sort(softmax(texts.logits))[:, :-1].sum(1)


class Energy(Scorer, name="energy"):
    """-log sum exp(logits) (Liu et al. 2020)."""

    def score(self, texts: Features) -> np.ndarray:
        return -np.logaddexp.reduce(texts.logits.astype(float), 1)


@dataclass(frozen=True, repr=False)
class Mahalanobis(Scorer, name="maha"):
    """min over classes of (h - mean)' pinv(covariance) (h - mean) (Lee et al. 2018)."""

    fits_on_validation = True
    whitening: np.ndarray  # the pseudo-inverse is whitening @ whitening.T
    whitened_means: np.ndarray

    @classmethod
    def fit(cls, known: Examples) -> Self:
        means, variances, directions = class_statistics(known.features.feature, known.labels)
        kept = variances > 1e-10 * variances.max()  # the rest is the features' own rounding
        whitening = directions[:, kept] / np.sqrt(variances[kept])
        return cls(whitening, means @ whitening)

    def score(self, texts: Features) -> np.ndarray:
        whitened, means = texts.feature @ self.whitening, self.whitened_means
        closest = ((means**2).sum(1) - 2 * whitened @ means.T).argmin(1)
        return ((whitened - means[closest]) ** 2).sum(1)


@dataclass(frozen=True, repr=False)
class Cosine(Scorer, name="cosine"):
    """-max cos(h, a validation text's h) (Zhou et al. 2021)."""

    fits_on_validation = True
    validation: np.ndarray

    @classmethod
    def fit(cls, known: Examples) -> Self:
        return cls(unit(known.features.feature))

    def score(self, texts: Features) -> np.ndarray:
        return -nearest(unit(texts.feature.astype(float)), self.validation).cosines[:, 0]


@dataclass(frozen=True, repr=False)
class NearestNeighbour(Scorer, name="knn"):
    """1 - max cos to a training text, in the untuned encoder (Sun et al. 2022)."""

    untuned: np.ndarray

    @classmethod
    def fit(cls, known: Examples) -> Self:
        return cls(unit(known.features.untuned))

    def score(self, texts: Features) -> np.ndarray:
        return 1 - nearest(unit(texts.untuned), self.untuned).cosines[:, 0]


def class_statistics(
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

"""A scorer for fine-tuned classifiers that adds up six kinds of evidence."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from srlood.ood.model.features import Features, unit
from srlood.ood.scoring.neighbours import nearest
from srlood.ood.scoring.scorers import Examples, Msp, Scorer, class_statistics

RIDGE = 0.005  # per text, so that a large class explains no more than a small one of its kind
SHRINKAGE = 0.1  # so that a direction in which no training text varies still counts
NEIGHBOURS = 3
WEIGHTS = {
    "tuned neighbours": 1.0,
    "untuned neighbours": 1.0,
    "untuned residual": 0.5,
    "middle residual": 0.5,
    "doubt": 0.1,
    "style": 15.0,
}


@dataclass(frozen=True, repr=False)
class Fused(Scorer, name="fused"):
    """A weighted sum of log distances between a text and its likeliest class's training texts.

    Logs put all the parts on one scale, so nothing is standardised on held-out texts.
    """

    labels: np.ndarray  # of the training texts, ascending
    tuned: np.ndarray
    untuned: np.ndarray
    axis_labels: np.ndarray
    untuned_centre: np.ndarray
    untuned_axes: np.ndarray
    middle_centre: np.ndarray
    middle_axes: np.ndarray
    style_means: np.ndarray
    style_whitening: np.ndarray
    neighbours: int
    weights: dict[str, float]

    @classmethod
    def fit(cls, known: Examples) -> Self:
        features, labels = known
        tuned, untuned, middle = map(unit, (features.tuned, features.untuned, features.middle))
        sizes = np.bincount(labels)
        axis_labels = np.arange(len(sizes)).repeat(np.minimum(sizes, middle.shape[1]))
        subspaces = *_subspaces(untuned, sizes), *_subspaces(middle, sizes)
        means, variances, directions = class_statistics(middle, labels)
        variances = (1 - SHRINKAGE) * variances + SHRINKAGE * variances.mean() + 1e-9
        style = means.astype("f4"), (directions / np.sqrt(variances)).astype("f4")
        return cls(labels, tuned, untuned, axis_labels, *subspaces, *style, NEIGHBOURS, WEIGHTS)

    def score(self, texts: Features) -> np.ndarray:
        predicted, scores = texts.logits.argmax(1), np.empty(len(texts.logits))
        for label in set(predicted.tolist()):
            rows = np.flatnonzero(predicted == label)
            parts = self._parts(texts.take(rows), label)
            scores[rows] = sum(self.weights[name] * part for name, part in parts.items())
        return scores

    def _parts(self, texts: Features, label: int) -> dict[str, np.ndarray]:
        tuned, untuned, middle = map(unit, (texts.tuned, texts.untuned, texts.middle))
        members, axes = (
            slice(*owners.searchsorted([label, label + 1]))
            for owners in (self.labels, self.axis_labels)
        )

        # The small floors keep rounding in near copies out of the score.
        def log_distance(points: np.ndarray, known: np.ndarray) -> np.ndarray:
            return np.log(1 - nearest(points, known, self.neighbours).cosines.mean(1) + 0.01)

        def log_residual(centred: np.ndarray, subspaces: np.ndarray) -> np.ndarray:
            """What ridge regression can't rebuild from the class's texts. Unlike a neighbour,
            this accepts a new mix of familiar things, and notices one new thing."""
            return np.log(1 - ((unit(centred) @ subspaces[axes].T) ** 2).sum(1) + 0.001)

        style = (((middle - self.style_means[label]) @ self.style_whitening) ** 2).mean(1)
        return {
            "tuned neighbours": log_distance(tuned, self.tuned[members]),
            "untuned neighbours": log_distance(untuned, self.untuned[members]),
            "untuned residual": log_residual(untuned - self.untuned_centre, self.untuned_axes),
            "middle residual": log_residual(middle - self.middle_centre, self.middle_axes),
            "doubt": np.log(Msp().score(texts) + 1e-12),
            # Style and genre matter most where a few broad classes teach the encoder little.
            "style": np.log(style + 0.01) / len(self.style_means),
        }


def _subspaces(points: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre, and each class's principal axes, shortened as ridge regression shrinks them."""
    centre, axes = points.mean(0, float).astype(np.float32), []
    for members in np.split(points, sizes.cumsum()[:-1]):
        _, spread, directions = np.linalg.svd(unit(members - centre), full_matrices=False)
        shrinking = spread / np.sqrt(spread**2 + RIDGE * len(members))
        axes.append(shrinking[:, None] * directions)
    return centre, np.concatenate(axes)

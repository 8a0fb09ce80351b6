"""Corrects a score by the text's neighbours among labelled and logged texts.

Where a known class extends, label mass reaches the logged texts. Unknown classes form islands
that little of it reaches, and whose scores are all high. A small network weighs that evidence:
docs/methods.md says how it was trained.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from srlood.ood.model.features import unit
from srlood.ood.scoring.neighbours import Neighbours, nearest
from srlood.ood.scoring.scorers import Stored
from srlood.ood.scoring.traffic import Judged

MASSES = 3  # the first columns of `Diffused.nodes`, which are read on a log scale


class Diffused(NamedTuple):
    """All that depends on which texts have labels."""

    nodes: np.ndarray  # (nodes, 8): see `diffusion.Links.diffused`
    class_densities: np.ndarray  # the log of a class's labelled share, against that of all


@dataclass(frozen=True, repr=False, eq=False)
class TrafficGraph(Stored):
    centre: np.ndarray
    projection: np.ndarray  # onto the nodes' principal components
    points: np.ndarray  # fp16, a unit row for each node
    classes: np.ndarray  # a node's label, or else its likeliest class
    node_evidence: np.ndarray
    class_densities: np.ndarray

    score_scale: list[float]  # the mean and standard deviation of held-out known texts' scores
    distance_scale: list[float]  # the same of `distances`, for labelled nodes
    excess: float  # the share of the log that scores too high to be known, by the scorer alone
    sure_scores: list[float]  # the scorer's own rules decided at these and beyond

    hidden_weights: np.ndarray  # (evidence, units)
    hidden_biases: np.ndarray
    output_weights: np.ndarray  # in the score's units, and less for a thin log

    neighbours: int = 15
    sharpness: float = 10.0
    closest: int = 3
    copy_cosine: float = 0.97
    mass_floor: float = 0.03

    def rescore(self, texts: Judged) -> np.ndarray:
        if not len(texts.scores):
            return texts.scores
        return self.corrected(texts.scores, self.evidence(texts))

    def corrected(self, scores: np.ndarray, evidence: np.ndarray) -> np.ndarray:
        change = np.tanh(evidence @ self.hidden_weights + self.hidden_biases) @ self.output_weights
        change[scores <= self.sure_scores[0]] = -self._most_change
        change[scores >= self.sure_scores[1]] = self._most_change
        return scores + change

    def evidence(self, texts: Judged) -> np.ndarray:
        found = nearest(self.projected(texts.vectors), self._points, self.neighbours + 1)
        return self.evidence_among(texts, found, Diffused(self.node_evidence, self.class_densities))

    def evidence_among(self, texts: Judged, found: Neighbours, diffused: Diffused) -> np.ndarray:
        """(texts, 13), from one more neighbour than it uses."""
        # A text that is itself a node mustn't be its own witness.
        is_node = found.cosines[:, :1] > self.copy_cosine
        rows, cosines = (np.where(is_node, side[:, 1:], side[:, :-1]) for side in found)
        weights = np.exp(self.sharpness * cosines)
        weights /= weights.sum(1, keepdims=True)
        evidence = np.empty((len(rows), 5 + diffused.nodes.shape[1]))
        evidence[:, 0] = (texts.scores - self.score_scale[0]) / self.score_scale[1]
        evidence[:, 1] = (self.distances(cosines) - self.distance_scale[0]) / self.distance_scale[1]
        evidence[:, 2] = (weights * (self.classes[rows] == texts.predicted[:, None])).sum(1)
        evidence[:, 3] = diffused.class_densities[texts.predicted]
        evidence[:, 4] = self.excess
        evidence[:, 5:] = (weights[:, None] @ diffused.nodes[rows])[:, 0]
        evidence[:, 5 : 5 + MASSES] = np.log(evidence[:, 5 : 5 + MASSES] + self.mass_floor)
        return evidence

    def projected(self, vectors: np.ndarray) -> np.ndarray:
        return unit((vectors - self.centre) @ self.projection)

    def distances(self, cosines: np.ndarray) -> np.ndarray:
        return np.log(1.02 - cosines[:, : self.closest].sum(1) / self.closest)

    @cached_property
    def _points(self) -> np.ndarray:
        return self.points.astype(np.float32)

    @cached_property
    def _most_change(self) -> float:
        return float(np.abs(self.output_weights).sum())

"""Linking labelled and logged texts into a `TrafficGraph`, and diffusing what is known of them."""

import json
from dataclasses import dataclass, replace
from importlib.resources import files
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from srlood.ood.model.features import unit
from srlood.ood.scoring.neighbours import Neighbours, nearest
from srlood.ood.scoring.traffic import Judged
from srlood.ood.scoring.traffic.graph import Diffused, TrafficGraph

WEIGHTS = files(__package__) / "weights.json"  # `python -m research.traffic_weights` writes it

# Train the weights anew after any change to what follows.
WIDTH = 96  # principal components; more found no better neighbours
LEAST_LOGGED = 30
MOST_LABELLED_NODES = 10_000
FOLDS = 10
SPARE_NEIGHBOURS = 15  # to make up for those in a held-out fold
NEAR, MIDDLE, FAR = 0.6, 0.85, 0.95  # the chance that a random walk goes on
SCORE_RANGE = -3, 4  # in standard deviations, so that one text can't mark its neighbourhood
EXCESS_LEVEL = 0.6
TRUSTED_TEXTS = 10  # with fewer logged texts that look known to a class, the log counts for less
CLUSTER_SIZE, CLUSTERINGS = 25, 6
ROWS_AT_ONCE = 512


class Labelled(NamedTuple):
    vectors: np.ndarray
    labels: np.ndarray
    groups: np.ndarray  # equal for near copies, and -1 for a text that is never held out


@dataclass(frozen=True)
class Links:
    """Random walks on the nodes, of which the labelled ones come first."""

    walk: sparse.csr_array
    class_walk: sparse.csr_array  # which ends where it would enter another class
    clusterings: list[np.ndarray]
    classes: np.ndarray
    class_count: int
    known_weights: np.ndarray  # 1 on average for known texts, and near 0 for unknown ones
    unlabelled_evidence: np.ndarray  # (nodes, 3): the log's scores diffused twice, and spacing

    def diffused(self, is_labelled: np.ndarray) -> Diffused:
        """Each node's label mass (of its class, of any, and from afar), the first one smoothed,
        the labelled share of its clusters, and `unlabelled_evidence`."""
        labelled, alike = (
            np.bincount(self.classes, weights, self.class_count)
            for weights in (is_labelled, self.known_weights)
        )
        overall = labelled.sum() / alike.sum()
        shares = (labelled + 1) / (alike + 1 / overall)
        # A labelled text stands for more in a class that the log has more of.
        sources = (is_labelled / shares[self.classes]).astype(np.float32)
        walks = (self.class_walk, MIDDLE), (self.walk, MIDDLE), (self.walk, FAR)
        masses = [walk @ diffuse(walk, sources, reach) for walk, reach in walks]
        smoothed = diffuse(self.walk, np.log(masses[0] + TrafficGraph.mass_floor), MIDDLE)
        clustered = [
            np.log((np.bincount(c, is_labelled) + 0.3) / (overall * np.bincount(c) + 0.3))[c]
            for c in self.clusterings
        ]
        nodes = np.column_stack(
            [*masses, smoothed, np.mean(clustered, 0), self.unlabelled_evidence]
        )
        return Diffused(nodes.astype(np.float32), np.log(shares / overall))


class FittedGraph(NamedTuple):
    graph: TrafficGraph
    links: Links
    groups: np.ndarray  # of the labelled nodes

    def held_out_scores(self, texts: Judged, groups: np.ndarray) -> np.ndarray:
        """Each text's score if its group, and a fold of the others, had never been labelled."""
        graph, nodes = self.graph, len(self.graph.classes)
        if not len(groups):
            return texts.scores
        node_folds = np.pad(_folds(self.groups), (0, nodes - len(self.groups)), constant_values=-1)
        count, folds = graph.neighbours + 1, _folds(groups)
        points = graph.points.astype(np.float32)
        found = nearest(graph.projected(texts.vectors), points, count + SPARE_NEIGHBOURS)
        scores = np.empty(len(groups))
        for fold in np.unique(folds):
            own, is_out = np.flatnonzero(folds == fold), (node_folds == fold) & (fold >= 0)
            rows = found.rows[own]
            cosines = np.where(is_out[rows], np.float32(-1), found.cosines[own])
            order = (-cosines).argsort(stable=True)[:, :count]
            others = Neighbours(*(np.take_along_axis(side, order, 1) for side in (rows, cosines)))
            diffused = self.links.diffused((np.arange(nodes) < len(self.groups)) & ~is_out)
            evidence = graph.evidence_among(texts.take(own), others, diffused)
            scores[own] = graph.corrected(texts.scores[own], evidence)
        return scores


def fit_graph(
    labelled: Labelled,
    log: Judged,
    known_scores: np.ndarray,
    class_count: int,
    sure_scores: tuple[float, float],
) -> FittedGraph | None:
    """None if the log has too few different texts. `known_scores` are of held-out known texts."""
    log = log.take((log.scores > sure_scores[0]) & (log.scores < sure_scores[1]))
    if len(log.scores) < LEAST_LOGGED or known_scores.std() < 1e-6:
        return None
    sample = _by_turns(labelled.labels)[:MOST_LABELLED_NODES]
    vectors = np.concatenate([labelled.vectors[sample], log.vectors])
    centre, projection = _principal_components(vectors)
    points = unit((vectors - centre) @ projection).astype(np.float16).astype(np.float32)
    is_new = _unlike_earlier(points)
    sample, log = sample[is_new[: len(sample)]], log.take(is_new[len(sample) :])
    if len(log.scores) < LEAST_LOGGED:
        return None

    points, classes = points[is_new], np.r_[labelled.labels[sample], log.predicted]
    rows, cosines = (side[:, 1:] for side in nearest(points, points, TrafficGraph.neighbours + 1))
    excess = excess_share(log.scores, known_scores, EXCESS_LEVEL)
    trust = min(1, (1 - excess) * len(log.scores) / class_count / TRUSTED_TEXTS)
    weights = json.loads(WEIGHTS.read_text())
    graph = TrafficGraph(
        centre=centre,
        projection=projection,
        points=points.astype(np.float16),
        classes=classes.astype(np.int32),
        node_evidence=np.empty(0),
        class_densities=np.empty(0),
        score_scale=[float(known_scores.mean()), float(known_scores.std())],
        distance_scale=[],
        excess=excess,
        sure_scores=list(sure_scores),
        hidden_weights=np.array(weights["hidden_weights"]),
        hidden_biases=np.array(weights["hidden_biases"]),
        output_weights=np.array(weights["output_weights"]) * trust * known_scores.std(),
    )
    spacing = graph.distances(cosines)
    mean, deviation = float(spacing[: len(sample)].mean()), float(spacing[: len(sample)].std())
    deviation = max(deviation, 0.1)  # of a handful of nodes, it may be next to nothing
    standard = ((log.scores - known_scores.mean()) / known_scores.std()).clip(*SCORE_RANGE)
    spacing = (spacing - mean) / deviation
    links = _links(rows, cosines, _clusterings(points), classes, class_count, standard, spacing)
    nodes, densities = links.diffused(np.arange(len(points)) < len(sample))
    graph = replace(
        graph, node_evidence=nodes, class_densities=densities, distance_scale=[mean, deviation]
    )
    return FittedGraph(graph, links, labelled.groups[sample])


def excess_share(
    scores: np.ndarray, known_scores: np.ndarray, level: float, counts: np.ndarray | None = None
) -> float:
    """The unknown share, if no unknown text scores under the known ones' quantile (Storey 2002)."""
    is_under = scores < np.quantile(known_scores, level)
    return float(1 - np.average(is_under, weights=counts) / level)


def diffuse(walk: sparse.csr_array, values: np.ndarray, reach: float) -> np.ndarray:
    """The mean value where a random walk from each node ends (Zhou et al. 2004)."""
    result = values = values.astype(np.float32)
    for _ in range(round(2.5 / (1 - reach))):
        result = reach * (walk @ result) + (1 - reach) * values
    return result


def _links(
    rows: np.ndarray,
    cosines: np.ndarray,
    clusterings: list[np.ndarray],
    classes: np.ndarray,
    class_count: int,
    logged_scores: np.ndarray,
    spacing: np.ndarray,
) -> Links:
    def both_ways(weights: np.ndarray) -> sparse.csr_array:
        starts = np.arange(len(rows) + 1) * rows.shape[1]
        edges = sparse.csr_array((weights.ravel(), rows.ravel(), starts), (len(rows), len(rows)))
        return edges + edges.T

    weights = np.maximum(cosines, 0.01)
    edges, class_edges = (
        both_ways(weights),
        both_ways(weights * (classes[rows] == classes[:, None])),
    )
    to_chances = sparse.diags_array(1 / edges.sum(1))
    walk, class_walk = to_chances @ edges, to_chances @ class_edges
    is_logged = np.arange(len(rows)) >= len(rows) - len(logged_scores)
    scores = np.pad(logged_scores, (len(rows) - len(logged_scores), 0))
    # The mean over logged nodes alone, shrunk towards that of known texts where there are few.
    means = [
        diffuse(walk, scores, reach) / (diffuse(walk, is_logged, reach) + 0.1)
        for reach in (NEAR, MIDDLE)
    ]
    known_weights = 2 / (1 + np.exp(2 * scores))
    return Links(
        walk, class_walk, clusterings, classes, class_count, known_weights, np.c_[*means, spacing]
    )


def _by_turns(labels: np.ndarray) -> np.ndarray:
    """A shuffle of the rows. If it must be cut, the classes take turns, so that none is lost."""
    rows = np.random.default_rng(0).permutation(len(labels))
    if len(rows) <= MOST_LABELLED_NODES:
        return rows
    return rows[pd.Series(rows).groupby(labels[rows]).cumcount().argsort(stable=True)]


def _clusterings(points: np.ndarray) -> list[np.ndarray]:
    """Several rough ones. A walk leaks between twin classes, where a cluster has an edge."""
    from sklearn.cluster import KMeans

    count = max(3, len(points) // CLUSTER_SIZE)
    return [
        KMeans(count, init="random", n_init=1, max_iter=6, random_state=seed).fit_predict(points)
        for seed in range(CLUSTERINGS)
    ]


def _principal_components(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centre = vectors.mean(0, dtype=float).astype(np.float32)
    centred = unit(vectors - centre)
    directions = np.linalg.eigh((centred.T @ centred).astype(float))[1]
    return centre, np.ascontiguousarray(directions[:, -WIDTH:], np.float32)


def _unlike_earlier(points: np.ndarray) -> np.ndarray:
    """Near copies would be all of each other's neighbours, and so form an island."""
    parts = []
    for start in range(0, len(points), ROWS_AT_ONCE):
        end = start + ROWS_AT_ONCE
        is_close = points[start:end] @ points[:end].T > TrafficGraph.copy_cosine
        is_close[:, start:] = np.tril(is_close[:, start:], -1)
        parts.append(~is_close.any(1))
    return np.concatenate(parts)


def _folds(groups: np.ndarray) -> np.ndarray:
    return np.where(groups < 0, -1, groups % FOLDS)

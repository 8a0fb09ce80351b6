"""What a fitted kernel gains from traffic: a graph, a threshold, and the log's unknown share."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from srlood.ood.model.features import Features
from srlood.ood.scoring.held_out import CrossValidation, HeldOut, ScoringData
from srlood.ood.scoring.kernel.near_copies import new_wordings, table_groups, template, text_keys
from srlood.ood.scoring.kernel.ngrams import look_up
from srlood.ood.scoring.kernel.scorer import Kernel
from srlood.ood.scoring.scorers import Stored
from srlood.ood.scoring.traffic import UNKNOWN, UNLABELLED, Judged, Traffic
from srlood.ood.scoring.traffic.diffusion import (
    LEAST_LOGGED,
    FittedGraph,
    Labelled,
    excess_share,
    fit_graph,
)
from srlood.ood.scoring.traffic.graph import TrafficGraph

MOST_CALIBRATING = 10_000
TEXTS_AT_ONCE = 2048
SHARE_LEVEL = 0.8
SHARE_BY_LABELS = 50  # that many fairly drawn labels say more than the scores do


@dataclass(frozen=True, repr=False, eq=False)
class LearntTraffic(Stored):
    """The labelled traffic's verdicts from before it was learnt, by the hashes of its wordings."""

    keys: np.ndarray  # ascending
    predicted: np.ndarray
    scores: np.ndarray

    def find(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """A place for each text, and whether it is that text's."""
        return look_up(self.keys, _keys(texts))


class TrafficFit(NamedTuple):
    graph: TrafficGraph | None
    learnt: LearntTraffic | None
    held_out: HeldOut  # with the graph's scores
    fair: Judged  # known traffic that was fairly drawn, a text of each wording
    fair_unknown: Judged
    unknown_share: float | None
    share_is_labelled: bool


def learn_traffic(
    kernel: Kernel, data: ScoringData, traffic: Traffic, held_out: HeldOut
) -> TrafficFit:
    examples, table_rows, results, _ = learnt = cast(CrossValidation, held_out.cross_validation)
    rows = slice(table_rows, None)
    labelled, groups = learnt.judged.take(rows), results.groups[rows]
    is_known = ~np.isin(examples.labels[rows], [UNKNOWN, *data.catch_all])
    features, counts = _unlabelled(traffic)
    logged = _judged(kernel, features)

    nodes = Judged.joined(labelled.take(~is_known), logged)
    texts = np.r_[examples.features.tidied[rows][~is_known], features.tidied]
    if fitted := fit_graph_of(kernel, data, held_out, nodes, texts):
        held_out = _rescored(fitted, held_out)
        logged = logged._replace(scores=fitted.graph.rescore(logged))
        labelled = labelled._replace(scores=fitted.held_out_scores(labelled, groups))

    keys, firsts = np.unique(_keys(examples.features.texts[rows]), return_index=True)
    verdicts = LearntTraffic(keys, labelled.predicted[firsts], labelled.scores[firsts])
    is_labelled, tidied = traffic.labels != UNLABELLED, examples.features.tidied
    is_fair = traffic.is_fair[is_labelled]
    fair = np.flatnonzero(is_fair & is_known)
    fair = fair[new_wordings(tidied[rows][fair].tolist(), tidied[:table_rows].tolist())]
    fair = fair[np.unique(groups[fair], return_index=True)[1]]

    # Beside unlabelled texts, labels of one kind alone were hardly drawn at random.
    sizes = np.bincount(is_known[is_fair], traffic.counts[is_labelled][is_fair], 2)
    by_labels = bool(is_fair.sum() >= SHARE_BY_LABELS and (sizes.all() or not len(counts)))
    share = sizes[0] / sizes.sum() if by_labels else None
    if fitted and not by_labels and len(counts) >= LEAST_LOGGED:
        known_scores = held_out.judged.scores[held_out.counted]
        excess = max(0, excess_share(logged.scores, known_scores, SHARE_LEVEL, counts))
        share = (sizes[0] + excess * counts.sum()) / (sizes.sum() + counts.sum())
    graph, stored = fitted.graph if fitted else None, verdicts if len(keys) else None
    sample = labelled.take(fair), labelled.take(is_fair & ~is_known)
    return TrafficFit(graph, stored, held_out, *sample, share, by_labels)


def _keys(texts: Iterable[str]) -> np.ndarray:
    return text_keys(list(map(template, texts)))


def _judged(kernel: Kernel, features: Features) -> Judged:
    """In parts, since the probabilities of many classes are large."""
    parts = []
    for start in range(0, max(1, len(features.texts)), TEXTS_AT_ONCE):
        part = features.take(slice(start, start + TEXTS_AT_ONCE))
        probabilities, scores = kernel.judge(part)
        parts.append(Judged(part.untuned, probabilities.argmax(1), scores))
    return Judged.joined(*parts)


def fit_graph_of(
    kernel: Kernel, data: ScoringData, held_out: HeldOut, logged: Judged, texts: np.ndarray
) -> FittedGraph | None:
    """A template's fillings are one node, or they would form an island of their own."""
    learnt, names = cast(CrossValidation, held_out.cross_validation), data.names
    leaders = np.unique(table_groups(texts.tolist(), logged.predicted)) if len(texts) else slice(0)
    parts = (learnt.examples, learnt.results.groups), (names, np.full(len(names.labels), -1))
    columns = [(examples.features.untuned, examples.labels, groups) for examples, groups in parts]
    vectors, labels, groups = map(np.concatenate, zip(*columns, strict=True))
    is_known = ~np.isin(labels, [UNKNOWN, *data.catch_all])
    return fit_graph(
        Labelled(vectors[is_known], labels[is_known], groups[is_known]),
        logged.take(leaders),
        held_out.judged.scores[held_out.counted],
        kernel.detector_classes,
        (kernel.lowest_score, kernel.highest_score),
    )


def _unlabelled(traffic: Traffic) -> tuple[Features, np.ndarray]:
    """A text of each wording, and how often each was logged."""
    rows = np.flatnonzero(traffic.labels == UNLABELLED)
    numbers = pd.factorize(np.array(list(map(template, traffic.features.texts[rows])), object))[0]
    counts = np.bincount(numbers, traffic.counts[rows])
    return traffic.features.take(rows[np.unique(numbers, return_index=True)[1]]), counts


def _rescored(fitted: FittedGraph, held_out: HeldOut) -> HeldOut:
    rows = np.random.default_rng(0).permutation(np.flatnonzero(held_out.counted))[:MOST_CALIBRATING]
    scores, counted = held_out.judged.scores.copy(), np.zeros_like(held_out.counted)
    scores[rows] = fitted.held_out_scores(held_out.judged.take(rows), held_out.groups[rows])
    counted[rows] = True
    return held_out._replace(judged=held_out.judged._replace(scores=scores), counted=counted)

"""What a fitted kernel gains from traffic: a graph, a threshold, and the log's unknown share."""

from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from srlood.ood.model.features import Features
from srlood.ood.scoring.held_out import CrossValidation, HeldOut, ScoringData
from srlood.ood.scoring.kernel.near_copies import table_groups, template, text_keys
from srlood.ood.scoring.kernel.ngrams import fold, look_up
from srlood.ood.scoring.kernel.scorer import Kernel
from srlood.ood.scoring.scorers import Stored
from srlood.ood.scoring.traffic import UNKNOWN, UNLABELLED, Judged, Traffic
from srlood.ood.scoring.traffic.fitting import FittedGraph, Labelled, excess_share, fit_graph
from srlood.ood.scoring.traffic.graph import TrafficGraph

MOST_CALIBRATING = 10_000
SHARE_LEVEL = 0.8
SHARE_BY_LABELS = 50  # that many fairly drawn labels say more than the scores do


@dataclass(frozen=True, repr=False, eq=False)
class LearntTraffic(Stored):
    """The labelled traffic's verdicts from before it was learnt, by the hashes of its texts."""

    keys: np.ndarray  # ascending
    predicted: np.ndarray
    scores: np.ndarray

    def find(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """A place for each text, and whether it is that text's."""
        return look_up(self.keys, text_keys(list(map(fold, texts))))


class Gains(NamedTuple):
    graph: TrafficGraph | None
    learnt: LearntTraffic | None
    held_out: HeldOut  # with the graph's scores
    fair: Judged  # known traffic that was fairly drawn, a text of each wording
    unknown_share: float
    share_is_labelled: bool


def learn_traffic(kernel: Kernel, data: ScoringData, traffic: Traffic, held_out: HeldOut) -> Gains:
    done = cast(CrossValidation, held_out.cross_validation)
    rows = slice(done.table_rows, None)
    labelled, labels, groups = (
        done.judged.take(rows),
        done.examples.labels[rows],
        done.results.groups,
    )
    is_fair = traffic.is_fair[traffic.labels != UNLABELLED]
    is_known = ~np.isin(labels, [UNKNOWN, *data.catch_all])
    features, counts = _unlabelled(traffic)
    probabilities, scores = kernel.judge(features)
    logged = Judged(features.untuned, probabilities.argmax(1), scores)

    texts = np.r_[done.examples.features.tidied[rows][~is_known], features.tidied]
    fitted = link(kernel, data, held_out, Judged.joined(labelled.take(~is_known), logged), texts)
    if fitted:
        held_out = _rescored(fitted, held_out)
        logged = logged._replace(scores=fitted.graph.rescore(logged))
        labelled = labelled._replace(scores=fitted.held_out_scores(labelled, groups[rows]))

    learnt = None
    if len(labels):
        keys = text_keys(list(map(fold, done.examples.features.texts[rows])))
        keys, firsts = np.unique(keys, return_index=True)
        learnt = LearntTraffic(keys, labelled.predicted[firsts], labelled.scores[firsts])
    fair = np.flatnonzero(is_fair & is_known)
    fair = fair[np.unique(groups[rows][fair], return_index=True)[1]]
    if by_labels := bool(is_fair.sum() >= SHARE_BY_LABELS or not len(counts)):
        share = 1 - is_known[is_fair if is_fair.any() else slice(None)].mean()
    else:
        known_scores = held_out.judged.scores[held_out.counted]
        share = max(0, excess_share(logged.scores, known_scores, SHARE_LEVEL, counts))
    return Gains(fitted and fitted.graph, learnt, held_out, labelled.take(fair), share, by_labels)


def link(
    kernel: Kernel, data: ScoringData, held_out: HeldOut, logged: Judged, texts: np.ndarray
) -> FittedGraph | None:
    """A template's fillings are one node, or they would form an island of their own."""
    done = cast(CrossValidation, held_out.cross_validation)
    leaders = np.unique(table_groups(texts.tolist(), logged.predicted)) if len(texts) else slice(0)
    parts = (done.examples, done.results.groups), (data.names, np.full(len(data.names.labels), -1))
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
    counts = np.bincount(numbers, None if traffic.counts is None else traffic.counts[rows])
    return traffic.features.take(rows[np.unique(numbers, return_index=True)[1]]), counts


def _rescored(fitted: FittedGraph, held_out: HeldOut) -> HeldOut:
    rows = np.random.default_rng(0).permutation(np.flatnonzero(held_out.counted))[:MOST_CALIBRATING]
    scores, counted = held_out.judged.scores.copy(), np.zeros_like(held_out.counted)
    scores[rows] = fitted.held_out_scores(held_out.judged.take(rows), held_out.groups[rows])
    counted[rows] = True
    return held_out._replace(judged=held_out.judged._replace(scores=scores), counted=counted)

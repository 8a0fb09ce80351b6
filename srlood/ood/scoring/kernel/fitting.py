"""Fitting a `Kernel`, cell by cell, with a leave-one-out result for every row."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from srlood.errors import InputError
from srlood.ood.model.features import Features
from srlood.ood.scoring.kernel import ridge, style
from srlood.ood.scoring.kernel.cells import ROWS_AT_ONCE, partition
from srlood.ood.scoring.kernel.leave_one_out import (
    TOP_OUTPUTS,
    LeaveOneOut,
    fit_sharpness,
    log_partition,
)
from srlood.ood.scoring.kernel.near_copies import commonest_labels, near_copy_groups, text_keys
from srlood.ood.scoring.kernel.ngrams import fit_idf, fold, tfidf
from srlood.ood.scoring.kernel.scorer import (
    TEXTS_AT_ONCE,
    Cell,
    CellScorer,
    Kernel,
    Views,
    views_of,
)
from srlood.ood.scoring.scorers import Examples

VIEW_WEIGHTS = {"untuned": 3, "middle": 1, "tuned": 4}
BASIS_ROWS = 256  # of a class in a cell, for its variance
VISITING_CLASSES = 200  # outputs that a cell has, besides those of its home rows' classes
MOST_OPENERS = 2000
LIVE_UNKNOWN_WEIGHT = 0.35  # live unknown texts share their style with live known ones
COMMON_NGRAM = 3  # private texts must share an n-gram for it to be kept
STYLE_WEIGHT = 7.0
STYLE_TEXTS = 600  # a covariance of fewer is noisy, and counts for less
STYLE_DECAY = 0.1  # the topic share at which that weight is down to 1 / e
SLOPE_PRIOR = 300  # shrinks the allowance for size on a small table, where it costs more
TAIL_FACTOR = 1.5  # class size moves the high scores, which decide, more than it moves the mean
# A class of one template has no text to stand for a new wording. Its rows calibrate only if all
# are such, and then with the score of a wholly new text that gets a third of a class's output.
LONE_SCORE = -0.35
CENTRING_CLASSES = 10  # with this many classes, half of the mean is taken away


class _Rows(NamedTuple):
    """Leave-one-out results of the table's distinct rows, which each cell fills in for its own."""

    scores: np.ndarray
    predicted: np.ndarray
    top: np.ndarray  # the predicted class's output
    unknown: np.ndarray  # the unknown examples'
    own: np.ndarray  # the label's
    rivals: np.ndarray  # the highest of the others
    groups: np.ndarray
    leading: np.ndarray  # true for one row of each group
    counted: np.ndarray
    lone: np.ndarray  # true in a class that is all one group


def fit_kernel(
    table: Examples,
    unseen: np.ndarray,
    names: Examples,
    unknown: Features,
    catch_all: list[int],
    traffic_rows: int = 0,
) -> tuple[Kernel, LeaveOneOut]:
    """Learn every row. Only those `unseen` by tuning calibrate. The results are the table's.

    The table's last `traffic_rows` are users' own words, and may have the label -1.
    """
    known = np.setdiff1d(table.labels, [-1, *catch_all])
    names = names.take(np.isin(names.labels, known))
    features, numbers = Examples.joined(
        table, names, Examples(unknown, np.full(len(unknown.texts), -1))
    )
    labels = np.where(np.isin(numbers, known), known.searchsorted(numbers), len(known))
    calibrating = np.pad(unseen, (0, len(labels) - len(unseen)))
    private = range(len(unseen) - traffic_rows, len(unseen))
    kernel, results = fit_views(
        views_of(features),
        features.tidied.tolist(),
        labels,
        len(known),
        calibrating,
        features.texts.tolist(),
        private,
    )
    results = LeaveOneOut(*(values[: len(unseen)] for values in results))
    count = 1 + int(max([known[-1], *catch_all]))
    # With the traffic's unknown texts behind it, a catch-all class would win known ones too.
    named = [] if (labels[private] == len(known)).any() else catch_all[:1]
    kernel = replace(kernel, columns=[*known.tolist(), *named], detector_classes=count)
    return kernel, results._replace(predicted=known[results.predicted])


def sharpened(kernel: Kernel, held_out: Examples) -> Kernel:
    """With its confidence calibrated on texts that neither it nor the encoder has learnt."""
    probabilities = kernel.judge(held_out.features).probabilities
    outputs = (
        np.log(probabilities / probabilities.max(1, keepdims=True) + 1e-300) / kernel.sharpness
    )
    own = outputs[rows := np.arange(len(outputs)), held_out.labels]
    outputs[rows, held_out.labels] = -np.inf
    rivals = np.sort(outputs)[:, 1:][:, -VISITING_CLASSES:]
    return replace(kernel, sharpness=fit_sharpness(own, rivals, 1 + rivals.shape[1]))


def fit_views(
    views: Views,
    texts: Sequence[str],
    labels: np.ndarray,
    classes: int,
    calibrating: np.ndarray,
    typed: Sequence[str] = (),
    private: Sequence[int] = (),
) -> tuple[Kernel, LeaveOneOut]:
    """The label `classes` marks unknown examples. `typed` has the texts as they were untidied.

    No word of the `private` rows is kept, nor any of their rare n-grams.
    """
    labels, folded = np.asarray(labels), [fold(text) for text in texts]
    keys = text_keys(folded)
    # Copies are learnt once. Order by hash is a shuffle that doesn't depend on the table's order.
    _, rows, copy_of = np.unique(np.c_[keys, labels], True, True, axis=0)
    valid = (np.asarray(calibrating, bool) & (labels < classes))[rows]
    seen = np.zeros(len(rows), bool)  # by the encoder, in fine-tuning
    if "tuned" in views:
        seen[copy_of[~np.asarray(calibrating, bool)]] = True

    folded, is_public = [folded[row] for row in rows], ~np.isin(rows, private)
    kernel = _remember(views, rows, folded, labels[rows], classes, is_public)
    if (kernel.labels[~is_public] == classes).any():
        kernel = replace(kernel, unknown_weight=LIVE_UNKNOWN_WEIGHT)
    public = compress(folded, is_public)
    openers = Counter(text.removeprefix("please ").partition(" ")[0] for text in public)
    kernel = replace(kernel, openers=[word for word, _ in openers.most_common(MOST_OPENERS)])
    negating = [re.match(kernel.negation, text) is not None for text in folded]
    kernel = replace(kernel, negating_classes=np.unique(kernel.labels[negating]).tolist())
    kernel, results = _fit_cells(kernel, folded, valid, seen)
    if (others := results.counted & ~results.lone).any():
        results = results._replace(counted=others)
    if not results.counted.any():
        raise InputError(
            "the texts are too alike to set a threshold by: add differently worded ones"
        )
    kernel, scores = _add_style(kernel, views, rows, results)
    offsets = _class_offsets(kernel, scores, results)
    scores -= offsets[results.predicted]

    columns, counted = classes + kernel.has_unknown, results.counted
    sharpness = fit_sharpness(results.own[counted], results.rivals[counted], columns)
    total = log_partition(results.own, results.rivals, columns, sharpness)
    keys, key_labels = commonest_labels(
        text_keys(list(map(fold, typed))) if typed else keys, labels
    )
    kernel = replace(
        kernel,
        keys=keys,
        key_labels=key_labels,
        class_offsets=offsets,
        sharpness=sharpness,
        lowest_score=float(scores.min() - 1),
        highest_score=float(scores.max() + 1),
    )
    return kernel, LeaveOneOut(
        scores[copy_of],
        results.predicted[copy_of],
        np.exp(sharpness * results.top - total)[copy_of],
        np.exp(sharpness * results.own - total)[copy_of],
        np.isin(np.arange(len(labels)), rows[counted]),
        results.groups[copy_of],
        results.lone[copy_of],
        (results.unknown > results.top)[copy_of] & kernel.has_unknown,
    )


def _remember(
    views: Views,
    rows: np.ndarray,
    folded: list[str],
    labels: np.ndarray,
    classes: int,
    is_public: np.ndarray,
) -> Kernel:
    """A kernel that holds the table's vectors and n-grams, and has learnt nothing yet."""
    names = [name for name in VIEW_WEIGHTS if name in views]
    sample = rows[labels < classes][: style.SAMPLE]
    kernel = Kernel(
        classes=int(classes),
        has_unknown=bool((labels == classes).any()),
        views=names,
        view_ends=np.cumsum([views[name].shape[1] for name in names]).tolist(),
        view_weights=[VIEW_WEIGHTS[name] / sum(VIEW_WEIGHTS[n] for n in names) for name in names],
        centre=np.hstack([_centre(views[name][sample], classes) for name in names]),
    )
    vectors = np.empty((len(rows), len(kernel.centre)), np.float16)
    for start in range(0, len(rows), ROWS_AT_ONCE):
        part = slice(start, start + ROWS_AT_ONCE)
        vectors[part] = kernel.centred({name: views[name][rows[part]] for name in names})
    settings = kernel.ngram_lengths, kernel.ngram_characters
    vocabulary, idf = fit_idf(folded, *settings)
    ngrams = tfidf(folded, vocabulary, idf, *settings)
    if not is_public.all():
        uses = (ngrams > 0).T @ np.where(is_public, COMMON_NGRAM, 1)
        kept = np.union1d(np.flatnonzero(uses >= COMMON_NGRAM), [0])
        vocabulary, idf, ngrams = vocabulary[kept], idf[kept], ngrams[:, kept]
    return replace(
        kernel,
        vectors=vectors,
        unread=views.get("unread", np.zeros(rows.max() + 1))[rows].astype(np.float32),
        labels=labels.astype(np.int32),
        vocabulary=vocabulary,
        idf=idf,
        ngram_values=ngrams.data,
        ngram_columns=ngrams.indices,
        ngram_starts=ngrams.indptr,
    )


def _centre(points: np.ndarray, classes: int) -> np.ndarray:
    """Most of the mean. With few classes, what they share is itself a sign of a known text.

    What is kept is no longer than the spread, or an encoder with a narrow cone would see one text.
    """
    mean = points.mean(0, dtype=float)
    spread = np.sqrt(points.var(0, dtype=float).sum())
    kept = min(1, spread / max(np.linalg.norm(mean), 1e-12)) / (1 + classes / CENTRING_CLASSES)
    return ((1 - kept) * mean).astype(np.float32)


def _fit_cells(
    kernel: Kernel, folded: list[str], valid: np.ndarray, seen: np.ndarray
) -> tuple[Kernel, _Rows]:
    count, width = len(folded), min(TOP_OUTPUTS, kernel.classes + kernel.has_unknown - 1)
    results = _Rows(
        scores=np.zeros(count),
        predicted=np.zeros(count, int),
        top=np.zeros(count),
        unknown=np.zeros(count),
        own=np.zeros(count),
        rivals=np.zeros((count, width), np.float32),
        groups=np.arange(count),
        leading=np.zeros(count, bool),
        counted=np.zeros(count, bool),
        lone=np.zeros(count, bool),
    )
    centres, homes, members = partition(kernel.routes(kernel.table))
    parts = []
    for number, rows in enumerate(members):
        texts, at_home = [folded[row] for row in rows], homes[rows] == number
        cell = _fit_cell(kernel, rows, texts, at_home, valid[rows], seen[rows], results)
        weights = cell.weights.astype(np.float16).ravel()
        parts.append((rows, cell.basis, cell.classes, weights, cell.scales))
        # Rows that a crowded cell had no room for are scored as new texts, and don't calibrate.
        overflow = np.setdiff1d(np.flatnonzero(homes == number), rows)
        if not len(overflow):
            continue
        scorer = CellScorer(kernel, cell)
        for start in range(0, len(overflow), TEXTS_AT_ONCE):
            part = overflow[start : start + TEXTS_AT_ONCE]
            outputs, results.scores[part] = scorer.score(kernel.table.take(part))
            _record(kernel, results, part, outputs, np.arange(outputs.shape[1]))
    rows, basis, classes, weights, scales = map(np.concatenate, zip(*parts, strict=True))
    sizes = [(0, 0, 0)] + [(len(part[0]), len(part[2]), len(part[3])) for part in parts]
    return replace(
        kernel,
        cell_centres=centres,
        cell_starts=np.cumsum(sizes, 0),
        cell_rows=rows.astype(np.int32),
        cell_basis=basis,
        cell_classes=classes,
        cell_scales=scales,
        cell_weights=weights,
    ), results


def _fit_cell(
    kernel: Kernel,
    rows: np.ndarray,
    folded: list[str],
    at_home: np.ndarray,
    valid: np.ndarray,
    seen: np.ndarray,
    results: _Rows,
) -> Cell:
    """Solve one cell, and write its home rows' leave-one-out results into `results`."""
    points, labels, places = kernel.table.take(rows), kernel.labels[rows], np.arange(len(rows))
    groups = near_copy_groups(folded, labels)
    order = np.argsort(~valid, kind="stable")  # a class's name mustn't stand for a real text
    leading = np.isin(places, order[np.unique(groups[order], return_index=True)[1]])
    counted = leading & valid & at_home & ~np.isin(groups, groups[seen])
    # A class that is all one template would vanish with its group: leave out single rows there.
    lone = np.bincount(labels, leading & (valid | seen | (labels == kernel.classes)))[labels] <= 1
    left_out = np.where(lone, len(rows) + places, groups)

    sizes = np.bincount(labels, minlength=kernel.classes)
    classes = np.union1d(labels[at_home], np.argsort(-sizes, kind="stable")[:VISITING_CLASSES])
    targets = (labels[:, None] == classes).astype(np.float32)
    similarities = kernel.similarities(points, points)
    weights, outputs = ridge.solve(similarities, kernel.ridge, targets, left_out)

    own = (outputs * targets).sum(1)
    # The outputs get the scales' roots, and the score the rest: in full they cost accuracy.
    scales, own_scales = map(np.sqrt, ridge.class_scales(own, labels, counted, len(sizes)))
    outputs *= np.where(targets, own_scales[:, None], scales[classes])
    weights *= scales[classes]
    home = np.flatnonzero(at_home)
    _record(kernel, results, rows[home], outputs[home], classes)

    basis, variances = np.zeros(len(rows), bool), np.ones(len(home))
    for label in classes[classes < kernel.classes]:
        members = np.flatnonzero((labels == label) & (leading | lone))[:BASIS_ROWS]
        basis[members] = True
        chosen = results.predicted[rows[home]] == label
        variances[chosen] = ridge.variance(
            similarities[np.ix_(home[chosen], members)],
            ridge.precision(similarities[np.ix_(members, members)], kernel.variance_ridge),
            left_out[home[chosen], None] == left_out[members],
        )
    predicted = results.predicted[rows[home]]
    lift = np.where(predicted == labels[home], own_scales[home], scales[predicted])
    results.scores[rows[home]] = kernel.combine(
        lift * results.top[rows[home]], results.unknown[rows[home]], variances
    )
    results.scores[rows[home[lone[home]]]], results.lone[rows[home]] = LONE_SCORE, lone[home]
    results.groups[rows[home]] = rows[groups[home]]
    results.leading[rows[home]], results.counted[rows[home]] = leading[home], counted[home]
    return Cell(points, labels, basis, classes, scales[classes], weights)


def _record(
    kernel: Kernel, results: _Rows, rows: np.ndarray, outputs: np.ndarray, classes: np.ndarray
) -> None:
    """Keep what matters of `outputs` (rows, classes). An unknown class is the last column."""
    known, is_own = outputs[:, classes < kernel.classes], kernel.labels[rows, None] == classes
    results.predicted[rows], results.top[rows] = classes[known.argmax(1)], known.max(1)
    results.unknown[rows] = outputs[:, classes == kernel.classes].sum(1)
    results.own[rows] = (outputs * is_own).sum(1)
    width = min(results.rivals.shape[1], len(classes) - 1)
    results.rivals[rows, :width] = -np.sort(np.where(is_own, np.inf, -outputs))[:, :width]


def _add_style(
    kernel: Kernel, views: Views, rows: np.ndarray, results: _Rows
) -> tuple[Kernel, np.ndarray]:
    """Style counts as far as the classes aren't topics. Returns the scores with it."""
    basis = np.flatnonzero(results.leading & (kernel.labels < kernel.classes))[: style.SAMPLE]
    share = style.topic_share(views["untuned"][rows[basis]], kernel.labels[basis])
    weight = float(STYLE_WEIGHT * np.exp(-((share / STYLE_DECAY) ** 2)))
    weight *= min(1.0, len(basis) / STYLE_TEXTS) ** 0.5
    kernel = replace(kernel, topic_share=share)
    # Texts that the encoder can't read share one vector, and any other would be an outlier.
    if weight < 0.1 or kernel.unread[basis].mean() > 0.5:
        return kernel, results.scores
    name = "middle" if "middle" in views else "untuned"
    points = views[name][rows]
    mean, whitening = style.fit_style(points[basis])
    kernel = replace(
        kernel, style_view=name, style_weight=weight, style_mean=mean, style_whitening=whitening
    )
    distances = style.cross_fit_style(points, results.groups, basis)
    return kernel, results.scores + weight * (1 - kernel.unread) * distances


def _class_offsets(kernel: Kernel, scores: np.ndarray, results: _Rows) -> np.ndarray:
    """How much of a score is owed to its class's size, by a regression on the log of that.

    An offset for each class by itself would hand all the unknown texts to the vaguest class.
    """
    labels = kernel.labels[results.counted]
    sizes = np.log(np.bincount(kernel.labels, results.leading, kernel.classes).clip(1))
    sizes -= sizes[labels].mean()
    slope = sizes[labels] @ scores[results.counted] / (sizes[labels] @ sizes[labels] + SLOPE_PRIOR)
    return TAIL_FACTOR * min(slope, 0) * sizes[: kernel.classes]

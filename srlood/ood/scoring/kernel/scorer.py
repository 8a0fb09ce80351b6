"""The default scorer: kernel ridge regression on the encoder's views and on character n-grams.

score = -top known output + output of the unknown examples + log variance in that class + style
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from itertools import pairwise
from operator import iadd
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from srlood.nn.runtime import Int8Rows
from srlood.ood.model.features import Features
from srlood.ood.scoring.kernel import ridge
from srlood.ood.scoring.kernel.near_copies import text_keys
from srlood.ood.scoring.kernel.ngrams import Narrowed, Ngrams, fold, gram, look_up, weighted_ngrams
from srlood.ood.scoring.kernel.style import style_distance
from srlood.ood.scoring.neighbours import Rows, products
from srlood.ood.scoring.scorers import Examples, Judgement, Scorer

# Each view is (texts, width). The optional "unread" is (texts,), as in `Features`.
Views = Mapping[str, np.ndarray]

TEXTS_AT_ONCE = 512
SIMILARITIES_AT_ONCE = 2**19  # of new texts: they stay in the processor's cache
SPELT_AT_ONCE = 128  # texts whose n-grams are spread out into a dense matrix
INT8_TIE = 0.006  # outputs this close are worked out again in fp32: three times int8's usual error
CELLS_CACHED = 32

_empty = partial(np.zeros, 0, np.float32)


def views_of(features: Features) -> Views:
    names = ("untuned", "middle", "unread", *["tuned"] * features.is_tuned)
    return {name: getattr(features, name) for name in names}


class Points(NamedTuple):
    """Texts as the kernel sees them."""

    vectors: np.ndarray  # the views end to end, each centred and of unit length
    unread: np.ndarray
    ngrams: Ngrams

    def take(self, rows: np.ndarray) -> "Points":
        vectors = self.vectors[rows].astype(np.float32, copy=False)
        return Points(vectors, self.unread[rows], self.ngrams.take(rows))

    def among(self, rows: np.ndarray) -> "Points":
        """`take`, for distinct ascending rows of new texts, which often are all of them."""
        return self if len(rows) == len(self.unread) else self.take(rows)


class Cell(NamedTuple):
    points: Points
    labels: np.ndarray
    basis: np.ndarray  # true for the rows that a class's variance rests on
    classes: np.ndarray  # those that it has outputs for
    scales: np.ndarray  # of those classes' outputs, in the score
    weights: np.ndarray  # (rows, classes)


@dataclass(frozen=True, repr=False, eq=False)
class Kernel(Scorer, name="kernel"):
    cross_validates = True

    classes: int  # known ones; unknown examples have the label `classes`
    has_unknown: bool
    views: list[str]  # "untuned" first
    view_ends: list[int]  # in `vectors`
    view_weights: list[float]
    # The detector's number for each of those classes and, if it has one, for its catch-all.
    columns: Sequence[int] = ()
    detector_classes: int = 0

    # Chosen on classes and corpora held out of training data.
    bandwidth: float = 2.0
    ngram_weight: float = 0.2
    ngram_lengths: Sequence[int] = (1, 3, 4)
    ngram_characters: int = 400  # of a long text, the encoder's view is the better one
    ridge: float = 0.2
    variance_weight: float = 1.0
    variance_ridge: float = 0.2
    variance_floor: float = 0.01  # keeps rounding in near copies out of the score
    unknown_weight: float = 0.7
    most_illegible: float = 0.9
    # An order not to do something, in a folded text. The encoder hardly tells it from the order.
    negation: str = (
        r"(please |pls )?(dont|do not) "
        r"(?!(forget|know|have|understand|see|think|remember|like|recogni[sz]e|get|want|need"
        r"|i|you|we|they)\b)(?P<verb>\w+)"
    )

    # The table's distinct rows.
    centre: np.ndarray = field(default_factory=_empty)
    vectors: np.ndarray = field(default_factory=_empty)  # fp16
    unread: np.ndarray = field(default_factory=_empty)
    labels: np.ndarray = field(default_factory=_empty)
    vocabulary: np.ndarray = field(default_factory=_empty)
    idf: np.ndarray = field(default_factory=_empty)
    ngram_values: np.ndarray = field(default_factory=_empty)  # these three are a CSR matrix
    ngram_columns: np.ndarray = field(default_factory=_empty)
    ngram_starts: np.ndarray = field(default_factory=_empty)
    keys: np.ndarray = field(default_factory=_empty)  # ascending hashes of the texts
    key_labels: np.ndarray = field(default_factory=_empty)

    # The cells, end to end. `cell_starts` is (cells + 1, 3): into rows, classes and weights.
    cell_centres: np.ndarray = field(default_factory=_empty)
    cell_starts: np.ndarray = field(default_factory=_empty)
    cell_rows: np.ndarray = field(default_factory=_empty)
    cell_basis: np.ndarray = field(default_factory=_empty)
    cell_classes: np.ndarray = field(default_factory=_empty)
    cell_scales: np.ndarray = field(default_factory=_empty)
    cell_weights: np.ndarray = field(default_factory=_empty)

    topic_share: float = 1.0
    style_view: str = "untuned"
    style_weight: float = 0.0
    style_mean: np.ndarray = field(default_factory=_empty)
    style_whitening: np.ndarray = field(default_factory=_empty)

    openers: Sequence[str] = ()  # words that start the table's texts, as the verbs of orders do
    negating_classes: Sequence[int] = ()  # those that the table has such orders for
    class_offsets: np.ndarray = field(default_factory=_empty)  # even out large and small classes
    sharpness: float = 1.0  # the softmax's inverse temperature
    lowest_score: float = 0.0  # for the table's own known texts
    highest_score: float = 0.0  # for its unknown examples, and illegible or negated texts
    int8: bool = False  # an export's: new texts' vectors meet the table's in int8

    @classmethod
    def fit(cls, known: Examples) -> "Kernel":
        from srlood.ood.scoring.kernel.fitting import fit_kernel  # it imports this module

        nothing = known.take(slice(0))
        return fit_kernel(known, np.ones(len(known.labels), bool), nothing, nothing.features, [])[0]

    def score(self, texts: Features) -> np.ndarray:
        return self.judge(texts).scores

    def judge(self, texts: Features) -> Judgement:
        """Unknown examples get a probability only under a catch-all class's name."""
        own, scores = self.judge_views(views_of(texts), texts.tidied.tolist(), texts.texts.tolist())
        probabilities = np.zeros((len(scores), self.detector_classes))
        probabilities[:, self.columns] = own[:, : len(self.columns)]
        return Judgement(probabilities / probabilities.sum(1, keepdims=True), scores)

    def judge_views(
        self, views: Views, texts: Sequence[str], typed: Sequence[str] = ()
    ) -> tuple[np.ndarray, np.ndarray]:
        """Probabilities (texts, classes, and one more if `has_unknown`), and OOD scores."""
        probabilities = np.zeros((len(texts), self.classes + self.has_unknown))
        scores = np.zeros(len(texts))
        if not len(texts):
            return probabilities, scores
        folded = [fold(text) for text in texts]
        points = self.points(views, folded)
        for rows, cell, part in self._by_cell(points):
            outputs, scores[rows] = cell.score(part)
            weights = np.exp(self.sharpness * (outputs - outputs.max(1, keepdims=True)))
            probabilities[rows] = weights / weights.sum(1, keepdims=True)
        predicted = probabilities[:, : self.classes].argmax(1)
        scores -= self.class_offsets[predicted]
        if self.style_weight:
            style = style_distance(views[self.style_view], self.style_mean, self.style_whitening)
            scores += self.style_weight * (1 - points.unread) * style
        if points.unread.any():  # and spelt like nothing in the table: any label would be a guess
            unseen = 1 - points.ngrams.matrix.power(2).sum(axis=1)
            scores[points.unread * unseen > self.most_illegible] = self.highest_score
        for row in self.are_negated(folded).nonzero()[0]:
            if predicted[row] not in self.negating_classes:
                scores[row] = self.highest_score
        as_typed = [
            same if text == tidied else fold(text)
            for text, tidied, same in zip(typed or texts, texts, folded, strict=True)
        ]
        self._recall(text_keys(as_typed), probabilities, scores)
        return probabilities, scores

    def are_negated(self, folded: Sequence[str]) -> np.ndarray:
        matches = (re.match(self.negation, text) for text in folded)
        return np.array([match is not None and match["verb"] in self.openers for match in matches])

    def routes(self, points: Points) -> np.ndarray:
        """What chooses a text's cell: its meaning or, if it is unread, a sketch of its n-grams."""
        vectors, rows = points.vectors[:, : self.view_ends[0]], np.flatnonzero(points.unread > 0.5)
        if not len(rows):
            return vectors
        vectors, hashes, width = vectors.copy(), self.vocabulary.astype(np.int64), vectors.shape[1]
        signs = (hashes // width % 2 * 2 - 1).astype(np.float32)
        sketch = sparse.csr_array(
            (signs, hashes % width, np.arange(len(hashes) + 1)), (len(hashes), width)
        )
        vectors[rows] = (points.ngrams.take(rows).matrix @ sketch).toarray()
        return vectors

    def points(self, views: Views, folded: Sequence[str]) -> Points:
        settings = self.vocabulary, self.idf, self.ngram_lengths, self.ngram_characters
        unread = np.asarray(views.get("unread", np.zeros(len(folded))), np.float32)
        return Points(self.centred(views), unread, weighted_ngrams(folded, *settings))

    def centred(self, views: Views) -> np.ndarray:
        """Centring makes cosines mean the same for every encoder, however narrow its cone."""
        vectors = np.concatenate([views[name] for name in self.views], 1, dtype=np.float32)
        vectors -= self.centre
        for view in self.split(vectors):
            view /= np.maximum(np.sqrt((view * view).sum(1, keepdims=True)), 1e-4)
        return vectors

    def split(self, vectors: np.ndarray) -> list[np.ndarray]:
        return [vectors[:, start:end] for start, end in pairwise([0, *self.view_ends])]

    def shares(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        """The roots of how much each text's n-grams count, and its vectors.

        What the encoder couldn't read is judged by its characters alone.
        """
        share = self.ngram_weight + (1 - self.ngram_weight) * points.unread
        return np.sqrt(share), np.sqrt(np.maximum(1 - share, 0))

    def rbf(self, vectors: np.ndarray, others: Sequence[Rows]) -> np.ndarray:
        """The weighted sum of an RBF kernel on each view. `others` are split into views."""
        terms = []
        views = zip(self.split(self.bandwidth * vectors), others, self.view_weights, strict=True)
        for view, rows, weight in views:
            terms.append(term := products(view, rows))
            np.exp(term, out=term)
            term *= weight * math.exp(-self.bandwidth)
        return reduce(iadd, terms)

    def similarities(self, first: Points, second: Points) -> np.ndarray:
        """A weighted sum of `rbf` and the cosine of n-grams; 1 at most."""
        ngrams = first.ngrams.matrix
        result = gram(ngrams) if first is second else (ngrams @ second.ngrams.matrix.T).toarray()
        spelt, meant = zip(self.shares(first), self.shares(second), strict=True)
        for start in range(0, len(result), TEXTS_AT_ONCE):
            rows = slice(start, start + TEXTS_AT_ONCE)
            # Of a symmetric matrix, work out one triangle.
            columns = slice(rows.stop if first is second else None)
            block = result[rows, columns]
            block *= spelt[0][rows, None] * spelt[1][columns]
            term = self.rbf(first.vectors[rows], self.split(second.vectors[columns]))
            term *= meant[0][rows, None]
            term *= meant[1][columns]
            block += term
            if first is second:
                result[:start, rows] = block[:, :start].T
        if first is second:
            np.fill_diagonal(result, 1)
        return result

    def combine(self, top: np.ndarray, unknown: np.ndarray, variances: np.ndarray) -> np.ndarray:
        novelty = np.log(variances + self.variance_floor)
        return self.variance_weight * novelty + self.unknown_weight * unknown - top

    def _recall(self, keys: np.ndarray, probabilities: np.ndarray, scores: np.ndarray) -> None:
        """A text of the table gets the table's verdict, whatever its neighbours say."""
        places, is_known = look_up(self.keys, keys)
        if not len(rows := is_known.nonzero()[0]):
            return
        labels = self.key_labels[places[rows]]
        probabilities[rows] *= 0.49
        probabilities[rows, labels] += 0.51
        scores[rows] = np.where(labels == self.classes, self.highest_score, self.lowest_score)

    def _by_cell(self, points: Points) -> Iterator[tuple[Any, "CellScorer", Points]]:
        if len(self.cell_centres) == 1:
            yield slice(None), self._cell(0), points
            return
        homes = (self.routes(points) @ self.cell_centres.T).argmax(1)
        for number in sorted(set(homes.tolist())):
            rows = np.flatnonzero(homes == number)
            yield rows, self._cell(number), points.among(rows)

    def _cell(self, number: int) -> "CellScorer":
        if (cell := self._cells.get(number)) is None:
            members, classes, weights = map(slice, *self.cell_starts[number : number + 2])
            rows = self.cell_rows[members]
            learnt = Cell(
                self.table.take(rows),
                self.labels[rows],
                self.cell_basis[members],
                self.cell_classes[classes],
                self.cell_scales[classes],
                self.cell_weights[weights].reshape(len(rows), -1).astype(np.float32),
            )
            cell = CellScorer(self, learnt)
            if len(self._cells) >= CELLS_CACHED:
                self._cells.popitem()  # the newest: chunks go round the cells, and the rest stay
            self._cells[number] = cell
        return cell

    @cached_property
    def table(self) -> Points:
        entries = self.ngram_values, self.ngram_columns, self.ngram_starts
        return Points(self.vectors, self.unread, Ngrams(*entries, len(self.vocabulary)))

    @cached_property
    def _cells(self) -> dict[int, "CellScorer"]:
        return {}


class _Basis(NamedTuple):
    """The rows that a class's variance rests on."""

    views: list[np.ndarray]
    ngrams: Narrowed
    spelt: np.ndarray
    meant: np.ndarray
    inverse: np.ndarray


class CellScorer:
    """A cell, laid out for new texts. It never forms their n-grams' cosines with all its rows."""

    def __init__(self, kernel: Kernel, cell: Cell) -> None:
        self.kernel, self.cell = kernel, cell
        self.views = kernel.split(cell.points.vectors)
        self.int8_views = list(map(Int8Rows, self.views)) if kernel.int8 else None
        spelt, meant = kernel.shares(cell.points)
        self.view_weights = meant[:, None] * cell.weights
        # The n-grams' part of the kernel is linear, so each n-gram has a weight for each class.
        self.columns, ngrams = Narrowed.of(cell.points.ngrams)
        self.ngram_weights = ngrams.T @ (spelt[:, None] * cell.weights)
        self.scales = np.ones(kernel.classes + kernel.has_unknown)
        self.scales[cell.classes] = cell.scales
        self._bases: dict[int, _Basis] = {}  # by class, made on first use

    def score(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        """The outputs of all classes, and the scores before style and class offsets."""
        kernel, count = self.kernel, len(points.vectors)
        spelt, meant = (share[:, None] for share in kernel.shares(points))
        places, is_used = look_up(self.columns, points.ngrams.columns)
        values, spans = points.ngrams.values * is_used, pairwise(points.ngrams.starts.tolist())
        by_ngrams = spelt * [values[a:b] @ self.ngram_weights[places[a:b]] for a, b in spans]
        own = by_ngrams + meant * self._by_views(points.vectors, self.int8_views or self.views)
        if self.int8_views:
            tied = ((own > own.max(1, keepdims=True) - INT8_TIE).sum(1) > 1).nonzero()[0]
            if len(tied):
                by_views = self._by_views(points.vectors[tied], self.views)
                own[tied] = by_ngrams[tied] + meant[tied] * by_views
        outputs = np.zeros((count, len(self.scales)))
        outputs[:, self.cell.classes] = own
        known = outputs[:, : kernel.classes]
        predicted = known.argmax(1)
        return outputs, kernel.combine(
            known.max(1) * self.scales[predicted],
            outputs[:, kernel.classes :].sum(1),
            self._variances(points, predicted, spelt, meant),
        )

    def _by_views(self, vectors: np.ndarray, views: Sequence[Rows]) -> np.ndarray:
        size = max(1, SIMILARITIES_AT_ONCE // len(self.view_weights))
        parts = (vectors[start : start + size] for start in range(0, len(vectors), size))
        return np.concatenate([self.kernel.rbf(part, views) @ self.view_weights for part in parts])

    def _variances(
        self, points: Points, predicted: np.ndarray, spelt: np.ndarray, meant: np.ndarray
    ) -> np.ndarray:
        variances = np.empty(len(predicted))
        for label in set(predicted.tolist()):
            basis, chosen = self._basis(label), (predicted == label).nonzero()[0]
            for start in range(0, len(chosen), SPELT_AT_ONCE):
                rows = chosen[start : start + SPELT_AT_ONCE]
                texts = points.among(rows)
                similarities = basis.ngrams.products(texts.ngrams) * (spelt[rows] * basis.spelt)
                rbf = self.kernel.rbf(texts.vectors, basis.views)
                similarities += rbf * (meant[rows] * basis.meant)
                variances[rows] = ridge.variance(similarities, basis.inverse)
        return variances

    def _basis(self, label: int) -> _Basis:
        if label not in self._bases:
            kernel, cell = self.kernel, self.cell
            own = cell.points.take(np.flatnonzero(cell.basis & (cell.labels == label)))
            inverse = ridge.precision(kernel.similarities(own, own), kernel.variance_ridge)
            self._bases[label] = _Basis(
                kernel.split(own.vectors), Narrowed.of(own.ngrams), *kernel.shares(own), inverse
            )
        return self._bases[label]

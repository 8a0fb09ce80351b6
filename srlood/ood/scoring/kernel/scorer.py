"""The default scorer: kernel ridge regression on the encoder's views and on character n-grams.

score = -top known output + output of the unknown examples + log variance in that class + style
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from srlood.ood.model.features import Features
from srlood.ood.scoring.kernel import ridge
from srlood.ood.scoring.kernel.near_copies import text_keys
from srlood.ood.scoring.kernel.ngrams import fold, gram, tfidf
from srlood.ood.scoring.kernel.style import style_distance
from srlood.ood.scoring.scorers import Examples, Judgement, Scorer

# Each view is (texts, width). The optional "unread" is (texts,), as in `Features`.
Views = Mapping[str, np.ndarray]

TEXTS_AT_ONCE = 512
CELLS_CACHED = 32

_empty = partial(np.zeros, 0, np.float32)


def views_of(features: Features) -> Views:
    names = ("untuned", "middle", "unread", *["tuned"] * features.is_tuned)
    return {name: getattr(features, name) for name in names}


class Points(NamedTuple):
    """Texts as the kernel sees them."""

    vectors: np.ndarray  # the views end to end, each centred and of unit length
    unread: np.ndarray
    ngrams: sparse.csr_array

    def take(self, rows: np.ndarray) -> "Points":
        return Points(self.vectors[rows].astype(np.float32), self.unread[rows], self.ngrams[rows])


class Cell(NamedTuple):
    points: Points
    labels: np.ndarray
    basis: np.ndarray  # true for the rows that a class's variance rests on
    classes: np.ndarray  # those that it has outputs for
    scales: np.ndarray  # of those classes' outputs, in the score
    weights: np.ndarray  # (rows, classes)
    inverses: dict[int, np.ndarray]  # by class, made on first use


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
        for rows, cell in self._by_cell(points):
            outputs, scores[rows] = self.score_in(cell, points.take(rows))
            weights = np.exp(self.sharpness * (outputs - outputs.max(1, keepdims=True)))
            probabilities[rows] = weights / weights.sum(1, keepdims=True)
        predicted = probabilities[:, : self.classes].argmax(1)
        scores -= self.class_offsets[predicted]
        if self.style_weight:
            style = style_distance(views[self.style_view], self.style_mean, self.style_whitening)
            scores += self.style_weight * (1 - points.unread) * style
        # Unread, and spelt like nothing in the table: any label would be a guess.
        unseen = 1 - points.ngrams.power(2).sum(axis=1)
        scores[points.unread * unseen > self.most_illegible] = self.highest_score
        is_foreign = ~np.isin(predicted, self.negating_classes)
        scores[self.are_negated(folded) & is_foreign] = self.highest_score
        self._recall(text_keys(list(map(fold, typed)) or folded), probabilities, scores)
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
        vectors[rows] = (points.ngrams[rows] @ sketch).toarray()
        return vectors

    def points(self, views: Views, folded: Sequence[str]) -> Points:
        ngrams = tfidf(folded, self.vocabulary, self.idf, self.ngram_lengths, self.ngram_characters)
        unread = np.asarray(views.get("unread", np.zeros(len(folded))), np.float32)
        return Points(self.centred(views), unread, ngrams)

    def centred(self, views: Views) -> np.ndarray:
        """Centring makes cosines mean the same for every encoder, however narrow its cone."""
        vectors = np.hstack([views[name] for name in self.views], dtype=np.float32) - self.centre
        for view in np.split(vectors, self.view_ends[:-1], axis=1):
            view /= np.maximum(np.linalg.norm(view, axis=1, keepdims=True), 1e-4)
        return vectors

    def similarities(self, first: Points, second: Points) -> np.ndarray:
        """A weighted sum of an RBF kernel on each view and the cosine of n-grams; 1 at most."""
        result = (
            gram(first.ngrams) if first is second else (first.ngrams @ second.ngrams.T).toarray()
        )
        # What the encoder couldn't read is judged by its characters alone.
        shares = [self.ngram_weight + (1 - self.ngram_weight) * p.unread for p in (first, second)]
        spelt, meant = [np.sqrt(s) for s in shares], [np.sqrt((1 - s).clip(0)) for s in shares]
        starts = [0, *self.view_ends[:-1]]
        for start in range(0, len(result), TEXTS_AT_ONCE):
            rows = slice(start, start + TEXTS_AT_ONCE)
            # Of a symmetric matrix, work out one triangle.
            columns = slice(rows.stop if first is second else None)
            block = result[rows, columns]
            block *= spelt[0][rows, None] * spelt[1][columns]
            for a, b, weight in zip(starts, self.view_ends, self.view_weights, strict=True):
                term = (self.bandwidth * first.vectors[rows, a:b]) @ second.vectors[columns, a:b].T
                np.exp(term, out=term)
                term *= meant[0][rows, None] * np.float32(weight * np.exp(-self.bandwidth))
                term *= meant[1][columns]
                block += term
            if first is second:
                result[:start, rows] = block[:, :start].T
        if first is second:
            np.fill_diagonal(result, 1)
        return result

    def score_in(self, cell: Cell, points: Points) -> tuple[np.ndarray, np.ndarray]:
        """The outputs of all classes, and the scores before style and class offsets."""
        similarities = self.similarities(points, cell.points)
        outputs = np.zeros((len(similarities), self.classes + self.has_unknown))
        outputs[:, cell.classes] = similarities @ cell.weights
        predicted = outputs[:, : self.classes].argmax(1)
        variances = np.empty(len(outputs))
        for label in np.unique(predicted).tolist():
            rows, basis = predicted == label, np.flatnonzero(cell.basis & (cell.labels == label))
            if label not in cell.inverses:
                own = cell.points.take(basis)
                kernel = self.similarities(own, own)
                cell.inverses[label] = ridge.precision(kernel, self.variance_ridge)
            variances[rows] = ridge.variance(
                similarities[np.ix_(rows, basis)], cell.inverses[label]
            )
        scales = np.ones(outputs.shape[1])
        scales[cell.classes] = cell.scales
        top = outputs[:, : self.classes].max(1) * scales[predicted]
        return outputs, self.combine(top, outputs[:, self.classes :].sum(1), variances)

    def combine(self, top: np.ndarray, unknown: np.ndarray, variances: np.ndarray) -> np.ndarray:
        novelty = np.log(variances + self.variance_floor)
        return self.variance_weight * novelty + self.unknown_weight * unknown - top

    def _recall(self, keys: np.ndarray, probabilities: np.ndarray, scores: np.ndarray) -> None:
        """A text of the table gets the table's verdict, whatever its neighbours say."""
        places = np.minimum(self.keys.searchsorted(keys), len(self.keys) - 1)
        rows = np.flatnonzero(self.keys[places] == keys)
        labels = self.key_labels[places[rows]]
        probabilities[rows] *= 0.49
        probabilities[rows, labels] += 0.51
        scores[rows] = np.where(labels == self.classes, self.highest_score, self.lowest_score)

    def _by_cell(self, points: Points) -> Iterator[tuple[np.ndarray, Cell]]:
        homes = (self.routes(points) @ self.cell_centres.T).argmax(1)
        for number in np.unique(homes).tolist():
            rows, cell = np.flatnonzero(homes == number), self._cell(number)
            for part in np.array_split(rows, -(-len(rows) // TEXTS_AT_ONCE)):
                yield part, cell

    def _cell(self, number: int) -> Cell:
        if (cell := self._cells.get(number)) is None:
            members, classes, weights = map(slice, *self.cell_starts[number : number + 2])
            rows = self.cell_rows[members]
            points = self.table.take(rows)
            cell = Cell(
                points._replace(ngrams=points.ngrams.tocsc()),  # its transpose is then free
                self.labels[rows],
                self.cell_basis[members],
                self.cell_classes[classes],
                self.cell_scales[classes],
                self.cell_weights[weights].reshape(len(rows), -1).astype(np.float32),
                {},
            )
            if len(self._cells) >= CELLS_CACHED:
                self._cells.popitem()  # the newest: chunks go round the cells, and the rest stay
            self._cells[number] = cell
        return cell

    @cached_property
    def table(self) -> Points:
        entries = self.ngram_values, self.ngram_columns, self.ngram_starts
        ngrams = sparse.csr_array(entries, shape=(len(self.labels), len(self.vocabulary)))
        return Points(self.vectors, self.unread, ngrams)

    @cached_property
    def _cells(self) -> dict[int, Cell]:
        return {}

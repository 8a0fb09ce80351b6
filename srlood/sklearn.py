"""A detector as a scikit-learn classifier of texts."""

from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from srlood.errors import InputError
from srlood.ood.detector import Detector
from srlood.ood.model.settings import DEFAULT_ENCODER
from srlood.ood.scoring.calibration import USUAL_RATE
from srlood.text import Label, as_labels


class OpenSetClassifier(ClassifierMixin, BaseEstimator):
    """Labels texts, and gives `unknown_label` to those of no known class.

    Parameters
    ----------
    reject_rate, tune, encoder
        As for `Detector`.
    unknown_label
        What `predict` gives for a rejected text. Rows of `y` with this label are examples of no
        class. "auto" is "unknown" among strings and -1 among numbers, but 0 between the two
        classes -1 and 1. None rejects nothing.
    settings
        Any other keywords of `Detector`, as a dict.
    random_state
        The detector's seed.

    Attributes
    ----------
    classes_
        The known classes, sorted. The unknown label isn't one of them.
    unknown_label_
        `unknown_label`, with "auto" resolved.
    offset_
        Texts whose `score_samples` is under this are rejected.
    detector_
        The fitted `Detector`, to save, export or ask for explanations.
    """

    def __init__(
        self,
        *,
        reject_rate: float = USUAL_RATE,
        tune: bool | None = None,
        encoder: str = DEFAULT_ENCODER,
        unknown_label: Label | None = "auto",
        settings: dict[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.reject_rate = reject_rate
        self.tune = tune
        self.encoder = encoder
        self.unknown_label = unknown_label
        self.settings = settings
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, traffic: ArrayLike | None = None) -> Self:
        """`X` is a list of texts or one column of them, and so is `traffic`, an unlabelled log."""
        texts, labels = _texts(X), _labels(y)
        check_consistent_length(texts, labels)
        if not any(isinstance(text, str) for text in texts):
            raise InputError("X holds no text: give the texts themselves, not their features")
        check_classification_targets(labels)
        unknown_label = self._unknown_label_among(labels)
        known = labels != unknown_label
        if len(classes := np.unique(labels[known])) == 1:
            raise InputError(f"y has only one class, {classes[0]}, and needs two or more")
        # A class that is merely named "other" stays a class: `y` may hold only one unknown label.
        detector = self._new_detector().fit(
            texts[known],
            labels[known],
            ood=texts[~known],
            catch_all=False,
            traffic=None if traffic is None else _texts(traffic, "traffic"),
        )
        self.classes_ = classes[pd.Index(as_labels(classes)).isin(detector.classes)]
        self.detector_, self.unknown_label_ = detector, unknown_label
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The likeliest class of each text, or the unknown label where it is rejected."""
        verdicts = self._verdicts(X)
        places = pd.Index(as_labels(self.classes_)).get_indexer(verdicts["label"])
        if self.unknown_label_ is None:
            return self.classes_[places]
        # Appending widens the type where it must, as for short strings and unsigned numbers.
        answers = np.append(self.classes_, self.unknown_label_)
        return answers[np.where(verdicts["is_ood"], len(self.classes_), places)]

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """The probability of each of `classes_`, given that the text is of one of them."""
        check_is_fitted(self)
        found = self.detector_.predict_proba(_texts(X))
        return found.reindex(columns=as_labels(self.classes_)).to_numpy(copy=True)

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """Higher for texts that look known: the detector's score, negated."""
        return -self._verdicts(X)["score"].to_numpy()

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Accuracy, where a text whose label isn't in `classes_` is right if it is rejected."""
        predicted, labels = self.predict(X), _labels(y)
        if _are_numbers(labels) != _are_numbers(self.classes_):
            raise InputError(f"y has labels such as {labels[:1]}, unlike {self.classes_[:3]}")
        places = pd.Index(self.classes_.tolist(), dtype=object).get_indexer
        wanted, given = places(labels.astype(object)), places(predicted.astype(object))
        return float(accuracy_score(wanted, given, sample_weight=sample_weight))

    @property
    def offset_(self) -> float:
        return -self.detector_.calibration.threshold

    def _verdicts(self, X: ArrayLike) -> pd.DataFrame:
        check_is_fitted(self)
        return self.detector_.predict(_texts(X))

    def _new_detector(self) -> Detector:
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31)
        own = {"reject_rate": self.reject_rate, "encoder": self.encoder, "seed": seed}
        if twice := sorted({*own, "tune"} & set(self.settings or {})):
            name = twice[0].replace("seed", "random_state")
            raise InputError(f"settings holds {twice[0]}: give the parameter {name} instead")
        if self.tune is not None:  # or else the settings may turn it on
            own["tune"] = self.tune
        return Detector(**own, **self.settings or {})

    def _unknown_label_among(self, labels: np.ndarray) -> Label | None:
        label, are_numbers = self.unknown_label, _are_numbers(labels)
        if label == "auto":
            if set(labels.tolist()) == {-1, 1}:  # the usual names of two classes
                return 0
            if are_numbers and -1 in labels:
                raise InputError(
                    "y has the label -1, which rejected texts get. If it means unknown, give "
                    "unknown_label=-1. If it is a class, give another unknown_label, or None"
                )
            return -1 if are_numbers else "unknown"
        if label is not None and (pd.isna(label) or _are_numbers([label]) != are_numbers):
            kind = "a number" if are_numbers else "a string"
            raise InputError(f"unknown_label must be {kind}, like the labels of y, not {label!r}")
        return label

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.string = inputs.one_d_array = inputs.allow_nan = True
        inputs.two_d_array = False  # which would mean a table of numbers
        return tags


def _texts(X: Any, name: str = "X") -> np.ndarray:
    if issparse(X):
        raise InputError(f"{name} is a sparse matrix: give the texts, not their features")
    cells = np.asarray(X, dtype=object)
    if cells.ndim == 0 or cells.shape[1:] not in ((), (1,)):
        found = f"of shape {cells.shape}" if cells.ndim else f"one {type(X).__name__}"
        raise InputError(f"{name} must be a list of texts or one column of them, not {found}")
    return cells.ravel()


def _labels(y: Any) -> np.ndarray:
    labels: np.ndarray = column_or_1d(y, warn=True)
    # From `y` itself, since NumPy writes a gap in a list of strings as "nan".
    if None in (names := as_labels(np.asarray(y, dtype=object).ravel())):
        raise InputError(f"y: row {names.index(None) + 1} is blank or NaN, and each needs a label")
    if len(set(names)) < len(set(labels.tolist())):
        raise InputError("y has labels that differ only in the spaces around them")
    return labels


def _are_numbers(labels: Iterable[Any]) -> bool:
    return all(isinstance(label, Real | np.bool_) for label in labels)

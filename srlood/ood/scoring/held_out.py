"""Fitting a scorer, and judging known texts as a scorer that hadn't seen them would."""

import logging
from typing import NamedTuple

import numpy as np
import pandas as pd

from srlood.errors import InputError
from srlood.ood.model.features import Features
from srlood.ood.scoring.kernel.fitting import fit_kernel, sharpened
from srlood.ood.scoring.kernel.leave_one_out import LeaveOneOut, worth_tuning
from srlood.ood.scoring.kernel.near_copies import new_wordings
from srlood.ood.scoring.kernel.scorer import Kernel
from srlood.ood.scoring.scorers import Examples, Scorer
from srlood.ood.scoring.traffic import UNLABELLED, Judged, Traffic
from srlood.splits import distinct

log = logging.getLogger(__name__)

FEW_WORDINGS = 100  # a rate set by fewer is rough


class ScoringData(NamedTuple):
    training: Examples
    validation: Examples  # which fine-tuning hasn't seen. Without fine-tuning it may be empty
    names: Examples  # the classes' readable names, as texts
    unknown: Features  # examples of no class
    catch_all: list[int]  # classes that stand for "none of these", largest first
    validation_is_given: bool  # or else it is part of the table, and the kernel learns it too
    traffic: Traffic | None = None

    @classmethod
    def of(
        cls, table: Examples, names: Examples | None = None, traffic: Traffic | None = None
    ) -> "ScoringData":
        """For a table of known texts alone."""
        nothing = table.take(slice(0))
        return cls(table, nothing, names or nothing, nothing.features, [], False, traffic)

    def split_calibration(self, deciding: type[Scorer]) -> tuple[Examples, Examples]:
        """The validation texts that scorers may be fitted on, and those that calibrate."""
        fitting = distinct(as_table(self.validation))
        calibrating = new_wordings(
            self.validation.features.tidied.tolist(), self.training.features.tidied.tolist()
        )
        if deciding.fits_on_validation:  # it would match each text to itself
            shuffled = np.random.default_rng(0).permutation(calibrating)
            fitting, calibrating = np.array_split(shuffled, 2)
        known = ~np.isin(self.validation.labels[calibrating], self.catch_all)
        return _by_class(self.validation.take(fitting)), self.validation.take(calibrating[known])


class CrossValidation(NamedTuple):
    """What a kernel has learnt, and how it judges each row without that row's near copies."""

    examples: Examples  # the table's rows, then the labelled traffic's
    table_rows: int
    results: LeaveOneOut  # in which a catch-all class can be the predicted one
    is_worth_tuning: bool

    @property
    def judged(self) -> Judged:
        return Judged(self.examples.features.untuned, self.results.predicted, self.results.scores)


class HeldOut(NamedTuple):
    """Known texts, each as a model that hadn't seen it judged it."""

    labels: np.ndarray
    judged: Judged
    groups: np.ndarray  # as in `cross_validation`, or -1 where the scorer hasn't learnt the text
    counted: np.ndarray  # true for those to calibrate on: near copies count once
    texts: tuple[str, ...] = ()  # unless the scorer has learnt them
    is_cross_validated: bool = False
    cross_validation: CrossValidation | None = None

    @property
    def accuracy(self) -> float:
        return 100 * float(np.mean(self.labels == self.judged.predicted))


def fit_scorer(
    kind: type[Scorer], data: ScoringData, deciding: type[Scorer]
) -> tuple[Scorer, HeldOut]:
    if kind is Kernel:
        return _fit_kernel(data, deciding)
    fitting, calibrating = data.split_calibration(deciding)
    _check_some(calibrating)
    scorer = kind.fit(fitting if kind.fits_on_validation else without_copies(data.training))
    return scorer, _judge(scorer, calibrating)


def _fit_kernel(data: ScoringData, deciding: type[Scorer]) -> tuple[Kernel, HeldOut]:
    if not data.validation_is_given:
        return _cross_validate(data)
    kernel, own = _cross_validate(data._replace(validation=data.validation.take(slice(0))))
    calibrating = data.split_calibration(deciding)[1]
    is_few = len(calibrating.labels) < min(FEW_WORDINGS, len(data.validation.labels) / 2)
    if own.is_cross_validated and is_few:
        log.warning("the validation texts repeat the table's, which sets the threshold instead")
        return kernel, own
    _check_some(calibrating)
    kernel = sharpened(kernel, calibrating)
    return kernel, _judge(kernel, calibrating)._replace(cross_validation=own.cross_validation)


def _check_some(calibrating: Examples) -> None:
    if not len(calibrating.labels):
        raise InputError("no newly worded known text is left to set the threshold by: add some")


def _judge(scorer: Scorer, unseen: Examples) -> HeldOut:
    features, labels = unseen
    probabilities, scores = scorer.judge(features)
    judged = Judged(features.untuned, probabilities.argmax(1), scores)
    groups, counted = np.full(len(labels), -1), np.ones(len(labels), bool)
    return HeldOut(labels, judged, groups, counted, tuple(features.texts))


def _cross_validate(data: ScoringData) -> tuple[Kernel, HeldOut]:
    """Leave-one-out results are too kind to texts that the encoder was tuned on."""
    parts = [data.training, data.validation]
    table_rows = sum(len(part.labels) for part in parts)
    if traffic := data.traffic:
        parts.append(Examples(traffic.features, traffic.labels).take(traffic.labels != UNLABELLED))
    learnt = Examples.joined(*parts)
    unseen = np.ones(len(learnt.labels), bool)
    if learnt.features.is_tuned and len(data.validation.labels):
        unseen[: len(data.training.labels)] = False
    kernel, results = fit_kernel(
        learnt, unseen, data.names, data.unknown, data.catch_all, len(unseen) - table_rows
    )
    if results.lone[results.counted].all():
        log.warning(
            "each class's texts are worded alike, so the reject rate is a guess and the accuracy "
            "is too kind: add differently worded texts"
        )
    is_worth_tuning = worth_tuning(results, learnt.labels, kernel.topic_share)
    if len(kernel.columns) > kernel.classes:
        predicted = np.where(results.unknown_wins, data.catch_all[0], results.predicted)
        results = results._replace(predicted=predicted)
    validated = CrossValidation(learnt, table_rows, results, is_worth_tuning)
    rows = np.flatnonzero((unseen & ~np.isin(learnt.labels, data.catch_all))[:table_rows])
    # Where a text of the traffic leads a group, one of the table takes its place.
    counted, groups = results.counted[rows], results.groups[rows]
    led = np.isin(groups, results.groups[table_rows:][results.counted[table_rows:]])
    counted[np.flatnonzero(led)[np.unique(groups[led], return_index=True)[1]]] = True
    return kernel, HeldOut(
        learnt.labels[rows],
        validated.judged.take(rows),
        groups,
        counted,
        is_cross_validated=not learnt.features.is_tuned,
        cross_validation=validated,
    )


def without_copies(examples: Examples) -> Examples:
    """Class by class. A repeated text would be all of its own neighbours."""
    return _by_class(examples, distinct(as_table(examples), per_class=True))


def _by_class(examples: Examples, rows: np.ndarray | None = None) -> Examples:
    rows = np.arange(len(examples.labels)) if rows is None else rows
    return examples.take(rows[examples.labels[rows].argsort(stable=True)])


def as_table(examples: Examples) -> pd.DataFrame:
    return pd.DataFrame({"text": examples.features.texts, "label": examples.labels})

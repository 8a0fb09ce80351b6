"""From a table of labelled texts to a detector's classifier and decider, tuned or not."""

import logging
import math
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import model_validator

from srlood.errors import InputError, extra_needed
from srlood.ood.fit_data import ENOUGH_PER_CLASS, FitData
from srlood.ood.model.class_names import class_names
from srlood.ood.model.classifier import Classifier
from srlood.ood.model.inputs import classifier_tokenizer, with_roles
from srlood.ood.model.instant import instant_classifier
from srlood.ood.model.settings import TUNING_SETTINGS, ModelSettings
from srlood.ood.scoring.calibration import reachable_rate
from srlood.ood.scoring.decider import Decider, HeldOut, ScoringData, ScoringSettings
from srlood.ood.scoring.kernel.near_copies import table_groups
from srlood.ood.scoring.scorers import Examples
from srlood.roles.annotate import Parser
from srlood.splits import (
    TrainingData,
    class_numbers,
    distinct,
    hold_out,
    split_validation,
    validation_size,
)
from srlood.text import Label

log = logging.getLogger(__name__)

MOST_UNREAD = 0.2


class DetectorSettings(ModelSettings, ScoringSettings):
    """Everything that `Detector(...)` takes."""

    tune: bool | None = None  # None: where the instant model's own figures say that it will pay

    @model_validator(mode="before")
    @classmethod
    def _training_options_imply_tuning(cls, values: Any) -> Any:
        if isinstance(values, dict) and "tune" not in values and TUNING_SETTINGS & set(values):
            return values | {"tune": values.get("method") != "instant"}
        return values

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.tune and self.method == "instant":
            raise ValueError(
                "the method instant tunes nothing: choose another, or don't ask to tune"
            )
        if (self.tune is False or self.method == "instant") and self.tuning_choices:
            raise ValueError(f"{self.tuning_choices[0]} needs tuning, which is turned off")
        return self

    @property
    def tuning_choices(self) -> list[str]:
        """The settings whose values only a tuned model can follow."""
        fields = type(self).model_fields
        values = {name: getattr(self, name) for name in sorted({*TUNING_SETTINGS, "scorer"})}
        return [f"{n}={v}" for n, v in values.items() if v not in (fields[n].default, "instant")]

    def for_model(self) -> ModelSettings:
        return ModelSettings(**self.model_dump(include=set(ModelSettings.model_fields)))


class Fitted(NamedTuple):
    classifier: Classifier
    decider: Decider
    held_out: HeldOut


def fit_detector(data: FitData, settings: DetectorSettings, parse: Parser) -> Fitted:
    if settings.tune or settings.tuning_choices:
        return _fit_tuned(data, settings, parse)
    instant = fit_instant(data, settings)
    if settings.tune is False or settings.method == "instant":
        log.info("fitted without fine-tuning")
    elif not instant.held_out.is_worth_tuning:
        log.info(
            "fitted without fine-tuning, which is unlikely to pay here (--tune does it anyway)"
        )
    elif find_spec("torch") and find_spec("transformers"):
        log.info(
            "fine-tuning, which is likely to raise the accuracy from %.1f%% (--no-tune skips it)",
            instant.held_out.accuracy,
        )
        try:
            return _fit_tuned(data, settings, parse)
        except InputError as error:
            log.warning("kept the instant model, since fine-tuning failed: %s", error)
    else:
        log.warning(
            "fitted without fine-tuning, which would likely raise the accuracy by some points, "
            "since these classes aren't topics. It needs the extra: pip install '.[train]'"
        )
    return instant


def fit_instant(data: FitData, settings: DetectorSettings) -> Fitted:
    split = TrainingData(data.table, data.table[:0])
    if data.validation is not None:
        split = split_validation(data.table, data.validation, settings.seed)
    calibrating = split.training if data.validation is None else split.validation
    reachable_rate(settings.reject_rate, len(distinct(calibrating)))  # fail before the work
    classifier = instant_classifier(data.table, settings.for_model())
    return _fit_decider(classifier, split, data, settings)


def _fit_tuned(data: FitData, settings: DetectorSettings, parse: Parser) -> Fitted:
    if len(data.unknown) and not settings.kind.cross_validates:
        raise InputError(f"the scorer {settings.scorer} can't learn from unknown examples")
    if data.validation is None:
        split = _hold_out_near_copies(data.table, settings)
    else:
        split = split_validation(data.table, data.validation, settings.seed)
    calibrating = len(distinct(split.validation)) // (1 + settings.kind.fits_on_validation)
    reachable_rate(settings.reject_rate, calibrating)  # fail now, not after training
    with extra_needed("train"):
        from srlood.ood.model.train import train_classifier

    log.info("fine-tuning on %d texts, with %d held out", *map(len, split))
    if settings.uses_roles:
        tokenizer = classifier_tokenizer(settings)
        split = TrainingData(*(with_roles(table, tokenizer, parse) for table in split))
    return _fit_decider(train_classifier(split, settings.for_model()), split, data, settings)


def _hold_out_near_copies(table: pd.DataFrame, settings: DetectorSettings) -> TrainingData:
    """A template is held out with all its fillings, or the encoder would have seen them."""
    groups = table_groups(table["text"].tolist(), pd.factorize(table["label"])[0])
    count = validation_size(len(np.unique(groups)), settings.validation_needed)
    return TrainingData(*hold_out(table, count, settings.seed, groups))


def _fit_decider(
    classifier: Classifier, split: TrainingData, data: FitData, settings: ScoringSettings
) -> Fitted:
    classes = classifier.classes
    training, validation, names = (
        Examples(classifier.features_of(table), class_numbers(table["label"], classes))
        for table in (*split, class_names(classes))
    )
    if (unread := training.features.unread.mean()) > MOST_UNREAD:
        log.warning(
            "the encoder can't read %d%% of the text, which is told apart by its characters "
            "alone: a multilingual encoder would know its meaning too",
            100 * unread,
        )
    unknown, catch_all = (
        classifier.features_of(data.unknown),
        list(map(classes.index, data.catch_all)),
    )
    is_given = data.validation is not None
    scoring_data = ScoringData(training, validation, names, unknown, catch_all, is_given)
    return Fitted(classifier, *Decider.fit(scoring_data, settings))


WEAKEST_SHOWN = 5


@dataclass(frozen=True, repr=False)
class FitSummary:
    """In percent, from texts that were each judged by a model that hadn't seen them."""

    texts: int
    accuracy: float
    reject_rate: float
    interval: tuple[float, float]  # 95%, of the share of new known texts that are rejected
    weakest: dict[Label, float]  # classes, with their accuracy
    is_cross_validated: bool

    @classmethod
    def of(cls, fitted: Fitted) -> Self:
        from scipy.special import betaincinv

        held_out, calibration = fitted.held_out, fitted.decider.calibration
        right = pd.Series(held_out.labels == held_out.predicted).groupby(held_out.labels)
        by_class = right.mean()[right.size() >= min(ENOUGH_PER_CLASS, right.size().max())]
        weakest = by_class[by_class < 1].nsmallest(WEAKEST_SHOWN)
        # The share of new scores above the k-th highest of n is Beta(k, n + 1 - k).
        count = len(calibration.scores)
        rank = math.floor(calibration.reject_rate * (count + 1) + 1e-9)
        rate = calibration.reject_rate
        rejected = calibration.rejects(held_out.scores) | np.isin(
            held_out.predicted, fitted.decider.catch_all
        )
        if (total := int(rejected[held_out.counted].sum())) > rank:  # a catch-all class took more
            rank, rate = total, total / count
        low, high = (100 * float(betaincinv(rank, count + 1 - rank, q)) for q in (0.025, 0.975))
        return cls(
            len(held_out.labels),
            held_out.accuracy,
            100 * rate,
            (low, high),
            {fitted.classifier.classes[n]: 100 * share for n, share in weakest.items()},
            held_out.is_cross_validated,
        )

    def __repr__(self) -> str:
        kind = "cross-validated" if self.is_cross_validated else "held-out"
        weakest = ", ".join(f"{label!r} ({share:.0f}%)" for label, share in self.weakest.items())
        return (
            f"{kind} accuracy: {self.accuracy:.1f}% of {self.texts:,} texts\n"
            f"weakest classes: {weakest or 'none has an error'}\n"
            f"known texts rejected: {self.reject_rate:.3g}% "
            f"(95% interval: {self.interval[0]:.1f} to {self.interval[1]:.1f}%)\n"
            "That rate is for texts like the table's. Live traffic is often worded otherwise, and "
            "then more is rejected."
        )

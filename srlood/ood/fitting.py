"""From a table of labelled texts to a detector's classifier and decider, tuned or not."""

import logging
from importlib.util import find_spec
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import model_validator

from srlood.errors import InputError, extra_needed
from srlood.ood.fit_data import FitData
from srlood.ood.model.class_names import class_names
from srlood.ood.model.classifier import Classifier
from srlood.ood.model.inputs import classifier_tokenizer, with_roles
from srlood.ood.model.instant import instant_classifier
from srlood.ood.model.settings import TUNING_SETTINGS, ModelSettings
from srlood.ood.scoring.calibration import reachable_rate
from srlood.ood.scoring.decider import Decider, FitResults, ScoringSettings
from srlood.ood.scoring.held_out import ScoringData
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
    results: FitResults


def fit_detector(data: FitData, settings: DetectorSettings, parse: Parser) -> Fitted:
    if not settings.kind.cross_validates and (len(data.unknown) or data.traffic):
        raise InputError(f"the scorer {settings.scorer} can't learn from unknown examples or logs")
    if settings.tune or settings.tuning_choices:
        return _fit_tuned(data, settings, parse)
    instant = fit_instant(data, settings)
    held_out = instant.results.held_out
    if settings.tune is False or settings.method == "instant":
        log.info("fitted without fine-tuning")
    elif not (held_out.cross_validation and held_out.cross_validation.is_worth_tuning):
        log.info(
            "fitted without fine-tuning, which is unlikely to pay here (--tune does it anyway)"
        )
    elif find_spec("torch") and find_spec("transformers"):
        log.info(
            "fine-tuning, which is likely to raise the accuracy from %.1f%% (--no-tune skips it)",
            held_out.accuracy,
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
    _check_rate(settings, len(distinct(calibrating)), data)
    classifier = instant_classifier(data.table, settings.for_model())
    return _fit_decider(classifier, split, data, settings)


def _fit_tuned(data: FitData, settings: DetectorSettings, parse: Parser) -> Fitted:
    if data.validation is None:
        split = _hold_out_near_copies(data.table, settings)
    else:
        split = split_validation(data.table, data.validation, settings.seed)
    calibrating = len(distinct(split.validation)) // (1 + settings.kind.fits_on_validation)
    _check_rate(settings, calibrating, data)
    with extra_needed("train"):
        from srlood.ood.model.train import train_classifier

    log.info("fine-tuning on %d texts, with %d held out", *map(len, split))
    if settings.uses_roles:
        tokenizer = classifier_tokenizer(settings)
        split = TrainingData(*(with_roles(table, tokenizer, parse) for table in split))
    return _fit_decider(train_classifier(split, settings.for_model()), split, data, settings)


def _check_rate(settings: DetectorSettings, calibrating: int, data: FitData) -> None:
    """So that it fails before the work."""
    fair = len(data.traffic.rows.query("is_fair and number >= 0")) if data.traffic else 0
    reachable_rate(settings.reject_rate, max(calibrating, fair))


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
    is_given, traffic = data.validation is not None, None
    if data.traffic:
        traffic = data.traffic.with_features(classifier.features_of(data.traffic.rows))
    scoring_data = ScoringData(training, validation, names, unknown, catch_all, is_given, traffic)
    return Fitted(classifier, *Decider.fit(scoring_data, settings))

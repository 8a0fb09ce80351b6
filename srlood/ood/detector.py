"""A text classifier that can say "none of these"."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from srlood.errors import InputError
from srlood.files.output import collected
from srlood.files.tables import in_chunks
from srlood.ood.evaluation import DetectorEvaluation, evaluate_detector
from srlood.ood.explain import Explainer
from srlood.ood.fit_data import fit_data, warn_of_conflicts
from srlood.ood.fitting import DetectorSettings, fit_detector
from srlood.ood.logs import Log
from srlood.ood.model.classifier import Classifier, load_classifier
from srlood.ood.model.inputs import Inputs, with_roles
from srlood.ood.prediction import as_records, predict_columns, prediction_schema
from srlood.ood.scoring.calibration import Calibration, charged, check_reachable
from srlood.ood.scoring.decider import Decider
from srlood.ood.scoring.kernel.near_copies import new_wordings
from srlood.ood.summary import FitSummary
from srlood.persistence import CLASSIFIER, DETECTOR, SCORING, Parts
from srlood.roles.annotate import ROLES
from srlood.roles.stored import StoredTagger
from srlood.splits import (
    class_numbers,
    distinct,
    without,
)
from srlood.text import Label, as_labels, as_texts, is_blank

log = logging.getLogger(__name__)


class Detector:
    """Fit it on labelled texts; it then labels new ones, and rejects those of no known class.

    The settings are keywords, such as `reject_rate=0.02` or `encoder="..."`: see docs/settings.md.
    """

    def __init__(self, **settings: Any) -> None:
        self.settings = DetectorSettings.parse(settings)
        self._fitted: tuple[Classifier, Decider] | None = None
        self.roles = StoredTagger(device=self.settings.device)
        self.tagger: Any = None  # finds slots, if the table marked any
        self._explainer: Explainer | None = None
        self.summary: FitSummary | None = None  # from `fit` until `calibrate`; not saved

    def fit(
        self,
        texts: Iterable[str],
        labels: Iterable[Label],
        validation: tuple[Iterable[str], Iterable[Label]] | None = None,
        *,
        ood: Iterable[str] = (),
        ood_label: Label | None = None,
        catch_all: bool = True,
        traffic: Log | None = None,
    ) -> Self:
        """Learn every text, and set the threshold by cross-validation or on `validation`.

        `ood` texts, and those labelled `ood_label`, are examples of no class. A class
        with a name such as "other" means "none of these", unless `catch_all` is false.
        """
        data = fit_data(texts, labels, validation, ood, ood_label, catch_all, traffic)
        warn_of_conflicts(data.table)
        fitted = fit_detector(data, self.settings, self.roles.parse)
        self._fitted, self._explainer = (fitted.classifier, fitted.decider), None
        self.summary = FitSummary.of(fitted, data)
        log.info("%s", self.summary)
        return self

    def predict(
        self, texts: Iterable[str], explain: bool = False, top_k: int | None = None
    ) -> pd.DataFrame:
        """A row per text, in order: text, label, confidence, score, p_value and is_ood.

        `label` is the likeliest known class, on rejected rows too. `top_k` adds the column ranking,
        and `explain` the columns nearest and least_familiar. A Series lends the result its index.
        """
        chunks = predict_columns(self, in_chunks(as_texts(texts)), explain, top_k)
        return collected(map(pd.DataFrame, chunks), lambda: self.schema(explain, top_k), texts)

    def predict_records(
        self, texts: Iterable[str], top_k: int | None = None, explain: bool = False
    ) -> list[dict[str, Any]]:
        """`predict` as a dict of plain values for each text, which is quicker for a few texts."""
        return as_records(predict_columns(self, in_chunks(as_texts(texts)), explain, top_k))

    def predict_chunks(
        self, chunks: Iterable[Iterable[str]], explain: bool = False, top_k: int | None = None
    ) -> Iterator[pd.DataFrame]:
        """`predict` over a stream, with flat memory."""
        filled = filter(None, map(as_texts, chunks))
        return map(pd.DataFrame, predict_columns(self, filled, explain, top_k))

    def predict_proba(self, texts: Iterable[str]) -> pd.DataFrame:
        """A column for each of `classes`: its probability, if the text is of one of them."""
        parts = [np.empty((0, len(self.classes)))]
        for chunk in in_chunks(as_texts(texts)):
            features = self.classifier.extract(self.inputs_of(chunk))
            parts.append(self.decider.judge(features).probabilities)
        index = texts.index if isinstance(texts, pd.Series) else None
        return pd.DataFrame(np.concatenate(parts), index, self.classes)

    def inputs_of(self, texts: list[str], roles: pd.DataFrame | None = None) -> Inputs:
        """`roles` spares tagging the texts again."""
        if self.settings.uses_roles and roles is None:
            roles = self.roles_of(texts)
        return self.classifier.inputs({"text": texts} if roles is None else roles)

    def roles_of(self, texts: list[str]) -> pd.DataFrame:
        return with_roles(
            pd.DataFrame({"text": texts}), self.classifier.tokenizer, self.roles.parse
        )

    def roles_for_hints(self, texts: list[str]) -> pd.DataFrame:
        """As `roles_of`, but with none found where no tagger can be had."""
        if self.settings.uses_roles or self.roles.is_available:
            return self.roles_of(texts)
        return pd.DataFrame({"text": texts} | {role: [[] for _ in texts] for role in ROLES})

    def schema(self, explain: bool = False, top_k: int | None = None) -> pa.Schema:
        """The columns of a prediction, and their types."""
        return prediction_schema(self, explain, top_k)

    def evaluate(
        self,
        texts: Iterable[str],
        labels: Iterable[Label],
        ood: Iterable[str] = (),
        ood_label: Label | None = None,
    ) -> DetectorEvaluation:
        """Texts count as unknown, like those of `ood`, if their label is `ood_label`, a catch-all
        or one that the detector doesn't know."""
        return evaluate_detector(self, texts, labels, ood, ood_label)

    def calibrate(
        self,
        texts: Iterable[str] | None = None,
        reject_rate: float | None = None,
        *,
        labels: Iterable[Label] | None = None,
    ) -> Self:
        """Change the rate, or set the threshold anew from texts of the known classes, or both.

        With `labels`, texts labelled with a catch-all or a class that it lacks are left out.
        """
        rate = self.calibration.reject_rate if reject_rate is None else reject_rate
        settings = DetectorSettings.parse(self.settings.model_dump() | {"reject_rate": rate})
        scores, kept = self.calibration.scores, self.calibration.texts
        if texts is not None:
            given = as_texts(texts) if labels is None else self._not_unknown(texts, labels)
            usable = self.usable(given)
            if left_out := len(given) - len(usable):
                log.warning(
                    "left out %d blank texts, repeats and copies of training texts", left_out
                )
            check_reachable(settings.reject_rate, len(usable))
            found, catch_all = (
                self.predict(usable),
                [self.classes[n] for n in self.decider.catch_all],
            )
            caught = found["label"].isin(catch_all).to_numpy()
            scores, kept = charged(found["score"].to_numpy(np.float64), caught, rate), ()
            if (before := found["is_ood"].mean()) > 2 * max(rate, self.calibration.reject_rate):
                log.warning(
                    "the earlier threshold rejected %.0f%% of these texts. If some are of no known "
                    "class, the new one lets unknown texts through",
                    100 * before,
                )
        calibration = Calibration.of(scores, settings.reject_rate, kept)
        self.settings, self.summary = settings, None
        self._fitted = self.classifier, replace(self.decider, calibration=calibration)
        return self

    def _not_unknown(self, texts: Iterable[str], labels: Iterable[Label]) -> list[str]:
        given, names = as_texts(texts), pd.Series(as_labels(labels), dtype=object)
        if len(given) != len(names):
            raise InputError(f"there are {len(given)} texts but {len(names)} labels")
        numbers = class_numbers(names, self.classes)
        is_unknown = np.isin(numbers, [-1, *self.decider.catch_all]) & names.notna()
        if is_unknown.any():
            message = "left out %d texts of no known class, with labels such as %s"
            log.warning(message, is_unknown.sum(), names[is_unknown].unique()[:5].tolist())
        return list(compress(given, ~is_unknown))

    def usable(self, texts: Sequence[str]) -> list[str]:
        """Those that may calibrate it: not blank, nor worded like another or like a learnt one."""
        table = pd.DataFrame({"text": [text for text in texts if not is_blank(text)]}, dtype=str)
        fresh = without(table.iloc[distinct(table)], self.fitted_texts)["text"].tolist()
        tidied = map(self.classifier.tidied, (fresh, self.fitted_texts["text"].tolist()))
        return [fresh[row] for row in new_wordings(*tidied)]

    @property
    def classes(self) -> list[Label]:
        return list(self.classifier.classes)

    @property
    def is_tuned(self) -> bool:
        return self.classifier.settings.method != "instant"

    @property
    def fitted_texts(self) -> pd.DataFrame:
        """The distinct texts that it was fitted on, in the column text."""
        return self.decider.texts[["text"]]

    @property
    def explainer(self) -> Explainer:
        self._explainer = self._explainer or Explainer(self.decider, self.classes)
        return self._explainer

    @property
    def calibration(self) -> Calibration:
        return self.decider.calibration

    def save(self, folder: str | PathLike[str]) -> None:
        """Write a complete folder. It replaces an earlier detector, and nothing else."""
        DETECTOR.save(self.to_parts(), folder)

    @classmethod
    def load(cls, folder: str | PathLike[str], device: str = "auto") -> Self:
        """Open a saved detector, an export or a pipeline run. Needs no network."""
        with DETECTOR.opened(folder) as stored:
            return cls.from_parts(stored.parts, device)

    def to_parts(self) -> Parts:
        classifier, scoring = self.classifier.to_part(), self.decider.to_part()
        if self.settings.uses_roles or self.roles.files:
            scoring = self.roles.added_to(scoring)
        return {CLASSIFIER: classifier, SCORING: scoring.following(classifier)}

    @classmethod
    def from_parts(cls, parts: Parts, device: str = "auto") -> Self:
        classifier = load_classifier(parts[CLASSIFIER], device)
        roles = StoredTagger.from_part(parts[SCORING], device)
        if classifier.settings.uses_roles and not roles.files:
            raise InputError(
                "this model needs roles but has no tagger. A run on AllenNLP's roles can be "
                "evaluated only in the pipeline"
            )
        return cls.of(classifier, Decider.from_part(parts[SCORING]), roles)

    @classmethod
    def of(cls, classifier: Classifier, decider: Decider, roles: StoredTagger) -> Self:
        scorer, rate = decider.scorer.name, decider.calibration.reject_rate
        detector = cls(**classifier.settings.model_dump(), scorer=scorer, reject_rate=rate)
        detector._fitted, detector.roles = (classifier, decider), roles
        return detector

    def __reduce__(self) -> tuple[Any, ...]:
        if self._fitted:
            return self.from_parts, (self.to_parts(),)
        return partial(type(self), **self.settings.model_dump()), ()

    @property
    def classifier(self) -> Classifier:
        return self._checked_fitted()[0]

    @property
    def decider(self) -> Decider:
        return self._checked_fitted()[1]

    def _checked_fitted(self) -> tuple[Classifier, Decider]:
        if self._fitted is None:
            raise InputError("this detector isn't fitted: call fit, or use Detector.load")
        return self._fitted

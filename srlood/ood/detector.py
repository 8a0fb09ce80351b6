"""A text classifier that can say "none of these"."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from srlood.errors import InputError, extra_needed
from srlood.files.output import collected
from srlood.files.tables import in_chunks
from srlood.ood.evaluation import DetectorEvaluation, evaluate_detector
from srlood.ood.explain import Explainer, explanation_types
from srlood.ood.model.classifier import Classifier, load_classifier
from srlood.ood.model.inputs import Inputs, classifier_tokenizer, with_roles
from srlood.ood.model.settings import ModelSettings
from srlood.ood.scoring.calibration import Calibration, check_reachable
from srlood.ood.scoring.decider import Decider, Judgement, ScoringSettings, split_calibration
from srlood.ood.scoring.scorers import Examples
from srlood.persistence import CLASSIFIER, DETECTOR, SCORING, Parts
from srlood.roles.annotate import ROLES
from srlood.roles.stored import StoredTagger
from srlood.splits import (
    MAX_HELD_OUT_SHARE,
    TrainingData,
    class_numbers,
    classes_of,
    distinct,
    labelled_table,
    split_validation,
    without,
)
from srlood.text import Label, as_pair, as_texts, is_blank

log = logging.getLogger(__name__)

MAX_TEXTS = 1_000_000
MAX_CLASSES = 10_000
ENOUGH_PER_CLASS = 10


class DetectorSettings(ModelSettings, ScoringSettings):
    """Everything that `Detector(...)` takes."""


class Detector:
    """Fit it on labelled texts; it then labels new ones, and rejects those of no known class.

    The settings are keywords, such as `reject_rate=0.02` or `encoder="..."`: see docs/settings.md.
    """

    def __init__(self, **settings: Any) -> None:
        self.settings = DetectorSettings.parse(settings)
        self._fitted: tuple[Classifier, Decider] | None = None
        self.roles = StoredTagger(device=self.settings.device)
        self._explainer: Explainer | None = None

    def fit(
        self,
        texts: Iterable[str],
        labels: Iterable[Label],
        validation: tuple[Iterable[str], Iterable[Label]] | None = None,
    ) -> Self:
        """Train, and calibrate on `validation` (texts, labels) or else on a held-out share."""
        settings = self.settings
        table = labelled_table(texts, labels, "training")
        _check_size(table)
        given = None
        if validation is not None:
            given = labelled_table(*as_pair(validation, "texts, labels"), "validation")
        needed = settings.validation_needed
        training, held_out = split_validation(table, given, settings.seed, needed)
        if given is None and len(held_out) < needed:
            raise InputError(
                f"a reject rate of {settings.reject_rate:g} needs at least {needed} held out, "
                f"and so {math.ceil(needed / MAX_HELD_OUT_SHARE)} distinct texts in all; there are "
                f"{len(distinct(table))}. Add texts, or ask for a higher rate"
            )
        split_calibration(held_out, settings)  # too few texts should fail now, not after training
        log.info("training on %d texts, with %d held out", len(training), len(held_out))

        with extra_needed("train"):
            from srlood.ood.model.train import train_classifier

        if settings.uses_roles:
            tokenizer, parse = classifier_tokenizer(settings), self.roles.parse
            training, held_out = (with_roles(t, tokenizer, parse) for t in (training, held_out))
        own = ModelSettings(**settings.model_dump(include=set(ModelSettings.model_fields)))
        classifier = train_classifier(TrainingData(training, held_out), own)
        known, unseen = (
            Examples(
                classifier.extract(classifier.inputs(t)),
                class_numbers(t["label"], classifier.classes),
            )
            for t in (training, held_out)
        )
        self._fitted = classifier, Decider.fit(known, unseen, settings)
        self._explainer = None
        return self

    def predict(self, texts: Iterable[str], explain: bool = False) -> pd.DataFrame:
        """A row per text, in order: text, label, confidence, score, p_value and is_ood.

        `label` is the likeliest known class, on rejected rows too. `explain` adds the columns
        nearest and least_familiar. A Series lends the result its index.
        """
        chunks = self._predict(in_chunks(as_texts(texts)), explain)
        return collected(chunks, lambda: self.schema(explain), texts)

    def predict_chunks(
        self, chunks: Iterable[Iterable[str]], explain: bool = False
    ) -> Iterator[pd.DataFrame]:
        """`predict` over a stream, with flat memory."""
        yield from self._predict(filter(None, map(as_texts, chunks)), explain)

    def _predict(self, chunks: Iterable[list[str]], explain: bool) -> Iterator[pd.DataFrame]:
        classifier, decider = self.classifier, self.decider
        cut_texts = 0
        for texts in chunks:
            roles = self.roles_for_hints(texts) if explain else None
            inputs = self.inputs_of(texts, roles)
            cut_texts += inputs.cut_texts
            features = classifier.extract(inputs)
            judgement = decider.judge(features)
            columns = self._verdicts(texts, judgement)
            if explain:
                self._explainer = self._explainer or Explainer(decider, classifier.classes)
                predicted = judgement.probabilities.argmax(1).tolist()
                columns["nearest"] = self._explainer.nearest(features)
                columns["least_familiar"] = self._explainer.least_familiar(roles, predicted)
            yield pd.DataFrame(columns, copy=False)
        classifier.report_cut(cut_texts)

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

    def _verdicts(self, texts: list[str], judgement: Judgement) -> dict[str, Any]:
        classifier, calibration, (probabilities, scores) = (
            self.classifier,
            self.calibration,
            judgement,
        )
        scores[[is_blank(text) for text in texts]] = calibration.scores[-1] + 1
        return {
            "text": texts,
            "label": [classifier.classes[number] for number in probabilities.argmax(1).tolist()],
            "confidence": probabilities.max(1),
            "score": scores,
            "p_value": calibration.p_values(scores),
            "is_ood": calibration.rejects(scores),
        }

    def schema(self, explain: bool = False) -> pa.Schema:
        """The columns of a prediction, and their types."""
        label = pa.array(self.classes).type
        numbers = dict.fromkeys(("confidence", "score", "p_value"), pa.float64())
        columns = {"text": pa.string(), "label": label, **numbers, "is_ood": pa.bool_()}
        return pa.schema(columns | (explanation_types(label) if explain else {}))

    def evaluate(
        self, texts: Iterable[str], labels: Iterable[Label], ood: Iterable[str] = ()
    ) -> DetectorEvaluation:
        """Texts whose label the detector doesn't know count as unknown, like those of `ood`."""
        return evaluate_detector(self, texts, labels, ood)

    def calibrate(
        self, texts: Iterable[str] | None = None, reject_rate: float | None = None
    ) -> Self:
        """Change the rate, or set the threshold anew from texts of the known classes, or both."""
        rate = self.settings.reject_rate if reject_rate is None else reject_rate
        settings = DetectorSettings.parse(self.settings.model_dump() | {"reject_rate": rate})
        scores, kept = self.calibration.scores, self.calibration.texts
        if texts is not None:
            given = as_texts(texts)
            usable = self.usable(given)
            if left_out := len(given) - len(usable):
                log.warning("left out %d blank, repeated or training texts", left_out)
            check_reachable(settings.reject_rate, len(usable))
            scores, kept = self.predict(usable)["score"].to_numpy(np.float64), ()
        calibration = Calibration.of(scores, settings.reject_rate, kept)
        self.settings = settings
        self._fitted = self.classifier, replace(self.decider, calibration=calibration)
        return self

    def usable(self, texts: Sequence[str]) -> list[str]:
        """Those that may calibrate it: not blank, repeated or fitted on."""
        table = pd.DataFrame({"text": texts}, dtype=str)
        fresh = without(table.iloc[distinct(table)], self.fitted_texts)["text"]
        return [text for text in fresh if not is_blank(text)]

    @property
    def classes(self) -> list[Label]:
        return list(self.classifier.classes)

    @property
    def fitted_texts(self) -> pd.DataFrame:
        """The distinct texts that it was fitted on, in the column text."""
        return self.decider.texts[["text"]]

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


def _check_size(table: pd.DataFrame) -> None:
    sizes = table["label"].value_counts()
    if len(table) > MAX_TEXTS:
        raise InputError(f"{len(table):,} texts are over the limit of {MAX_TEXTS:,}: take a sample")
    if len(classes_of(table)) > MAX_CLASSES or sizes.max() == 1:
        raise InputError(
            f"there are {len(sizes):,} different labels among {len(table):,} texts. A detector "
            f"takes up to {MAX_CLASSES:,} classes, of {ENOUGH_PER_CLASS} texts or more each"
        )
    if len(small := sizes[sizes < ENOUGH_PER_CLASS]):
        message = "%d classes have under %d texts, and will often be missed or rejected: %s"
        log.warning(message, len(small), ENOUGH_PER_CLASS, small.head(5).to_dict())

"""A text classifier that can say "none of these"."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from srlood.errors import InputError
from srlood.files.output import collected
from srlood.files.tables import in_chunks
from srlood.ood.explain import Explainer, explanation_types
from srlood.ood.fit_settings import ScoringSettings
from srlood.ood.folder import CLASSIFIER, DETECTOR, GRAPH, SCORING, TAGGER
from srlood.ood.model.classifier import Classifier
from srlood.ood.model.features import Features
from srlood.ood.model.inputs import Inputs, with_roles
from srlood.ood.model.settings import ModelSettings
from srlood.ood.scoring.calibration import Calibration, check_reachable
from srlood.ood.scoring.decider import Decider, divide, validation_needed
from srlood.atomic import atomic_folder
from srlood.roles.stored import StoredTagger
from srlood.splits import (
    MAX_HELD_OUT_SHARE,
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


class Parts(NamedTuple):
    classifier: Classifier
    scoring: Decider


class Detector:
    """Fit it on labelled texts; it then labels new ones, and rejects those of no known class.

    The settings are keywords, such as `reject_rate=0.02` or `encoder="..."`: see docs/settings.md.
    """

    def __init__(self, **settings: Any) -> None:
        self.settings = DetectorSettings.parse(settings)
        self._fitted: Parts | None = None
        self.roles = StoredTagger()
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
        needed = validation_needed(settings)
        training, held_out = split_validation(table, given, settings.seed, needed)
        if given is None and len(held_out) < needed:
            raise InputError(
                f"a reject rate of {settings.reject_rate:g} needs at least {needed} held out, "
                f"and so {math.ceil(needed / MAX_HELD_OUT_SHARE)} distinct texts in all; there are "
                f"{len(distinct(table))}. Add texts, or ask for a higher rate"
            )
        divide(held_out, settings)  # too few texts should fail now, not after training
        log.info("training on %d texts, with %d held out", len(training), len(held_out))

        # Here, since an export predicts without torch.
        from srlood.ood.model.torch_classifier import classifier_tokenizer
        from srlood.ood.model.train import train_classifier

        if settings.uses_roles:
            tokenizer, parse = classifier_tokenizer(settings), self.roles.parse
            training, held_out = (with_roles(t, tokenizer, parse) for t in (training, held_out))
        train_settings = ModelSettings(
            **settings.model_dump(include=set(ModelSettings.model_fields))
        )
        classifier = train_classifier(training, held_out, train_settings)
        parts = [(t, classifier.extract(classifier.inputs(t))) for t in (training, held_out)]
        scoring = Decider.fit(parts[0], parts[1], classifier.classes, settings)
        self._fitted = Parts(classifier, scoring)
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
        classifier, scoring = self.parts
        cut_texts = 0
        for texts in chunks:
            roles = self.roles_of(texts) if explain else None
            inputs = self.inputs_of(texts, roles)
            cut_texts += inputs.cut_texts
            features = classifier.extract(inputs)
            columns = self._decide(texts, features)
            if explain:
                self._explainer = self._explainer or Explainer(scoring, classifier.classes)
                predicted = features.logits.argmax(1).tolist()
                columns["nearest"] = self._explainer.nearest(features)
                columns["least_familiar"] = self._explainer.least_familiar(roles, predicted)
            yield pd.DataFrame(columns, copy=False)
        classifier.report_cut(cut_texts)

    def inputs_of(self, texts: list[str], roles: pd.DataFrame | None = None) -> Inputs:
        """`roles` spares tagging the texts again."""
        if self.settings.uses_roles and roles is None:
            roles = self.roles_of(texts)
        return self.parts.classifier.inputs({"text": texts} if roles is None else roles)

    def roles_of(self, texts: list[str]) -> pd.DataFrame:
        return with_roles(
            pd.DataFrame({"text": texts}), self.parts.classifier.tokenizer, self.roles.parse
        )

    def _decide(self, texts: list[str], features: Features) -> dict[str, Any]:
        classifier, scoring = self.parts
        calibration, scores = scoring.calibration, scoring.score(features)
        scores[[is_blank(text) for text in texts]] = calibration.scores[-1] + 1
        return {
            "text": texts,
            "label": [classifier.classes[number] for number in features.logits.argmax(1).tolist()],
            "confidence": features.probabilities().max(1),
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

    def calibrate(
        self, texts: Iterable[str] | None = None, reject_rate: float | None = None
    ) -> Self:
        """Change the rate, or set the threshold anew from texts of the known classes, or both."""
        classifier, scoring = self.parts
        rate = self.settings.reject_rate if reject_rate is None else reject_rate
        settings = DetectorSettings.parse(self.settings.model_dump() | {"reject_rate": rate})
        scores, kept = scoring.calibration.scores, scoring.calibration.texts
        if texts is not None:
            given = as_texts(texts)
            usable = self.usable(given)
            if left_out := len(given) - len(usable):
                log.warning("left out %d blank, repeated or training texts", left_out)
            check_reachable(settings.reject_rate, len(usable))
            scores, kept = self.predict(usable)["score"].to_numpy(np.float64), ()
        calibration = Calibration.of(scores, settings.reject_rate, kept)
        self.settings = settings
        self._fitted = Parts(classifier, replace(scoring, calibration=calibration))
        return self

    def usable(self, texts: Sequence[str]) -> list[str]:
        """Those that may calibrate it: not blank, repeated or fitted on."""
        table = pd.DataFrame({"text": texts}, dtype=str)
        fresh = without(table.iloc[distinct(table)], self.fitted_texts)["text"]
        return [text for text in fresh if not is_blank(text)]

    @property
    def classes(self) -> list[Label]:
        return list(self.parts.classifier.classes)

    @property
    def fitted_texts(self) -> pd.DataFrame:
        """The distinct texts that it was fitted on, in the column text."""
        return self.parts.scoring.texts[["text"]]

    @property
    def calibration(self) -> Calibration:
        return self.parts.scoring.calibration

    def save(self, folder: str | PathLike[str]) -> None:
        """Write a complete folder. It replaces an earlier detector, and nothing else."""
        classifier, scoring = self.parts
        folder = Path(folder).expanduser()
        DETECTOR.check_replaceable(folder)
        with atomic_folder(folder) as draft:
            classifier.save(draft / CLASSIFIER)
            scoring.save(draft / SCORING)
            try:
                self.roles.save(draft / TAGGER)
            except InputError as error:  # not worth losing a trained model for
                log.warning("saved without the role tagger, which explanations need: %s", error)

    @classmethod
    def load(cls, folder: str | PathLike[str]) -> Self:
        """Open a saved detector, an export or a pipeline run. Needs no network."""
        folder = Path(folder).expanduser()
        with DETECTOR.opened(folder):
            classifier, scoring = _load_classifier(folder), Decider.load(folder / SCORING)
            roles = StoredTagger(folder / TAGGER)
        if classifier.settings.uses_roles and not (folder / TAGGER).exists():
            raise InputError(
                f"{folder} needs roles but has no tagger. A run on AllenNLP's roles can be "
                "evaluated only in the pipeline"
            )
        return cls.of(classifier, scoring, roles)

    @classmethod
    def of(cls, classifier: Classifier, scoring: Decider, roles: StoredTagger) -> Self:
        rate = scoring.calibration.reject_rate
        detector = cls(**classifier.settings.model_dump(), scorer=scoring.scorer, reject_rate=rate)
        detector._fitted, detector.roles = Parts(classifier, scoring), roles
        return detector

    @property
    def parts(self) -> Parts:
        if self._fitted is None:
            raise InputError("this detector isn't fitted: call fit, or use Detector.load")
        return self._fitted


def _load_classifier(folder: Path) -> Classifier:
    """Each kind imports only its own runtime."""
    if (folder / GRAPH).exists():
        from srlood.ood.model.onnx_classifier import OnnxClassifier

        return OnnxClassifier.load(folder / CLASSIFIER)
    from srlood.ood.model.torch_classifier import TorchClassifier

    return TorchClassifier.load(folder / CLASSIFIER)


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

"""A text classifier that can say "none of these"."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from srlood.bio import checked_examples
from srlood.errors import InputError
from srlood.files.output import collected
from srlood.files.tables import in_chunks
from srlood.ood.evaluation import DetectorEvaluation, evaluate_detector
from srlood.ood.explain import Explainer
from srlood.ood.fit_data import fit_data, warn_of_conflicts
from srlood.ood.fitting import DetectorSettings, fit_detector
from srlood.ood.logs import Log, sample_log
from srlood.ood.model.classifier import Classifier, load_classifier
from srlood.ood.model.inputs import Inputs, with_roles
from srlood.ood.prediction import as_records, judge, predict_columns, prediction_schema
from srlood.ood.recalibration import CalibrationSummary, recalibrated
from srlood.ood.scoring.calibration import Calibration
from srlood.ood.scoring.decider import Decider, ScoringSettings
from srlood.ood.scoring.kernel.near_copies import new_wordings
from srlood.ood.summary import FitSummary
from srlood.persistence import CLASSIFIER, DETECTOR, SCORING, SLOTS, Parts
from srlood.roles.annotate import ROLES
from srlood.roles.stored import StoredTagger
from srlood.slots.tagger import SlotTagger, Spans
from srlood.splits import (
    distinct,
    without,
)
from srlood.text import Label, as_labels, as_texts, checked_column, duplicate_key, is_blank

log = logging.getLogger(__name__)


class Detector:
    """Fit it on labelled texts; it then labels new ones, and rejects those of no known class.

    The settings are keywords, such as `reject_rate=0.02` or `encoder="..."`: see docs/settings.md.
    """

    def __init__(self, **settings: Any) -> None:
        self.settings = DetectorSettings.parse(settings)
        self._fitted: tuple[Classifier, Decider] | None = None
        self.roles = StoredTagger(device=self.settings.device)
        self.tagger: SlotTagger | None = None  # finds slots, if the table marked any
        self._explainer: Explainer | None = None
        self.summary: FitSummary | CalibrationSummary | None = None  # not saved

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
        slots: Spans | None = None,
        synonyms: Mapping[str, str] | None = None,
    ) -> Self:
        """Learn every text, and set the threshold by cross-validation or on `validation`.

        `ood` texts, and those labelled `ood_label`, are examples of no class. A class
        with a name such as "other" means "none of these", unless `catch_all` is false.
        `traffic` is a log, with or without labels. `slots` has a list for each text, of dicts with
        type, start and end, and `synonyms` give their values' canonical forms.
        """
        texts, names = as_texts(texts), as_labels(labels)
        data = fit_data(texts, names, validation, ood, ood_label, catch_all, traffic)
        warn_of_conflicts(data)
        slots = None if slots is None else _checked_slots(texts, slots)
        fitted, tagger = fit_detector(data, self.settings, self.roles.parse), None
        if slots is not None:
            shared = self.settings.model_dump(include={"encoder", "device", "seed"})
            tagger = SlotTagger(**shared).fit_texts(texts, slots, names, synonyms)
        self._fitted, self._explainer = (fitted.classifier, fitted.decider), None
        self.tagger, self.summary = tagger, FitSummary.of(fitted, data)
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
            parts.append(judge(self, self.inputs_of(chunk))[1].probabilities)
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
        slots: Spans | None = None,
    ) -> DetectorEvaluation:
        """Texts count as unknown, like those of `ood`, if their label is `ood_label`, a catch-all
        or one that the detector doesn't know. `slots`, as for `fit`, add their figures."""
        return evaluate_detector(self, texts, labels, ood, ood_label, slots)

    def calibrate(
        self,
        texts: Log | None = None,
        reject_rate: float | None = None,
        *,
        labels: Iterable[Label | None] | None = None,
        precision: float | None = None,
        ood_label: Label | None = None,
        all_known: bool = False,
    ) -> Self:
        """Change the rate, or set the threshold anew from newer texts, or both.

        Unlabelled texts may only make it stricter, unless they are `all_known`. Labelled ones can
        instead set it so that the share `precision` of accepted answers is right.
        """
        if precision is not None and (reject_rate is not None or all_known):
            raise InputError("a precision goes with neither a reject rate nor --all-known")
        if precision is not None and not 0 < precision < 1:
            raise InputError(f"the precision must be over 0 and less than 1, not {precision:g}")
        rate = self.calibration.reject_rate if reject_rate is None else reject_rate
        rate = ScoringSettings.parse({"reject_rate": rate}).reject_rate
        given: Any = texts if labels is None else (as_texts(texts), labels)
        sample = None if given is None else sample_log(given, "texts")
        calibration, self.summary = recalibrated(
            self, sample, rate, precision, ood_label, all_known
        )
        if precision is None:
            self.settings = self.settings.model_copy(update={"reject_rate": rate})
        self._fitted = self.classifier, replace(self.decider, calibration=calibration)
        return self

    def usable(self, texts: Sequence[str]) -> list[str]:
        """Those that may calibrate it: not blank, nor worded like another or like a learnt one."""
        table = pd.DataFrame({"text": [text for text in texts if not is_blank(text)]}, dtype=str)
        fresh = without(table.iloc[distinct(table)], self.fitted_texts)["text"].tolist()
        tidied = map(self.classifier.tidied, (fresh, self.fitted_texts["text"].tolist()))
        return [fresh[row] for row in new_wordings(*tidied)]

    def has_learnt(self, texts: Sequence[str]) -> np.ndarray:
        """For each text, whether it was in the table or in the labelled traffic."""
        found = np.array([duplicate_key(text) in self.decider.text_keys for text in texts], bool)
        traffic = self.decider.learnt_traffic
        return found | traffic.find(list(texts))[1] if traffic else found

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
        slots = {SLOTS: self.tagger.to_part()} if self.tagger else {}
        return {CLASSIFIER: classifier, SCORING: scoring.following(classifier, **slots), **slots}

    @classmethod
    def from_parts(cls, parts: Parts, device: str = "auto") -> Self:
        classifier = load_classifier(parts[CLASSIFIER], device)
        roles = StoredTagger.from_part(parts[SCORING], device)
        if classifier.settings.uses_roles and not roles.files:
            raise InputError(
                "this model needs roles but has no tagger. A run on AllenNLP's roles can be "
                "evaluated only in the pipeline"
            )
        detector = cls.of(classifier, Decider.from_part(parts[SCORING]), roles)
        detector.tagger = SlotTagger.from_part(parts[SLOTS], device) if SLOTS in parts else None
        return detector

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


def _checked_slots(texts: list[str], slots: Spans) -> Spans:
    """Before any training."""
    if not (find_spec("torch") and find_spec("transformers")):
        raise InputError(
            "these texts mark slots, and learning them needs the extra: pip install '.[train]'. "
            "To learn only their labels, give --no-slots"
        )
    checked_examples(texts, slots := list(checked_column(slots, "slots")), "training")
    return slots

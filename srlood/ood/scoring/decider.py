"""Features to verdicts: a fitted scorer, the texts that it was fitted on, and the threshold."""

import logging
from dataclasses import dataclass
from io import BytesIO
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from pydantic import field_validator
from safetensors.numpy import load, save

from srlood.errors import InputError
from srlood.ood.model.features import Features, unit
from srlood.ood.scoring.calibration import USUAL_RATE, Calibration, charged, texts_needed
from srlood.ood.scoring.fused import Fused  # noqa: F401 (importing a scorer registers it)
from srlood.ood.scoring.kernel.fitting import fit_kernel, sharpened
from srlood.ood.scoring.kernel.leave_one_out import likely_mislabelled, worth_tuning
from srlood.ood.scoring.kernel.near_copies import new_wordings
from srlood.ood.scoring.kernel.scorer import Kernel
from srlood.ood.scoring.scorers import SCORERS, Examples, Judgement, Scorer
from srlood.persistence import Part
from srlood.settings import Settings
from srlood.splits import distinct

log = logging.getLogger(__name__)

FEW_WORDINGS = 100  # a rate set by fewer is rough
SCORER, TEXTS, EMBEDDINGS = "scorer.safetensors", "texts.parquet", "embeddings.safetensors"


class ScoringSettings(Settings):
    scorer: str = Kernel.name  # the one that decides
    reject_rate: float = USUAL_RATE

    @field_validator("scorer")
    @classmethod
    def _exists(cls, scorer: str) -> str:
        if scorer not in SCORERS:
            raise ValueError(f"must be one of {', '.join(map(repr, SCORERS))}, not {scorer!r}")
        return scorer

    @field_validator("reject_rate")
    @classmethod
    def _is_a_share(cls, rate: float) -> float:
        if not 0 < rate < 1:
            raise ValueError(f"must be over 0 and less than 1, not {rate:g}: 0.05 means 5%")
        return rate

    @property
    def kind(self) -> type[Scorer]:
        return SCORERS[self.scorer]

    @property
    def validation_needed(self) -> int:
        return texts_needed(self.reject_rate) * (1 + self.kind.fits_on_validation)


class ScoringData(NamedTuple):
    training: Examples
    validation: Examples  # which fine-tuning hasn't seen. Without fine-tuning it may be empty
    names: Examples  # the classes' readable names, as texts
    unknown: Features  # examples of no class
    catch_all: list[int]  # classes that stand for "none of these", largest first
    validation_is_given: bool  # or else it is part of the table, and the kernel learns it too

    def split_calibration(self, deciding: type[Scorer]) -> tuple[Examples, Examples]:
        """The validation texts that scorers may be fitted on, and those that calibrate."""
        fitting = distinct(_table(self.validation))
        calibrating = new_wordings(
            self.validation.features.tidied.tolist(), self.training.features.tidied.tolist()
        )
        if deciding.fits_on_validation:  # it would match each text to itself
            shuffled = np.random.default_rng(0).permutation(calibrating)
            fitting, calibrating = np.array_split(shuffled, 2)
        known = ~np.isin(self.validation.labels[calibrating], self.catch_all)
        return _by_class(self.validation.take(fitting)), self.validation.take(calibrating[known])


class HeldOut(NamedTuple):
    """Known texts, each as a model that hadn't seen it judged it."""

    labels: np.ndarray
    predicted: np.ndarray
    scores: np.ndarray
    counted: np.ndarray  # true for those to calibrate on: near copies count once
    texts: tuple[str, ...] = ()  # unless the scorer has learnt them
    is_cross_validated: bool = False
    suspects: tuple[int, ...] = ()  # rows that are likely mislabelled, worst first
    is_worth_tuning: bool = False

    @property
    def accuracy(self) -> float:
        return 100 * float(np.mean(self.labels == self.predicted))


def fit_scorer(
    kind: type[Scorer], data: ScoringData, deciding: type[Scorer]
) -> tuple[Scorer, HeldOut]:
    if kind.cross_validates and not data.validation_is_given:
        return _cross_validate(data)
    fitting, calibrating = data.split_calibration(deciding)
    count, is_worth_tuning = len(calibrating.labels), False
    scorer: Scorer
    if kind.cross_validates:
        kernel, own = _cross_validate(data._replace(validation=data.validation.take(slice(0))))
        if own.is_cross_validated and count < min(FEW_WORDINGS, len(data.validation.labels) / 2):
            log.warning("the validation texts repeat the table's, which sets the threshold instead")
            return kernel, own
        is_worth_tuning = own.is_worth_tuning
    if not count:
        raise InputError("no newly worded known text is left to set the threshold by: add some")
    if kind.cross_validates:
        scorer = sharpened(kernel, calibrating)
    else:
        scorer = kind.fit(fitting if kind.fits_on_validation else _distinct(data.training))
    probabilities, scores = scorer.judge(calibrating.features)
    return scorer, HeldOut(
        calibrating.labels,
        probabilities.argmax(1),
        scores,
        np.ones(count, bool),
        tuple(calibrating.features.texts),
        is_worth_tuning=is_worth_tuning,
    )


def _cross_validate(data: ScoringData) -> tuple[Kernel, HeldOut]:
    """Leave-one-out results are too kind to texts that the encoder was tuned on."""
    table = Examples.joined(data.training, data.validation)
    unseen = np.ones(len(table.labels), bool)
    if table.features.is_tuned and len(data.validation.labels):
        unseen[: len(data.training.labels)] = False
    kernel, results = fit_kernel(table, unseen, data.names, data.unknown, data.catch_all)
    if results.lone[results.counted].all():
        log.warning(
            "each class's texts are worded alike, so the reject rate is a guess and the accuracy "
            "is too kind: add differently worded texts"
        )
    predicted = results.predicted
    if data.catch_all:
        predicted = np.where(results.unknown_wins, data.catch_all[0], predicted)
    rows = unseen & ~np.isin(table.labels, data.catch_all)
    return kernel, HeldOut(
        table.labels[rows],
        predicted[rows],
        results.scores[rows],
        results.counted[rows],
        is_cross_validated=not table.features.is_tuned,
        suspects=tuple(likely_mislabelled(results, table.labels).tolist()),
        is_worth_tuning=worth_tuning(results, table.labels, kernel.topic_share),
    )


@dataclass(frozen=True, repr=False)
class Decider:
    scorer: Scorer
    # text and class number: the known texts that it has learnt, then the unknown examples as -1,
    # and any validation texts that the scorer was fitted on. None of them may calibrate it.
    texts: pd.DataFrame
    embeddings: np.ndarray  # of the known texts, for explanations
    catch_all: list[int]
    calibration: Calibration

    @classmethod
    def fit(cls, data: ScoringData, settings: ScoringSettings) -> tuple[Self, HeldOut]:
        kind, learnt = settings.kind, data.training
        if not (kind.cross_validates or learnt.features.is_tuned):
            raise InputError(f"the scorer {kind.name} can decide only for a fine-tuned model")
        scorer, held_out = fit_scorer(kind, data, kind)
        if kind.cross_validates and not data.validation_is_given:
            learnt = Examples.joined(learnt, data.validation)
        parts = [
            learnt := _distinct(learnt),
            Examples(data.unknown, np.full(len(data.unknown.texts), -1)),
        ]
        if kind.fits_on_validation:
            parts.append(data.split_calibration(kind)[0])
        texts = pd.concat([_table(p) for p in parts if len(p.labels)], ignore_index=True)
        caught = np.isin(held_out.predicted[held_out.counted], data.catch_all)
        scores = charged(held_out.scores[held_out.counted], caught, settings.reject_rate)
        calibration = Calibration.nearest_to(scores, settings.reject_rate, held_out.texts)
        embeddings, texts = (
            unit(learnt.features.embeddings),
            texts.rename(columns={"label": "class"}),
        )
        return cls(scorer, texts, embeddings, data.catch_all, calibration), held_out

    def judge(self, texts: Features) -> Judgement:
        return self.scorer.judge(texts)

    def rejects(self, judgement: Judgement) -> np.ndarray:
        is_caught = np.isin(judgement.probabilities.argmax(1), self.catch_all)
        return self.calibration.rejects(judgement.scores) | is_caught

    def to_part(self) -> Part:
        arrays, constants = self.scorer.state()
        files = {
            SCORER: arrays,
            TEXTS: self.texts.to_parquet(),
            EMBEDDINGS: save({"embeddings": self.embeddings}),
        }
        fields = {"scorer": self.scorer.name, "constants": constants, "catch_all": self.catch_all}
        return Part(fields, files, self.calibration.to_dict())

    @classmethod
    def from_part(cls, part: Part) -> Self:
        return cls(
            SCORERS[part.fields["scorer"]].from_state(part.files[SCORER], part.fields["constants"]),
            pq.ParquetFile(BytesIO(part.files[TEXTS])).read().to_pandas(),
            load(part.files[EMBEDDINGS])["embeddings"],
            part.fields["catch_all"],
            Calibration.from_dict(part.calibration),
        )


def _distinct(examples: Examples) -> Examples:
    """Without copies, or a repeated text would be all of its own neighbours."""
    return _by_class(examples, distinct(_table(examples), per_class=True))


def _by_class(examples: Examples, rows: np.ndarray | None = None) -> Examples:
    rows = np.arange(len(examples.labels)) if rows is None else rows
    return examples.take(rows[examples.labels[rows].argsort(stable=True)])


def _table(examples: Examples) -> pd.DataFrame:
    return pd.DataFrame({"text": examples.features.texts, "label": examples.labels})

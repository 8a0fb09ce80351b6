"""Features to verdicts: a fitted scorer, the texts that it was fitted on, and the threshold."""

from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from typing import NamedTuple, Self, cast

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from pydantic import field_validator
from safetensors.numpy import load, save

from srlood.errors import InputError
from srlood.ood.model.features import Features, unit
from srlood.ood.scoring.calibration import (
    USUAL_RATE,
    Calibration,
    caught_by,
    texts_needed,
)
from srlood.ood.scoring.fused import Fused  # noqa: F401 (importing a scorer registers it)
from srlood.ood.scoring.held_out import HeldOut, ScoringData, as_table, fit_scorer, without_copies
from srlood.ood.scoring.kernel.scorer import Kernel
from srlood.ood.scoring.scorers import SCORERS, Examples, Judgement, Scorer
from srlood.ood.scoring.traffic import Judged
from srlood.ood.scoring.traffic.fitting import LearntTraffic, TrafficFit, learn_traffic
from srlood.ood.scoring.traffic.graph import TrafficGraph
from srlood.persistence import Part
from srlood.settings import Settings
from srlood.text import duplicate_key

TEXTS, EMBEDDINGS = "texts.parquet", "embeddings.safetensors"
SCORER, GRAPH, LEARNT = "scorer.safetensors", "graph.safetensors", "traffic.safetensors"
ENOUGH_TRAFFIC = 3  # times the texts that the rate needs at the least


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


class FitResults(NamedTuple):
    held_out: HeldOut
    calibrating: Judged  # the known texts that set the threshold
    traffic: TrafficFit | None


@dataclass(frozen=True, repr=False)
class Decider:
    scorer: Scorer
    # text and class number: the table's known texts, then the unknown examples as -1, and any
    # validation texts that the scorer was fitted on. None of them may calibrate it.
    texts: pd.DataFrame
    embeddings: np.ndarray  # of the known texts, for explanations
    catch_all: list[int]
    calibration: Calibration
    graph: TrafficGraph | None = None
    learnt_traffic: LearntTraffic | None = None

    @classmethod
    def fit(cls, data: ScoringData, settings: ScoringSettings) -> tuple[Self, FitResults]:
        kind, rate = settings.kind, settings.reject_rate
        if not (kind.cross_validates or data.training.features.is_tuned):
            raise InputError(f"the scorer {kind.name} can decide only for a fine-tuned model")
        scorer, held_out = fit_scorer(kind, data, kind)
        traffic_fit = data.traffic and learn_traffic(
            cast(Kernel, scorer), data, data.traffic, held_out
        )
        held_out = traffic_fit.held_out if traffic_fit else held_out
        known, texts = held_out.judged.take(held_out.counted), held_out.texts
        if traffic_fit and _sets_threshold(traffic_fit.fair.scores, known.scores, rate):
            known, texts = traffic_fit.fair, ()
        calibration = Calibration.on(known.predicted, known.scores, data.catch_all, rate, texts)
        stored = (traffic_fit.graph, traffic_fit.learnt) if traffic_fit else ()
        decider = cls(scorer, *_remembered(data, kind), data.catch_all, calibration, *stored)
        return decider, FitResults(held_out, known, traffic_fit)

    def judge(self, texts: Features) -> Judgement:
        probabilities, scores = self.scorer.judge(texts)
        if self.graph:
            scores = self.graph.rescore(Judged(texts.untuned, probabilities.argmax(1), scores))
        return Judgement(probabilities, scores)

    def rejects(self, judgement: Judgement) -> np.ndarray:
        return self.are_rejected(judgement.probabilities.argmax(1), judgement.scores)

    def are_rejected(self, predicted: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self.calibration.rejects(scores) | caught_by(self.catch_all, predicted)

    @cached_property
    def text_keys(self) -> set[str]:
        return set(map(duplicate_key, self.texts["text"]))

    def to_part(self) -> Part:
        files = {TEXTS: self.texts.to_parquet(), EMBEDDINGS: save({"embeddings": self.embeddings})}
        files[SCORER], constants = self.scorer.state()
        fields = {"scorer": self.scorer.name, "constants": constants, "catch_all": self.catch_all}
        if self.graph:
            files[GRAPH], fields["graph"] = self.graph.state()
        if self.learnt_traffic:
            files[LEARNT], _ = self.learnt_traffic.state()
        return Part(fields, files, self.calibration.to_dict())

    @classmethod
    def from_part(cls, part: Part) -> Self:
        files, fields = part.files, part.fields
        return cls(
            SCORERS[fields["scorer"]].from_state(files[SCORER], fields["constants"]),
            pq.ParquetFile(BytesIO(files[TEXTS])).read().to_pandas(),
            load(files[EMBEDDINGS])["embeddings"],
            fields["catch_all"],
            Calibration.from_dict(part.calibration),
            TrafficGraph.from_state(files[GRAPH], fields["graph"]) if GRAPH in files else None,
            LearntTraffic.from_state(files[LEARNT], {}) if LEARNT in files else None,
        )


def _sets_threshold(traffic_scores: np.ndarray, table_scores: np.ndarray, rate: float) -> bool:
    """A few texts give a rough threshold, which is still better than one that they disprove."""
    count, needed = len(traffic_scores), texts_needed(rate)
    if count < needed:
        return False
    if count >= ENOUGH_TRAFFIC * needed or len(table_scores) < needed:
        return True
    return Calibration.of(table_scores, rate).fails_on(traffic_scores)


def _remembered(data: ScoringData, kind: type[Scorer]) -> tuple[pd.DataFrame, np.ndarray]:
    """A decider's texts and embeddings. Traffic is never among them."""
    learnt = data.training
    if kind.cross_validates and not data.validation_is_given:
        learnt = Examples.joined(learnt, data.validation)
    parts = [without_copies(learnt), Examples(data.unknown, np.full(len(data.unknown.texts), -1))]
    if kind.fits_on_validation:
        parts.append(data.split_calibration(kind)[0])
    texts = pd.concat([as_table(part) for part in parts if len(part.labels)], ignore_index=True)
    return texts.rename(columns={"label": "class"}), unit(parts[0].features.embeddings)

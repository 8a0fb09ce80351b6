"""Features to verdicts: a fitted scorer, the texts that it was fitted on, and the threshold."""

from dataclasses import dataclass
from io import BytesIO
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from pydantic import field_validator
from safetensors.numpy import load, save

from srlood.ood.model.features import Features, unit
from srlood.ood.scoring.calibration import Calibration, check_reachable, texts_needed
from srlood.ood.scoring.fused import Fused
from srlood.ood.scoring.scorers import SCORERS, Examples, Scorer, softmax
from srlood.persistence import Part
from srlood.settings import Settings
from srlood.splits import distinct

TEXTS, EMBEDDINGS = "texts.parquet", "embeddings.safetensors"


class ScoringSettings(Settings):
    scorer: str = Fused.name  # the one that decides
    reject_rate: float = 0.05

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
    def validation_needed(self) -> int:
        return texts_needed(self.reject_rate) * (1 + SCORERS[self.scorer].fits_on_validation)


def split_calibration(
    validation: pd.DataFrame, settings: ScoringSettings
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that scorers may be fitted on, and the rows that calibrate the deciding one."""
    fitting = calibrating = distinct(validation)
    if SCORERS[settings.scorer].fits_on_validation:  # it would match each text to itself
        fitting, calibrating = np.array_split(np.random.default_rng(0).permutation(fitting), 2)
    check_reachable(settings.reject_rate, len(calibrating))
    return fitting, calibrating


class Judgement(NamedTuple):
    probabilities: np.ndarray  # (texts, classes)
    scores: np.ndarray


@dataclass(frozen=True, repr=False)
class Decider:
    scorer: Scorer
    # text and class number: the training texts, then any validation texts that the scorer was
    # fitted on. None of them may calibrate it.
    texts: pd.DataFrame
    embeddings: np.ndarray  # of the training texts, for explanations
    calibration: Calibration

    @classmethod
    def fit(cls, training: Examples, validation: Examples, settings: ScoringSettings) -> Self:
        kind = SCORERS[settings.scorer]
        _, calibrating = split_calibration(_table(validation), settings)
        known, own = (for_fitting(k, training, validation, settings) for k in (Scorer, kind))
        scorer, held_out = kind.fit(own), validation.features.take(calibrating)
        texts = pd.concat(
            map(_table, [known, own] if kind.fits_on_validation else [known]), ignore_index=True
        )
        calibration = Calibration.of(
            scorer.score(held_out).astype(float), settings.reject_rate, held_out.texts.tolist()
        )
        return cls(
            scorer,
            texts.rename(columns={"label": "class"}),
            unit(known.features.embeddings),
            calibration,
        )

    def judge(self, features: Features) -> Judgement:
        return Judgement(softmax(features.logits), self.scorer.score(features).astype(float))

    def to_part(self) -> Part:
        arrays, constants = self.scorer.state()
        files = {
            "scorer.safetensors": arrays,
            TEXTS: self.texts.to_parquet(),
            EMBEDDINGS: save({"embeddings": self.embeddings}),
        }
        fields = {"scorer": self.scorer.name, "constants": constants}
        return Part(fields, files, self.calibration.to_dict())

    @classmethod
    def from_part(cls, part: Part) -> Self:
        kind = SCORERS[part.fields["scorer"]]
        return cls(
            kind.from_state(part.files["scorer.safetensors"], part.fields["constants"]),
            pq.ParquetFile(BytesIO(part.files[TEXTS])).read().to_pandas(),
            load(part.files[EMBEDDINGS])["embeddings"],
            Calibration.from_dict(part.calibration),
        )


def for_fitting(
    kind: type[Scorer], training: Examples, validation: Examples, settings: ScoringSettings
) -> Examples:
    """Class by class and without copies, or a repeated text would be all of its own neighbours."""
    if kind.fits_on_validation:
        examples, rows = validation, split_calibration(_table(validation), settings)[0]
    else:
        examples, rows = training, distinct(_table(training), per_class=True)
    return examples.take(rows[examples.labels[rows].argsort(stable=True)])


def _table(examples: Examples) -> pd.DataFrame:
    return pd.DataFrame({"text": examples.features.texts, "label": examples.labels})

"""The settings of deciding. Apart from training's, so that a new scorer retrains nothing."""

from typing import Literal

from pydantic import field_validator

from srlood.settings import Settings

ScorerName = Literal["fused", "msp", "energy", "maha", "cosine", "knn"]


class ScoringSettings(Settings):
    scorer: ScorerName = "fused"  # the one that decides
    reject_rate: float = 0.05

    @field_validator("reject_rate")
    @classmethod
    def _is_a_share(cls, rate: float) -> float:
        if not 0 < rate < 1:
            raise ValueError(f"must be over 0 and less than 1, not {rate:g}: 0.05 means 5%")
        return rate

"""The settings of deciding. Apart from training's, so that a new scorer retrains nothing."""

from typing import Literal

from pydantic import Field

from srlood.settings import Settings

ScorerName = Literal["fused", "msp", "energy", "maha", "cosine", "knn"]


class FitSettings(Settings):
    scorer: ScorerName = "fused"  # the one that decides
    reject_rate: float = Field(0.05, gt=0, lt=1)

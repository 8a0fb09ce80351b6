"""params.yaml as typed settings, and where each stage's files go."""

from itertools import product
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import pandas as pd
from pydantic import Field, model_validator

from research.params import BaseParams, BasePreset, BaseRun
from srlood.ood.model.settings import METHODS, MethodName, ModelSettings
from srlood.settings import Settings


class Run(BaseRun):
    MODELS = Path("models")
    RESULTS = Path("data/results")

    method: MethodName

    def features(self, split: str) -> Path:
        return Path("data/features", self.name, f"{split}.safetensors")

    def texts(self, split: str) -> pd.DataFrame:
        """One of SPLITS, or `unknown`: the unknown examples, which have no roles."""
        return pd.read_parquet(texts_file(self.dataset, split))

    def annotated(self, split: str) -> pd.DataFrame:
        """The texts, with their roles if the method reads them."""
        if not uses_roles(self.method):
            return self.texts(split)
        return self.texts(split).join(pd.read_parquet(roles_file(self.dataset, split)))


class MethodEntry(Settings):
    name: MethodName
    mask_key: str  # the parameter that DVC watches for it

    @model_validator(mode="after")
    def _watches_what_it_reads(self) -> Self:
        if self.mask_key != (key := "mask_prob" if METHODS[self.name].masking else "no_mask"):
            raise ValueError(f"the mask_key of {self.name} must be {key}")
        return self


class Preset(BasePreset):
    SET_ELSEWHERE: ClassVar = {"method": "methods", "seed": "seeds", "mask_prob": "mask_prob"}

    methods: list[MethodEntry]
    seeds: list[int] = Field(min_length=1)
    mask_default: dict[str, float]
    logs: dict[str, Annotated[list[str], Field(min_length=1)]]  # kinds, by data set
    download: dict[str, Any]  # checked by the download stage
    train: ModelSettings

    @model_validator(mode="after")
    def _runs_something(self) -> Self:
        if not self.methods and not self.logs:
            raise ValueError("give `methods` or `logs`")
        if strangers := set(self.logs) - set(self.datasets):
            raise ValueError(f"{min(strangers)!r} has `logs`, so list it under `datasets` too")
        return self

    @property
    def datasets_named(self) -> list[str]:
        return [*self.datasets, *self.mask_default]

    @property
    def needs_roles(self) -> bool:
        return any(uses_roles(method.name) for method in self.methods)


class AnnotateSettings(Settings):
    backend: Literal["builtin", "allennlp"]
    archive: str | None = None


class Params(BaseParams):
    FOLDER: ClassVar = Path()

    mask_prob: float | None = Field(ge=0, le=1)
    no_mask: Literal[0]
    annotate: AnnotateSettings
    fit: dict[str, Any]  # checked by the fit stage, so that no other depends on the scorers
    datasets: dict[str, dict[str, Any]]  # and these by the download stage
    run: Preset

    @property
    def runs(self) -> list[Run]:
        methods = [method.name for method in self.run.methods]
        return [Run(*run) for run in product(self.run.datasets, methods, self.run.seeds)]

    def matrix_item(self, run: Run) -> dict[str, str]:
        return {"dataset": run.dataset, "method.name": run.method}

    def train_settings(self, run: Run) -> ModelSettings:
        settings = self.run.train.model_dump() | {"method": run.method, "seed": run.seed}
        mask_prob = (
            self.run.mask_default.get(run.dataset) if self.mask_prob is None else self.mask_prob
        )
        if METHODS[run.method].masking and mask_prob is not None:
            settings["mask_prob"] = mask_prob
        return ModelSettings.parse(settings)


def uses_roles(method: MethodName) -> bool:
    return ModelSettings(method=method).uses_roles


def texts_file(dataset: str, split: str) -> Path:
    return Path("data/texts", dataset, f"{split}.parquet")


def traffic_result(dataset: str) -> Path:
    return Run.RESULTS / "traffic" / f"{dataset}.json"


def roles_file(dataset: str, split: str) -> Path:
    return Path("data/roles", dataset, f"{split}.parquet")


load_params, run_stage = Params.load, Params.run_stage

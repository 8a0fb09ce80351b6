"""params.yaml as typed settings, and where each stage's files go."""

from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Literal, Self

import pandas as pd
from pydantic import Field, model_validator

from research.data.benchmark import Benchmark, Caps
from srlood.ood.fit_settings import ScoringSettings
from srlood.ood.model.settings import METHODS, MethodName, ModelSettings
from srlood.settings import Settings
from stages.running import check_watched, read_params, run_with


class MethodEntry(Settings):
    name: MethodName
    mask_key: str  # the parameter that DVC watches for it

    @model_validator(mode="after")
    def _watches_what_it_reads(self) -> Self:
        if self.mask_key != (key := "mask_prob" if METHODS[self.name].masking else "no_mask"):
            raise ValueError(f"the mask_key of {self.name} must be {key}")
        return self


class Preset(Settings):
    datasets: list[str] = Field(min_length=1)
    methods: list[MethodEntry] = Field(min_length=1)
    seeds: list[int] = Field(min_length=1)
    mask_default: dict[str, float]
    download: Caps
    train: ModelSettings

    @model_validator(mode="after")
    def _sets_nothing_twice(self) -> Self:
        if twice := self.train.model_fields_set & {"method", "seed", "mask_prob"}:
            raise ValueError(
                f"{min(twice)} isn't set under train: see methods, seeds and mask_prob"
            )
        return self


class AnnotateSettings(Settings):
    backend: Literal["builtin", "allennlp"]
    archive: str | None = None


class Params(Settings):
    mask_prob: float | None = Field(ge=0, le=1)
    no_mask: Literal[0]
    annotate: AnnotateSettings
    fit: ScoringSettings
    datasets: dict[str, Benchmark]
    run: Preset

    @model_validator(mode="after")
    def _data_is_known_and_watched(self) -> Self:
        for name in (*self.run.datasets, *self.run.mask_default):
            if name not in self.datasets:
                raise ValueError(f"{name!r} isn't among the datasets: {', '.join(self.datasets)}")
            check_watched(self.datasets[name].files)
        return self

    @property
    def runs(self) -> list["Run"]:
        methods = [method.name for method in self.run.methods]
        return [Run(*run) for run in product(self.run.datasets, methods, self.run.seeds)]

    def train_settings(self, run: "Run") -> ModelSettings:
        settings = self.run.train.model_dump() | {"method": run.method, "seed": run.seed}
        mask_prob = (
            self.run.mask_default.get(run.dataset) if self.mask_prob is None else self.mask_prob
        )
        if METHODS[run.method].masking and mask_prob is not None:
            settings["mask_prob"] = mask_prob
        return ModelSettings.parse(settings)


@dataclass(frozen=True)
class Run:
    dataset: str
    method: MethodName
    seed: int

    @property
    def name(self) -> str:
        return f"{self.dataset}-{self.method}-{self.seed}"

    @property
    def model(self) -> Path:
        return Path("models", self.name)

    @property
    def result(self) -> Path:
        return Path("data/results", f"{self.name}.json")

    def features(self, split: str) -> Path:
        return Path("data/features", self.name, f"{split}.safetensors")

    def texts(self, split: str) -> pd.DataFrame:
        return pd.read_parquet(texts_file(self.dataset, split))

    def annotated(self, split: str) -> pd.DataFrame:
        return self.texts(split).join(pd.read_parquet(roles_file(self.dataset, split)))


def texts_file(dataset: str, split: str) -> Path:
    return Path("data/texts", dataset, f"{split}.parquet")


def roles_file(dataset: str, split: str) -> Path:
    return Path("data/roles", dataset, f"{split}.parquet")


def load_params(path: Path = Path("params.yaml")) -> Params:
    return read_params(path, Params)


run_stage = partial(run_with, load_params)

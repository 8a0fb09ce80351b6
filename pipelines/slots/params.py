"""This pipeline's params.yaml as typed settings, and where each stage's files go."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from research.data.slot_corpora import SLOT_CORPORA
from srlood.bio import Sentence
from srlood.files.slot_files import read_sentences
from srlood.atomic import atomic_folder
from srlood.settings import Settings, TrainConfig
from srlood.slots.settings import METHODS, MethodName, SlotSettings
from stages.running import check_watched, read_params, run_with

HERE = Path("pipelines/slots")
DATA = Path("data/slots")
GLOVE = DATA / "vectors/glove.txt"
PROSE = DATA / "prose.jsonl"
INFILLER = Path("models/slots/infiller")


class Dataset(Settings):
    source: str  # a public corpus, or a folder with train.*, test.* and perhaps validation.*
    open_types: tuple[str, ...] = ()


class RunEntry(Settings):
    method: MethodName
    seed: int
    reads: Literal["texts", "fillings"]  # what DVC watches for it

    @model_validator(mode="after")
    def _watches_what_it_reads(self) -> Self:
        if self.reads != (reads := "fillings" if METHODS[self.method].infill else "texts"):
            raise ValueError(f"the method {self.method} needs `reads: {reads}`")
        return self


class Adaptation(TrainConfig):
    model: str
    text: str  # twitter, or a file of tagged sentences
    max_texts: int | None = Field(None, ge=2)  # drawn at random


class Infill(Settings):
    lesson_size: int = Field(ge=0)


class Preset(Settings):
    datasets: list[str] = Field(min_length=1)
    runs: list[RunEntry] = Field(min_length=1)
    score_on: Literal["validation", "test"]
    adapt: Adaptation | None  # None spares BART, where no run reads fillings
    train: SlotSettings

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not self.adapt and any(run.reads == "fillings" for run in self.runs):
            raise ValueError("runs that read fillings need `adapt`")
        elsewhere = {"method", "seed", "open_types", "vectors", "infiller", "lesson_size"}
        if twice := self.train.model_fields_set & elsewhere:
            raise ValueError(
                f"{min(twice)} isn't set under train: see runs, datasets, adapt and infill"
            )
        return self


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
        return Path("models/slots", self.name)

    @property
    def result(self) -> Path:
        return DATA / "results" / f"{self.name}.json"


class Params(Settings):
    datasets: dict[str, Dataset]
    infill: Infill
    run: Preset

    @model_validator(mode="after")
    def _data_is_known_and_watched(self) -> Self:
        if unknown := set(self.run.datasets) - set(self.datasets):
            raise ValueError(
                f"{min(unknown)!r} isn't among the datasets: {', '.join(self.datasets)}"
            )
        sources = {self.datasets[name].source for name in self.run.datasets} - set(SLOT_CORPORA)
        prose = {self.run.adapt.text} - {"twitter"} if self.run.adapt else set()
        check_watched(map(Path, sources | prose))
        return self

    @property
    def runs(self) -> list[Run]:
        return [Run(d, run.method, run.seed) for d in self.run.datasets for run in self.run.runs]

    def train_settings(self, run: Run) -> SlotSettings:
        own = {"method": run.method, "seed": run.seed, "infiller": str(INFILLER)}
        own |= self.infill.model_dump() if METHODS[run.method].infill else {}
        vectors = str(GLOVE) if self.run.train.backbone == "bilstm" else None
        data = {"open_types": self.datasets[run.dataset].open_types, "vectors": vectors}
        return SlotSettings.parse(self.run.train.model_dump() | own | data)


def split_file(dataset: str, split: str, folder: str = "texts") -> Path:
    return DATA / folder / dataset / f"{split}.jsonl"


def sentences(dataset: str, split: str, folder: str = "texts") -> list[Sentence]:
    return read_sentences(split_file(dataset, split, folder))


def leave_unused(folder: Path) -> None:
    """An output that this preset doesn't need. DVC would warn of an empty folder at every stage."""
    with atomic_folder(folder) as draft:
        (draft / "unused.txt").write_text("This preset doesn't need it.\n")


def load_params(path: Path = HERE / "params.yaml") -> Params:
    return read_params(path, Params)


run_stage = partial(run_with, load_params)

"""This pipeline's params.yaml as typed settings, and where each stage's files go."""

from pathlib import Path
from typing import ClassVar, Literal, Self

from pydantic import Field, model_validator

from research.params import BaseParams, BasePreset, BaseRun
from srlood.atomic import atomic_folder
from srlood.bio import Sentence
from srlood.files.slot_files import read_sentences
from srlood.settings import Settings, TrainConfig
from srlood.slots.settings import METHODS, MethodName, SlotSettings

DATA = Path("data/slots")
GLOVE = DATA / "vectors/glove.txt"
CORPUS = DATA / "corpus.jsonl"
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


class Preset(BasePreset):
    SET_ELSEWHERE: ClassVar = {
        "method": "runs",
        "seed": "runs",
        "open_types": "datasets",
        "vectors": "datasets",
        "infiller": "adapt",
        "lesson_size": "infill",
    }

    runs: list[RunEntry] = Field(min_length=1)
    score_on: Literal["validation", "test"]
    adapt: Adaptation | None  # None spares BART, where no run reads fillings
    train: SlotSettings

    @model_validator(mode="after")
    def _adapts_where_needed(self) -> Self:
        if not self.adapt and any(run.reads == "fillings" for run in self.runs):
            raise ValueError("runs that read fillings need `adapt`")
        return self


class Run(BaseRun):
    MODELS = Path("models/slots")
    RESULTS = DATA / "results"

    method: MethodName


class Params(BaseParams):
    FOLDER: ClassVar = Path("pipelines/slots")

    datasets: dict[str, Dataset]
    infill: Infill
    run: Preset

    @property
    def runs(self) -> list[Run]:
        return [Run(d, run.method, run.seed) for d in self.run.datasets for run in self.run.runs]

    def matrix_item(self, run: Run) -> dict[str, str]:
        reads = "fillings" if METHODS[run.method].infill else "texts"
        return {"dataset": run.dataset, "run.reads": reads}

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


load_params, run_stage = Params.load, Params.run_stage

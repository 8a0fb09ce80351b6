"""What the pipelines' parameters share: presets, runs, watched files and checkpoints.

Every stage depends on this module, and so on all that it imports. A section that only one stage
reads is therefore a plain mapping here, which that stage checks with `parse_section`.
"""

import hashlib
import logging
import os
import sys
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import yaml
from pydantic import Field, model_validator

from srlood.errors import InputError, plain_messages
from srlood.settings import Settings, TrainConfig

log = logging.getLogger("srlood")
AnySettings = TypeVar("AnySettings", bound=Settings)

KNOWN_SPLITS = ("train", "validation", "test")
SPLITS = (*KNOWN_SPLITS, "ood")
DATA_FOLDERS = (Path("data/sample"), Path("data/own"))  # the ones that DVC watches
OWN_MODELS = Path("models/own")  # the same, for encoders and archives
# Not among the outputs, which DVC deletes before a stage runs, nor in a queued run's scratch copy.
CHECKPOINTS = Path(os.environ.get("DVC_ROOT", ""), ".checkpoints")


@dataclass(frozen=True)
class BaseRun:
    MODELS: ClassVar[Path]
    RESULTS: ClassVar[Path]

    dataset: str
    method: str
    seed: int

    @property
    def name(self) -> str:
        return f"{self.dataset}-{self.method}-{self.seed}"

    @property
    def model(self) -> Path:
        return self.MODELS / self.name

    @property
    def result(self) -> Path:
        return self.RESULTS / f"{self.name}.json"


class BasePreset(Settings):
    # The settings that differ from run to run, each with the key that does set it.
    SET_ELSEWHERE: ClassVar[dict[str, str]]

    datasets: list[str] = Field(min_length=1)
    train: TrainConfig

    @model_validator(mode="after")
    def _sets_nothing_twice(self) -> Self:
        if twice := self.train.model_fields_set & set(self.SET_ELSEWHERE):
            keys = ", ".join(dict.fromkeys(self.SET_ELSEWHERE.values()))
            raise ValueError(f"{min(twice)} isn't set under train: see {keys}")
        return self

    @property
    def datasets_named(self) -> list[str]:
        return self.datasets


class BaseParams(Settings):
    FOLDER: ClassVar[Path]  # of the pipeline's dvc.yaml and params.yaml

    datasets: dict[str, Any]
    run: BasePreset

    @model_validator(mode="after")
    def _datasets_are_known(self) -> Self:
        for name in self.run.datasets_named:
            if name not in self.datasets:
                raise ValueError(f"{name!r} isn't among the datasets: {', '.join(self.datasets)}")
        return self

    @property
    @abstractmethod
    def runs(self) -> Sequence[BaseRun]: ...

    @abstractmethod
    def train_settings(self, run: Any) -> TrainConfig: ...

    @abstractmethod
    def matrix_item(self, run: Any) -> dict[str, str]:
        """The values of the `${item.*}` that the train stage's deps mention."""

    @classmethod
    def load(cls, path: Path | None = None) -> Self:
        path = path or cls.FOLDER / "params.yaml"
        try:
            blocks = yaml.safe_load(path.read_bytes())
            # The other presets are checked when they are run.
            presets = [k for k, v in blocks.items() if isinstance(v, dict) and "train" in v]
            return cls.parse({k: v for k, v in blocks.items() if k == "run" or k not in presets})
        except (InputError, yaml.YAMLError) as error:
            raise InputError(f"{path}: {error}") from None

    @classmethod
    def run_stage(cls, main: Callable[..., None]) -> None:
        """Call `main` with the parameters, and the data set or run that the command line names."""
        with plain_messages():
            params, arguments = cls.load(), sys.argv[1:]
            targets: dict[str, Any] = {run.name: run for run in params.runs}
            targets |= {name: name for name in params.run.datasets}
            if unknown := set(arguments) - set(targets):
                choices = ", ".join(targets)
                raise InputError(f"{min(unknown)} isn't in `run` of params.yaml: {choices}")
            main(params, *(targets[argument] for argument in arguments))

    def checkpoint(self, run: BaseRun) -> Path:
        """Named after all that the train stage depends on, so that a changed run never resumes."""
        digest = hashlib.sha256(self.train_settings(run).model_dump_json().encode())
        pipeline = yaml.safe_load((self.FOLDER / "dvc.yaml").read_bytes())
        for dependency in pipeline["stages"]["train"]["deps"]:
            for key, value in self.matrix_item(run).items():
                dependency = dependency.replace(f"${{item.{key}}}", value)
            digest.update(checksum(Path(dependency)).encode())
        return CHECKPOINTS / f"{run.name}-{digest.hexdigest()[:16]}.pt"


def parse_section(shape: type[AnySettings], values: Any, key: str) -> AnySettings:
    try:
        return shape.parse(values)
    except InputError as error:
        raise InputError(f"params.yaml: {key}: {error}") from None


def check_watched(files: Iterable[Path]) -> None:
    for file in files:
        if not any(file.is_relative_to(folder) for folder in DATA_FOLDERS):
            raise InputError(
                f"{file} is neither a public corpus nor a file in data/own, where DVC sees it "
                "change"
            )


def checksum(path: Path) -> str:
    """Of a file, or of the names and contents of all the files under a folder."""
    digest = hashlib.sha256()
    for file in sorted([path, *path.rglob("*")]):
        name = file.relative_to(path)
        if file.is_file() and "__pycache__" not in name.parts:
            with file.open("rb") as content:
                digest.update(name.as_posix().encode())
                digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()


def write_checksums(folder: Path, **models: str | None) -> None:
    """A file for each pretrained model, which changes when a local one's contents do.

    Stages depend on these, since a `deps` entry can't be a path in one run and a Hub name in the
    next, and since depending on all of models/own would retrain for a model that no run uses.
    """
    folder.mkdir(parents=True, exist_ok=True)
    for key, name in models.items():
        path = Path(name) if name and os.path.exists(name) else None  # noqa: PTH110 (long URLs)
        if path and not path.absolute().is_relative_to(OWN_MODELS.absolute()):
            log.warning("DVC won't see %s change: move it into %s", path, OWN_MODELS)
        (folder / f"{key}.txt").write_text(f"{checksum(path) if path else 'not local'}\n")

"""What the stages of every pipeline share: parameters, arguments and checkpoints."""

import hashlib
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import yaml

from srlood.errors import InputError, plain_messages
from srlood.settings import Settings

AnyParams = TypeVar("AnyParams", bound=Settings)

DATA_FOLDERS = (Path("data/sample"), Path("data/own"))  # the ones that DVC watches
# Not among the outputs, which DVC deletes before a stage runs, nor in a queued run's scratch copy.
CHECKPOINTS = Path(os.environ.get("DVC_ROOT", ""), ".checkpoints")


def read_params(path: Path, shape: type[AnyParams]) -> AnyParams:
    try:
        blocks = yaml.safe_load(path.read_bytes())
        # The other presets are checked when they are run.
        idle = [
            key for key, block in blocks.items() if isinstance(block, dict) and "train" in block
        ]
        return shape.parse({k: v for k, v in blocks.items() if k == "run" or k not in idle})
    except (InputError, yaml.YAMLError) as error:
        raise InputError(f"{path}: {error}") from None


def check_watched(files: Iterable[Path]) -> None:
    for file in files:
        if not any(file.is_relative_to(folder) for folder in DATA_FOLDERS):
            raise ValueError(
                f"{file} is neither a public corpus nor a file in data/own, where DVC sees it "
                "change"
            )


def run_with(load_params: Callable[[], Any], main: Callable[..., None]) -> None:
    """Call `main` with the parameters and what the arguments name: nothing, a data set or a run."""
    with plain_messages():
        params, arguments = load_params(), sys.argv[1:]
        targets: dict[str, Any] = {run.name: run for run in params.runs}
        targets |= {name: name for name in params.run.datasets}
        if unknown := set(arguments) - set(targets):
            raise InputError(f"{min(unknown)} isn't in `run` of params.yaml: {', '.join(targets)}")
        main(params, *(targets[argument] for argument in arguments))


def checkpoint_for(pipeline: Path, name: str, settings: Settings, **item: str) -> Path:
    """Named after all that the train stage depends on, so that a changed run never resumes."""
    digest = hashlib.sha256(settings.model_dump_json().encode())
    for dependency in yaml.safe_load(pipeline.read_bytes())["stages"]["train"]["deps"]:
        for key, value in item.items():
            dependency = dependency.replace(f"${{item.{key}}}", value)
        path = Path(dependency)
        for file in sorted(filter(Path.is_file, [path, *path.glob("*")])):
            digest.update(file.read_bytes())
    return CHECKPOINTS / f"{name}-{digest.hexdigest()[:16]}.pt"

"""Prediction over a folder of Parquet shards, spread over a Ray cluster."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from srlood.atomic import atomic_folder
from srlood.errors import InputError, extra_needed
from srlood.files.rowwise import TextFile
from srlood.ood.detector import Detector

# Read when Ray is imported or started: a local cluster stays on loopback, and reports to nobody.
_LOCAL = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
_QUIET = {"RAY_BACKEND_LOG_LEVEL": "fatal"}  # or Ray logs an error about its own actors


class _Worker:
    """Turns a shard into one of verdicts, by the code that `srlood predict` runs."""

    def __init__(self, model: Path, column: str, keep: Sequence[str]) -> None:
        self.detector, self.column, self.keep = Detector.load(model), column, keep

    def __call__(self, job: dict[str, str]) -> dict[str, str]:
        try:
            texts, target = (
                TextFile(Path(job["source"]), self.column, self.keep),
                Path(job["target"]),
            )
            texts.write_results(self.detector.predict_chunks, self.detector.schema(), target)
        except (InputError, OSError) as error:  # Ray would bury it in tracebacks
            return {"error": str(error)}
        return {"error": ""}


def predict_shards(
    model: Path,
    source: Path,
    target: Path,
    column: str = "text",
    keep: Sequence[str] = (),
    address: str | None = None,
) -> int:
    """For each shard under `source`, one of the same name and row order under `target`.

    Every machine must see the three folders at the same paths. Returns the number of shards.
    """
    model, source = model.resolve(), source.resolve()
    found = (
        file.relative_to(source) for file in source.rglob("*") if file.suffix.lower() == ".parquet"
    )
    shards = sorted(
        name
        for name in found
        if (source / name).is_file() and not any(part[0] in "._" for part in name.parts)
    )
    if not shards:
        raise InputError(f"{source} isn't a folder with .parquet files in it")
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{target} exists: choose a new or empty folder for the verdicts")
    # A wrong column or model should fail before Ray starts.
    TextFile(source / shards[0], column, keep)
    Detector.load(model)

    with _cluster(address) as ray, atomic_folder(target) as draft:
        jobs = [{"source": str(source / name), "target": str(draft / name)} for name in shards]
        workers = min(len(jobs), max(1, int(ray.cluster_resources().get("CPU", 1))))
        done = ray.data.from_items(jobs, override_num_blocks=len(jobs)).map(
            _Worker,
            fn_constructor_args=(model, column, keep),
            compute=ray.data.ActorPoolStrategy(size=workers, max_tasks_in_flight_per_actor=1),
            num_cpus=1,
        )
        for row in done.iter_rows():
            if row["error"]:
                raise InputError(row["error"])
        if missing := [name for name in shards if not (draft / name).is_file()]:
            raise InputError(f"{missing[0]} wasn't written here: do all machines share {target}?")
    return len(shards)


@contextmanager
def _cluster(address: str | None) -> Iterator[Any]:
    with patch.dict(os.environ, _QUIET | ({} if address else _LOCAL)):
        with extra_needed("ray"):
            import ray
            import ray.data

        quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
        if address:
            ray.init(address, **quiet)
        else:
            # Ray has no switch for this process, which asks cloud metadata services where it
            # runs, even with the dashboard and usage statistics off.
            with patch("ray._private.node.Node.start_api_server"):
                ray.init("local", include_dashboard=False, **quiet)
        ray.data.DataContext.get_current().enable_progress_bars = False
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        try:
            yield ray
        finally:
            ray.shutdown()

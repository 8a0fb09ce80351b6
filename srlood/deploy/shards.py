"""Prediction over a folder of Parquet shards, by this machine's cores or a Ray cluster."""

import logging
import os
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor
from functools import lru_cache, partial
from pathlib import Path

import joblib

from srlood.atomic import atomic_folder
from srlood.deploy.snapshot import checksum_of, load_snapshot
from srlood.errors import InputError, extra_needed
from srlood.files.rowwise import TextFile
from srlood.ood.detector import Detector
from srlood.persistence import DETECTOR
from srlood.settings import check_device

Job = Callable[[], None]


def predict_shards(
    model: Path,
    source: Path,
    target: Path,
    column: str = "text",
    keep: Sequence[str] = (),
    address: str | None = None,
    workers: int | None = None,
    device: str = "cpu",
) -> int:
    """For each shard under `source`, one of the same name and row order under `target`.

    With `address`, every machine of that Ray cluster must see the three folders at the same paths.
    Returns the number of shards.
    """
    model, source, device = model.expanduser().resolve(), source.resolve(), check_device(device)
    shards = _shards_in(source)
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{target} exists: choose a new or empty folder for the verdicts")
    TextFile(source / shards[0], column, keep)  # a wrong column fails before any worker starts
    with DETECTOR.opened(model) as stored:
        pinned = model, checksum_of(stored.as_stored), device
    del stored  # its files are large

    with atomic_folder(target) as draft:
        jobs: list[Job] = [
            partial(_predict_shard, pinned, source / name, draft / name, column, keep)
            for name in shards
        ]
        if address:
            _run_on_ray(jobs, address, workers or len(jobs), needs_gpu=device != "cpu")
        else:
            _run_here(jobs, workers or (joblib.cpu_count() if device == "cpu" else 1))
        if missing := [name for name in shards if not (draft / name).is_file()]:
            raise InputError(f"{missing[0]} wasn't written here: do all machines share {target}?")
    return len(shards)


def _shards_in(source: Path) -> list[Path]:
    """Largest first, so that no worker is left alone with a large one at the end."""
    found = (
        file.relative_to(source) for file in source.rglob("*") if file.suffix.lower() == ".parquet"
    )
    shards = [
        name
        for name in sorted(found)
        if (source / name).is_file() and not any(part[0] in "._" for part in name.parts)
    ]
    if not shards:
        raise InputError(f"{source} isn't a folder with .parquet files in it")
    return sorted(shards, key=lambda name: -(source / name).stat().st_size)


@lru_cache(1)
def _loaded(model: Path, checksum: str, device: str) -> Detector:
    snapshot = load_snapshot(model, device)
    if snapshot.checksum != checksum:
        raise InputError(f"{model} changed during the run, or differs between machines")
    return snapshot.detector


def _predict_shard(
    model: tuple[Path, str, str], source: Path, target: Path, column: str, keep: Sequence[str]
) -> None:
    """By the code that `srlood predict` runs."""
    detector = _loaded(*model)
    TextFile(source, column, keep).write_results(detector.predict_chunks, detector.schema(), target)


def _run_here(jobs: list[Job], workers: int) -> None:
    """joblib shares the cores out among its processes, and ends them all when one job fails."""
    try:
        joblib.Parallel(min(workers, len(jobs)), batch_size=1)(joblib.delayed(j)() for j in jobs)
    except BrokenExecutor:
        raise InputError("a worker was killed: if memory ran out, lower --workers") from None


def _run_on_ray(jobs: list[Job], address: str, workers: int, needs_gpu: bool) -> None:
    """Only joins: a cluster that Ray starts asks cloud metadata services, whatever its settings."""
    if "local" in (address, address == "auto" and os.environ.get("RAY_ADDRESS")):
        raise InputError("srlood starts no Ray cluster: leave out --address to use this machine")
    with extra_needed("ray"):
        import ray
        from ray.exceptions import RayError, RayTaskError

    ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    try:
        if needs_gpu and not ray.cluster_resources().get("GPU"):
            raise InputError("the cluster has no GPU: leave out --device")
        # Unless told otherwise, Ray ends a GPU worker after each task, and its model with it.
        task = ray.remote(num_cpus=1, num_gpus=int(needs_gpu), max_calls=0)(_run)
        waiting, running = jobs[::-1], list[ray.ObjectRef]()
        while waiting or running:
            while waiting and len(running) < workers:
                running.append(task.remote(waiting.pop()))
            done, running = ray.wait(running)
            ray.get(done)
    except RayTaskError as error:
        if isinstance(error.cause, InputError | OSError):  # Ray buries it in a traceback
            raise InputError(str(error.cause)) from None
        raise
    except RayError as error:
        raise InputError(f"the Ray cluster failed: {error}") from None
    finally:
        ray.shutdown()


def _run(job: Job) -> None:
    job()

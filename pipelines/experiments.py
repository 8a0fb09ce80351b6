"""Many DVC experiments from one command, on DVC's own queue with a worker for each device."""

import os
import subprocess
import time
from itertools import product
from pathlib import Path
from typing import Annotated
from uuid import uuid4

import dvc.api
import pandas as pd
import torch
import typer
from dvc.repo import Repo

from research.params import OWN_MODELS
from srlood.atomic import write_text
from srlood.errors import InputError, plain_messages
from stages.params import load_params

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True)

SWEEP = Path("metrics/sweep.csv")
WORKER_PATIENCE = 120  # seconds

Preset = Annotated[str, typer.Argument(help="A preset of params.yaml, or `run` as it stands.")]
Devices = Annotated[
    str | None,
    typer.Option(help="Such as 0,1 or cpu,cpu. Default: run.train.device, or else every GPU."),
]
Overrides = Annotated[list[str] | None, typer.Option("-S", help="As for `dvc exp run`.")]
Pull = Annotated[bool, typer.Option("--pull", help="Take finished stages from the DVC remote.")]


@app.command()
def spread(
    preset: Preset, devices: Devices = None, overrides: Overrides = None, pull: Pull = False
) -> None:
    """Run a preset's whole matrix in parallel, and report on it."""
    _prepare(preset, overrides or [], pull)
    run = load_params().run
    # Small experiments: DVC's bookkeeping for each stage grows with the number of stages.
    jobs = [
        [f"run.datasets=['{d}']", f"run.seeds=[{s}]"] for d, s in product(run.datasets, run.seeds)
    ]
    _run_queue(jobs, devices, pull)
    _dvc("repro")  # finds every run in the run cache


@app.command()
def sweep(
    preset: Preset,
    values: Annotated[str, typer.Option(help="Of mask_prob.")] = "0.3,0.5,0.7",
    devices: Devices = None,
    overrides: Overrides = None,
) -> None:
    """Run srlood at several values of mask_prob, and plot its AUROC."""
    _prepare(preset, overrides or [], pull=False)
    only_srlood = "run.methods=[{name: srlood, mask_key: mask_prob}]"
    names = _run_queue([[f"mask_prob={v}", only_srlood] for v in values.split(",")], devices, False)
    rows = [
        {"panel": id_set, "line": scorer, "mask_prob": float(value), **figures}
        for value, name in zip(values.split(","), names, strict=True)
        for id_set, methods in dvc.api.metrics_show("metrics/summary.json", rev=name).items()
        for scorer, figures in methods["srlood"].items()
        if scorer != "accuracy"
    ]
    write_text(SWEEP, pd.DataFrame(rows).to_csv(index=False))
    _dvc("plots", "show", str(SWEEP), "-t", "metrics/lines.json", "-x", "mask_prob", "-y", "auroc")


def _dvc(*arguments: str, environment: dict[str, str] | None = None) -> None:
    if subprocess.run(["dvc", *arguments], env=os.environ | (environment or {})).returncode:
        raise InputError(f"`dvc {' '.join(arguments)}` failed")


def _options(overrides: list[str], pull: bool) -> list[str]:
    return [part for override in overrides for part in ("-S", override)] + ["--pull"] * pull


def _prepare(preset: str, overrides: list[str], pull: bool) -> None:
    """Switch to the preset, and download and annotate once instead of once a worker."""
    with Repo() as repo:
        if repo.experiments.celery_queue.worker_status():
            raise InputError("DVC's queue has workers already: wait, or run `dvc queue stop`")
    switch = [] if preset == "run" else [f"run=${{{preset}}}"]
    _dvc("exp", "run", "annotate", *_options(switch + overrides, pull))


def worker_gpus(devices: str | None, setting: str) -> list[str | None]:
    """CUDA_VISIBLE_DEVICES for each worker, given --devices and the `device` setting.

    It is None where the setting names one device, whose number must keep its meaning.
    """
    if not devices:
        if setting not in ("auto", "cuda"):
            return ["" if setting == "cpu" else None]
        gpus = os.environ.get("CUDA_VISIBLE_DEVICES")
        return [*(gpus or ",".join(map(str, range(torch.cuda.device_count())))).split(",")]
    kinds = {"cpu" if device == "cpu" else "cuda" for device in devices.split(",")}
    if setting != "auto" and kinds != {setting}:
        raise InputError(
            f"--devices {devices} conflicts with run.train.device, which is {setting}: set that "
            "to auto, or leave out --devices"
        )
    return ["" if device == "cpu" else device for device in devices.split(",")]


def _run_queue(jobs: list[list[str]], devices: str | None, pull: bool) -> list[str]:
    """Run an experiment for each list of overrides, and return their names."""
    workers = worker_gpus(devices, load_params().run.train.device)[: len(jobs)]
    names = [f"job-{uuid4().hex[:8]}" for _ in jobs]
    # Queued experiments see only what git tracks, so users' own tables and models are copied in.
    untracked = ["git", "ls-files", "--others", "--directory", "-z", "data/own", str(OWN_MODELS)]
    copies = [
        f"--copy-paths={p}" for p in subprocess.check_output(untracked, text=True).split("\0") if p
    ]
    for name, job in zip(names, jobs, strict=True):
        _dvc("exp", "run", "--queue", "--name", name, *copies, *_options(job, pull))
    with Repo() as repo:
        queue = repo.experiments.celery_queue
        threads = {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // len(workers)))}
        for count, gpu in enumerate(workers, 1):
            environment = threads | ({} if gpu is None else {"CUDA_VISIBLE_DEVICES": gpu})
            _dvc("queue", "start", "-j", str(count), environment=environment)
            # Until it answers, the next call would start it again, on the next device.
            deadline = time.monotonic() + WORKER_PATIENCE
            while len(queue.worker_status()) < count and time.monotonic() < deadline:
                time.sleep(0.5)
        typer.echo(f"{len(jobs)} jobs on {len(workers)} workers: see `dvc queue status`", err=True)
        # A busy worker can miss a roll call, so only a long silence means that all are gone.
        deadline = time.monotonic() + WORKER_PATIENCE
        while time.monotonic() < deadline:
            if queue.worker_status():
                deadline = time.monotonic() + WORKER_PATIENCE
            elif set(names) <= {entry.name for entry, _ in queue.iter_done()}:
                break
            time.sleep(2)
        finished = {entry.name for entry, _ in queue.iter_success()}
    if failed := [name for name in names if name not in finished]:
        raise InputError(f"{len(failed)} jobs didn't finish: see `dvc queue logs {failed[0]}`")
    return names


if __name__ == "__main__":
    with plain_messages():
        app()

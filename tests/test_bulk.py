import shutil
import signal
import subprocess
import sys
import time
from inspect import signature
from types import SimpleNamespace

import pandas as pd
import pytest
import ray
from ray.exceptions import RayTaskError

from srlood import Detector
from srlood.deploy import shards as bulk
from srlood.deploy import snapshot

REAL_REMOTE = ray.remote
SRLOOD = [sys.executable, "-m", "srlood"]


@pytest.fixture
def shards(tmp_path, detector, far):
    parts = {
        "a.parquet": far,
        "day=2/b.parquet": detector.fitted_texts["text"],
        "empty.parquet": [],
    }
    for name, texts in parts.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        table = pd.DataFrame({"text": texts}, dtype=str).reset_index(drop=True)
        table.reset_index(names="id").to_parquet(tmp_path / "in" / name)
    (tmp_path / "in/_SUCCESS").touch()
    return parts


class FakeRay:
    """The public functions that `bulk` calls. Tasks are pickled as by Ray, and run when asked."""

    def __init__(self, monkeypatch):
        self.resources, self.most_running, self.address = {"CPU": 4}, 0, None
        for name in ("init", "shutdown", "cluster_resources", "remote", "wait", "get"):
            monkeypatch.setattr(ray, name, self._checked(getattr(ray, name), getattr(self, name)))

    def _checked(self, real, fake):
        def call(*arguments, **options):
            signature(real).bind(*arguments, **options)
            return fake(*arguments, **options)

        return call

    def init(self, address, **_):
        self.address = address

    def shutdown(self):
        self.is_shut_down = True

    def cluster_resources(self):
        return self.resources

    def remote(self, **options):
        self.options = options

        def decorate(function):
            REAL_REMOTE(**options)(function)  # which checks the options, and starts nothing
            return SimpleNamespace(remote=lambda job: ray.cloudpickle.dumps((function, job)))

        return decorate

    def wait(self, tasks):
        self.most_running = max(self.most_running, len(tasks))
        return tasks[-1:], tasks[:-1]

    def get(self, tasks):
        for function, job in map(ray.cloudpickle.loads, tasks):
            try:
                function(job)
            except Exception as error:
                raise RayTaskError("task", "Traceback", error).as_instanceof_cause() from None


@pytest.fixture
def cluster(monkeypatch):
    return FakeRay(monkeypatch)


def assert_as_predicted(folder, detector, shards):
    assert len(list(folder.rglob("*.*"))) == len(shards)
    for name, texts in shards.items():
        expected = detector.predict(list(texts)).reset_index(names="id").astype({"id": "Int64"})
        pd.testing.assert_frame_equal(pd.read_parquet(folder / name), expected, atol=1e-4)


def test_processes_give_what_one_process_gives(saved, detector, shards, tmp_path):
    options = ["--out", tmp_path / "out", "--keep", "id", "--workers", "2"]
    subprocess.run([*SRLOOD, "bulk", saved, tmp_path / "in", *options], check=True)
    assert_as_predicted(tmp_path / "out", detector, shards)


def test_a_cluster_gives_the_same(srlood, cluster, saved, detector, shards, tmp_path):
    options = ["--out", tmp_path / "out", "--keep", "id", "--workers", 2, "--address", "auto"]
    srlood("bulk", saved, tmp_path / "in", *options)
    assert_as_predicted(tmp_path / "out", detector, shards)
    assert (cluster.address, cluster.most_running, cluster.is_shut_down) == ("auto", 2, True)


def test_gpus_are_left_alone_unless_asked_for(
    srlood, cluster, saved, shards, tmp_path, monkeypatch
):
    devices = []

    def load_snapshot(model, device):
        devices.append(device)
        return snapshot.load_snapshot(model, "cpu")

    monkeypatch.setattr(bulk, "load_snapshot", load_snapshot)
    bulk._loaded.cache_clear()
    command = ["bulk", saved, tmp_path / "in", "--address", "auto", "--out"]
    assert "no GPU" in srlood(*command, tmp_path / "a", "--device", "cuda", status=2)
    cluster.resources["GPU"] = 1
    srlood(*command, tmp_path / "b")
    assert (devices, cluster.options["num_gpus"]) == (["cpu"], 0)
    srlood(*command, tmp_path / "c", "--device", "cuda")
    assert (devices, cluster.options["num_gpus"]) == (["cpu", "cuda"], 1)


@pytest.mark.parametrize("address", ["local", "auto"])
def test_no_cluster_is_started(srlood, cluster, saved, shards, tmp_path, monkeypatch, address):
    monkeypatch.setenv("RAY_ADDRESS", "local")
    options = ["--out", tmp_path / "out", "--address", address]
    assert "starts no Ray cluster" in srlood("bulk", saved, tmp_path / "in", *options, status=2)
    assert cluster.address is None


@pytest.mark.parametrize("where", [("--workers", 2), ("--address", "auto")])
def test_a_bad_shard_is_named_and_leaves_no_output(srlood, cluster, saved, shards, tmp_path, where):
    (tmp_path / "in/z.parquet").write_text("not Parquet")
    message = srlood("bulk", saved, tmp_path / "in", "--out", tmp_path / "out", *where, status=2)
    assert "z.parquet isn't a readable Parquet file" in message and "Traceback" not in message
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_a_model_that_changes_mid_run_is_refused(srlood, cluster, saved, shards, tmp_path):
    model = shutil.copytree(saved, tmp_path / "model")
    changed = Detector.load(model).calibrate(reject_rate=0.3)
    ray.init = lambda *_, **__: changed.save(model)  # the fixture restores it
    options = ["--out", tmp_path / "out", "--address", "auto"]
    assert "changed during the run" in srlood("bulk", model, tmp_path / "in", *options, status=2)


def test_bad_arguments_fail_before_workers_start(srlood, saved, shards, tmp_path):
    new = ["--out", tmp_path / "out"]
    for arguments, message in [
        ([tmp_path / "in", "--out", tmp_path / "in/out"], "apart"),
        ([tmp_path / "in", "--out", tmp_path], "new or empty"),
        ([tmp_path / "in/a.parquet", *new], "isn't a folder"),
        ([tmp_path / "in", *new, "--text-column", "body"], "no column 'body'"),
    ]:
        assert message in srlood("bulk", saved, *arguments, status=2)


def test_a_killed_run_leaves_nothing_that_looks_complete(saved, tmp_path):
    command = [*SRLOOD, "predict", saved, "-", "--output", tmp_path / "out.csv"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        process.stdin.write(b"where is my order\n" * 5000)
        process.stdin.flush()
        while process.poll() is None and not any(f.stat().st_size for f in tmp_path.iterdir()):
            time.sleep(0.1)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert [(file.name[0], file.suffix) for file in tmp_path.iterdir()] == [(".", ".partial")]

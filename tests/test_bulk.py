import signal
import subprocess
import sys
import time

import pandas as pd
import pytest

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


def test_ray_gives_what_one_process_gives(saved, detector, shards, tmp_path):
    options = ["--out", tmp_path / "out", "--keep", "id"]
    subprocess.run([*SRLOOD, "bulk", saved, tmp_path / "in", *options], check=True)
    assert len(list((tmp_path / "out").rglob("*.*"))) == len(shards)
    for name, texts in shards.items():
        found = pd.read_parquet(tmp_path / "out" / name)
        expected = detector.predict(list(texts)).reset_index(names="id").astype({"id": "Int64"})
        pd.testing.assert_frame_equal(found, expected, atol=1e-4)


def test_a_bad_shard_is_named_and_leaves_no_output(saved, shards, tmp_path):
    (tmp_path / "in/z.parquet").write_text("not Parquet")
    command = [*SRLOOD, "bulk", saved, tmp_path / "in", "--out", tmp_path / "out"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2 and "z.parquet isn't a readable Parquet file" in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_bad_arguments_fail_before_ray_starts(srlood, saved, shards, tmp_path):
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

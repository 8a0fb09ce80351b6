"""`--keep`: the input's own columns, beside the results."""

import csv
import json
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

BIG = 2**62 + 1  # no float holds it


def test_ids_stay_with_their_texts_across_chunks_and_empty_rows(srlood, saved, tmp_path):
    lines = [f"{n:05};order {n};mine\n" + "\n" * (n % 7 == 0) for n in range(2100)]
    (tmp_path / "in.csv").write_text("Tickets\nID;Text;Label\n" + "".join(lines))
    keep = ["--keep", "id", "--keep", "label", "--keep", "TEXT", "--keep", "id"]
    rows = list(map(json.loads, srlood("predict", saved, tmp_path / "in.csv", *keep).splitlines()))
    assert list(rows[0])[:4] == ["id", "input_label", "text", "label"]
    found = [(row["id"], row["text"], row["input_label"]) for row in rows]
    assert found == [(f"{n:05}", f"order {n}", "mine") for n in range(2100)]


def test_parquet_types_survive_in_every_output(srlood, saved, tmp_path):
    noon = datetime(2020, 1, 2, 12, tzinfo=UTC)
    given = pa.table({"id": [BIG, None], "=at, utc": [noon, None], "text": ["a", "b"]})
    pq.write_table(given, tmp_path / "in.parquet")
    command = ["predict", saved, tmp_path / "in.parquet", "--keep", "id", "--keep", "=at, utc"]
    for name in ("out.parquet", "out.csv"):
        srlood(*command, "--output", tmp_path / name)
    assert pq.read_table(tmp_path / "out.parquet", columns=given.column_names).equals(given)
    rows = [row[:2] for row in csv.reader((tmp_path / "out.csv").read_text().splitlines())]
    assert rows == [["id", "'=at, utc"], [str(BIG), str(noon)], ["", ""]]
    rows = [list(json.loads(line).values())[:2] for line in srlood(*command).splitlines()]
    assert rows == [[BIG, str(noon)], [None, None]]


def test_cells_of_mixed_types_become_text_in_parquet(srlood, tmp_path):
    ids = [7, "x", None, float("nan")]
    lines = [json.dumps({"id": key, "text": "Dogs bark."}) + "\n" for key in ids]
    (tmp_path / "in.jsonl").write_text("".join(lines))
    srlood("roles", tmp_path / "in.jsonl", "--keep", "id", "--output", tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet")["id"].to_pylist() == ["7", "x", None, None]
    lines = srlood("roles", tmp_path / "in.jsonl", "--keep", "id").splitlines()
    assert [json.loads(line)["id"] for line in lines] == [7, "x", None, None]


@pytest.mark.parametrize("name", ["in.csv", "in.txt"])
def test_a_missing_column_is_named(srlood, saved, tmp_path, name):
    (tmp_path / name).write_text("text\nhello\n")
    error = srlood("predict", saved, tmp_path / name, "--keep", "id", status=2)
    assert "no column 'id'" in error and "--keep" in error

"""`--keep`: the input's own columns, beside the results."""

import csv
import json
from datetime import UTC, datetime

import pandas as pd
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
    assert pd.read_parquet(tmp_path / "out.parquet")["id"].dropna().tolist() == [BIG]
    rows = [
        row[:2] for row in csv.reader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())
    ]
    assert rows == [["id", "'=at, utc"], [str(BIG), str(noon)], ["", ""]]
    rows = [list(json.loads(line).values())[:2] for line in srlood(*command).splitlines()]
    assert rows == [[BIG, str(noon)], [None, None]]


def test_json_lines_may_hold_anything_or_nothing(srlood, tmp_path):
    ids = [7, "x\ud83d", float("inf"), {"a": [1, float("nan")]}]
    records = [{"text": "Dogs bark."}] + [{"ID": key, "text": "Dogs bark."} for key in ids]
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, records)))
    command = ["roles", tmp_path / "in.jsonl", "--keep", "id"]
    found = [json.loads(line)["id"] for line in srlood(*command).splitlines()]
    assert found == [None, 7, "x?", None, {"a": [1, None]}]
    srlood(*command, "--output", tmp_path / "out.parquet")
    found = pq.read_table(tmp_path / "out.parquet")["id"].to_pylist()
    assert found == [None, "7", "x?", None, '{"a": [1, null]}']


def test_earlier_results_can_be_judged_again(srlood, saved, tmp_path):
    (tmp_path / "in.csv").write_text("input_label,text,label\nmine,hello,earlier\n")
    keep = ["--keep", "label", "--keep", "input_label"]
    row = json.loads(srlood("predict", saved, tmp_path / "in.csv", *keep))
    assert (row["input_input_label"], row["input_label"]) == ("earlier", "mine")


def test_rows_above_a_late_header_are_not_lost(srlood, saved, tmp_path):
    (tmp_path / "in.csv").write_text("id,message\n1,hello\n2,bye\nid,text\n3,x\n")
    assert "row 4" in srlood("predict", saved, tmp_path / "in.csv", "--keep", "id", status=2)


@pytest.mark.parametrize(
    ("name", "content"),
    [("in.csv", "text\nhi"), ("in.txt", "text\tb\nhi"), ("in.jsonl", '{"text": "hi"}')],
)
def test_a_missing_column_is_named(srlood, saved, tmp_path, name, content):
    (tmp_path / name).write_text(content)
    error = srlood("predict", saved, tmp_path / name, "--keep", "id", status=2)
    assert "no column 'id'" in error and "--keep" in error

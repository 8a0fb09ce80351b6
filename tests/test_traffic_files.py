import codecs
import csv
import json
import tracemalloc
from functools import partial

import pandas as pd
import pytest
from openpyxl import Workbook

from srlood import InputError
from srlood.files.candidates import REVIEW_SCHEMA, SCHEMA
from srlood.files.examples import read_examples
from srlood.files.output import write_chunks
from srlood.files.traffic import read_traffic
from srlood.ood.logs import log_rows

REVIEW = pd.DataFrame(
    [
        ["=1+1 ça 🙂", "sum", "sum", "random"],
        ["'tis", None, "x", "chosen"],
        ["@bot", "+1 ", "x", "chosen"],
    ],
    columns=REVIEW_SCHEMA.names,
)


def write(tmp_path, name, content):
    (tmp_path / name).write_text(content, encoding="utf-8")
    return tmp_path / name


@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet", "xlsx"])
@pytest.mark.parametrize("names", [(), ("message", "topic")])
def test_a_review_comes_back_as_it_went(tmp_path, ending, names):
    path = tmp_path / f"todo.{ending.replace('xlsx', 'csv')}"
    write_chunks([REVIEW], path, REVIEW_SCHEMA)
    if ending == "xlsx":  # as a spreadsheet opens the CSV file, and saves it
        assert path.read_bytes().startswith(codecs.BOM_UTF8 + b"text,")
        book = Workbook()
        for row in csv.reader(path.read_text(encoding="utf-8-sig").splitlines()):
            book.active.append([cell or None for cell in row])
        book.save(path := tmp_path / "todo.xlsx")
    rows = [("=1+1 ça 🙂", "sum", True), ("'tis", None, False), ("@bot", "+1", False)]
    assert list(read_traffic(path, *names)) == rows
    assert read_examples(path, *names)[:2] == (["=1+1 ça 🙂", "@bot"], ["sum", "+1"])


def test_discovered_texts_are_no_fair_sample(tmp_path):
    table = pd.DataFrame([["-x", "new", 1, 3], ["y", None, 1, 1]], columns=SCHEMA.names)
    write_chunks([table], tmp_path / "a.csv", SCHEMA)
    assert list(read_traffic(tmp_path / "a.csv")) == [("-x", "new", False), ("y", None, False)]


@pytest.mark.parametrize(
    ("name", "content", "rows"),
    [
        ("a.txt", "a, b\n\n'=c\n", [("a, b", None), ("", None), ("'=c", None)]),
        ("a.txt", "utterance\tlabel\na\tx\n", [("a", "x")]),
        ("a.txt", "__label__x a\n", [("a", "x")]),
        ("a.csv", "Log\n\nid,Text,Label\n1,'=a, \n2,b, x\n", [("'=a", None), ("b", "x")]),
        ("a.csv", "text\na, b\n", [("a, b", None)]),
        ("a.csv", "text,group,count,count,sample\na,1,2,3,4\n", [("a", None)]),
        ("a.jsonl", '{"text": 1}\n{"label": ["x"], "text": "b"}', [("1", None), ("b", "x")]),
        ("a.json", '["a", "b"]', [("a", None), ("b", None)]),
        ("a.yml", "nlu:\n- intent: x\n  examples: |\n    - [a](b)", [("a", "x")]),
    ],
)
def test_labels_are_optional(tmp_path, name, content, rows):
    assert list(read_traffic(write(tmp_path, name, content))) == [(*row, True) for row in rows]


def test_guesses_are_not_labels(tmp_path, caplog):
    header = "input_label,text,label,confidence,score,p_value,is_ood\n"
    path = write(tmp_path, "a.csv", header + "true,'=a,guess,1,0,1,False\n" * 2)
    assert list(read_traffic(path)) == [("=a", None, True)] * 2
    assert caplog.text.count("output of `srlood predict`") == 1
    assert next(read_traffic(path, label_column="input_label")).label == "true"
    path = write(tmp_path, "b.csv", "text,intent\na,guess\n")
    assert next(read_traffic(path)).label is None and "--label-column intent" in caplog.text


@pytest.mark.parametrize("column", ["label", "topic"])
def test_a_label_that_an_annotator_rejected_is_not_learnt(tmp_path, caplog, column):
    rows = [{"text": "a", column: "x", "answer": answer} for answer in ("accept", "reject")]
    path = write(tmp_path, "a.json", json.dumps(rows))
    assert [row.label for row in read_traffic(path, label_column=column)] == ["x", None]
    assert "reject or ignore" in caplog.text


def test_an_annotation_tools_classes_are_named_and_can_be_read(tmp_path, caplog):
    path = write(tmp_path, "a.jsonl", '{"text": "a", "cats": ["x"]}')
    assert next(read_traffic(path)).label is None and "--label-column cats" in caplog.text
    assert next(read_traffic(path, label_column="cats")).label == "x"


@pytest.mark.parametrize(
    ("content", "column", "message"),
    [
        ("text\na\n", "topic", "no column 'topic'"),
        ("text,label,Label\na,b,c", "label", "than one"),
        ("text,suggestion,sample\na,b,chosen.", "label", "must stay"),
    ],
)
def test_a_bad_log_fails_at_once(tmp_path, content, column, message):
    with pytest.raises(InputError, match=message):
        read_traffic(write(tmp_path, "a.csv", content), label_column=column)


@pytest.fixture(params=["csv", "frame"])
def rows_of(request, tmp_path):
    def rows_of(table):
        table.to_csv(tmp_path / "log.csv", index=False)
        is_file = request.param == "csv"
        return list(read_traffic(tmp_path / "log.csv") if is_file else log_rows(table, "log"))

    return rows_of


def test_our_tables_may_be_joined_to_a_log(rows_of):
    parts = [
        {"text": "logged", "label": "x"},
        {"text": "found", "label": "x", "group": 1, "count": 2},
        {"text": "drawn", "label": "x", "suggestion": "y", "sample": "Random"},
        {"text": "picked", "label": "x", "suggestion": "y", "sample": "Chosen "},
        {"text": "judged", "label": "x", "is_ood": False},
    ]
    assert rows_of(pd.concat(pd.DataFrame([part]) for part in parts)) == [
        ("logged", "x", True),
        ("found", "x", False),
        ("drawn", "x", True),
        ("picked", "x", False),
        ("judged", None, True),
    ]


@pytest.mark.parametrize(
    ("labels", "is_fair"),
    [("x" * 10 + " " * 10, True), (" " + "x" * 19, True), (" " * 20, True), (" xxx" * 5, False)],
)
def test_random_rows_that_were_labelled_selectively_are_no_fair_sample(
    rows_of, caplog, labels, is_fair
):
    review = pd.DataFrame({"text": "a", "label": [*labels, " ", "x"], "suggestion": "y"})
    review["sample"] = ["random"] * 20 + ["chosen"] * 2
    rows = rows_of(pd.concat([pd.DataFrame({"text": ["b"] * 2040}), review]))
    assert [row.is_fair for row in rows] == [True] * 2040 + [is_fair] * 20 + [False] * 2
    assert [row.label or " " for row in rows[2040:]] == review["label"].tolist()
    assert ("5 of the first 20 `random` rows" in caplog.text) != is_fair


def test_beside_a_table_a_log_has_options_of_its_own(tmp_path, caplog):
    path = write(tmp_path, "a.csv", "message,truth,intent,label,is_ood\na,x,y,z,False\n")
    read = partial(read_traffic, path, beside_table=True)
    with pytest.raises(InputError, match="--traffic-text-column"):
        read()
    assert next(read("message", "truth")).label == "x" and not caplog.text
    assert next(read("message", "topic")).label is None
    assert "--traffic-label-column intent" in caplog.text
    path = write(tmp_path, "b.csv", "text,truth\na,x\n")
    assert next(read_traffic(path, "text", "turth", beside_table=True)).label is None
    assert "no column 'turth'" in caplog.text


def test_a_log_is_never_held_whole(tmp_path):
    path = write(tmp_path, "a.csv", "text,label\n" + f"{'word ' * 100},x\n" * 30_000)
    tracemalloc.start()
    try:
        assert sum(1 for _ in read_traffic(path)) == 30_000
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 3
    finally:
        tracemalloc.stop()

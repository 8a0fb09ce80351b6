import codecs
import csv
import tracemalloc

import pandas as pd
import pytest
from openpyxl import Workbook

from srlood import InputError
from srlood.files.candidates import REVIEW_SCHEMA, SCHEMA
from srlood.files.examples import read_examples
from srlood.files.output import write_chunks
from srlood.files.traffic import read_traffic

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


def test_a_log_is_never_held_whole(tmp_path):
    path = write(tmp_path, "a.csv", "text,label\n" + f"{'word ' * 100},x\n" * 30_000)
    tracemalloc.start()
    try:
        assert sum(1 for _ in read_traffic(path)) == 30_000
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 3
    finally:
        tracemalloc.stop()

import json
import re
from zipfile import ZipFile

import pandas as pd
import pytest
from openpyxl import Workbook

from srlood import InputError
from srlood.files.rowwise import TextFile
from srlood.files.tables import read_columns

ROWS = [["NA", "null"], ['Hi, "you"; ça va', "007"], ["None", "NA"]]
COLUMNS = [list(column) for column in zip(*ROWS, strict=True)]
CLEAN = 'text,label\nNA,null\n"Hi, ""you""; ça va",007\nNone,NA\n'
TABS = 'text\tlabel\nNA\tnull\nHi, "you"; ça va\t007\nNone\tNA\n'


def write(tmp_path, name, content):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("clean.csv", CLEAN),
        ("WINDOWS.CSV", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("mac.csv", CLEAN.replace("\n", "\r")),
        ("title.csv", "Tickets, March; final\n\n" + CLEAN),
        ("gaps.csv", CLEAN.replace("null\n", "null\n\n,\n") + ",\n"),
        ("joined.csv", CLEAN.replace("None", "text,label\nNone")),
        ("commas.csv", CLEAN.replace("\n", ",\n").replace("label,", "label")),
        ("case.csv", CLEAN.replace("text,label", " Text , LABEL")),
        ("semi.csv", 'sep=;\nlabel;id;text\nnull;1;NA\n007;2;"Hi, ""you""; ça va"\nNA;3;None'),
        ("tabs.tsv", TABS),
        ("tabs.txt", TABS),
        ("a.jsonl", "\n\n".join(json.dumps({"Text": t, "label": c}) for t, c in ROWS)),
    ],
)
def test_files_as_people_save_them(tmp_path, name, content):
    assert read_columns(write(tmp_path, name, content), "text", "label") == COLUMNS


def test_parquet_and_xlsx_keep_types(tmp_path):
    pd.DataFrame({"Text": ["NA", "b\r"], "label": [1, 2]}).to_parquet(tmp_path / "a.parquet")
    book = Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("data")
    for row in (
        ["Tickets"],
        [],
        [None, "Text", "label"],
        [None, "NA", 1],
        [],
        [None, "b_x000D_", 2],
    ):
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    for name in ("a.parquet", "a.xlsx"):
        assert read_columns(tmp_path / name, "text", "label") == [["NA", "b\r"], [1, 2]]
    book.copy_worksheet(sheet)
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="several sheets"):
        read_columns(tmp_path / "a.xlsx", "text", "label")


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("a.txt", "one, two\r\n\r\nthree\u2028four", ["one, two", "", "three\u2028four"]),
        ("a.csv", 'Tickets\ntext\none, two\n""\n"three\nfour"\n', ["one, two", "", "three\nfour"]),
        ("a.csv", "id,text\n1,\n2\n3,x\n", ["", None, "x"]),
        ("a.tsv", 'text\tid\n"open\t1\nsays "hi" to\t2\n', ['"open', 'says "hi" to']),
        ("a.txt", "id\ttext\n1\t two\n", [" two"]),
        ("a.csv", 'id, text\n1, "a, b"\n', ["a, b"]),
        ("a.csv", "text\n", []),
    ],
)
def test_no_text_vanishes(tmp_path, name, content, texts):
    assert list(TextFile(write(tmp_path, name, content), "text").texts()) == texts


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "message;intent\nhi;x\n", "no column 'text'. Columns found: 'message', 'intent'"),
        ("a.csv", "text,Text,label\na,b,c\n", "more than one column"),
        ("a.csv", "text,label\nhi, there,x\n", "row 2 has more cells"),
        ("a.csv", 'text,label\nok,x\n"open,x\nmore,y\n', "line 3"),
        ("a.csv", CLEAN.encode("cp1252"), "UTF-8"),
        ("a.csv", CLEAN.encode("utf-16"), "UTF-8"),
        ("a.csv", "text,label\nok,x\nhi, there,\n", "row 3 has more cells"),
        ("a.tsv", 'text\tlabel\n"where\tx\nthe 55"\ty\n', "line 2.*whole rows"),
        ("a.jsonl", '{"text": ["a"], "label": 1}', "line 1.*one value"),
        ("a.csv", "text,label\n", "no rows"),
        ("a.csv", "", "Columns found: none"),
        ("a.jsonl", '{"text": "a", "label": 1}\n[1]\n', "line 2"),
        ("a.parquet", "text", "readable Parquet"),
        ("a.xlsx", "text", "readable xlsx"),
        ("a.xls", "text", "must end in"),
    ],
)
def test_bad_files_name_the_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read_columns(write(tmp_path, name, content), "text", "label")


def test_a_cell_that_says_text_is_not_taken_for_the_header(tmp_path):
    file = write(tmp_path, "a.csv", "Message,Channel\nhi,email\nrefund,text\nbye,chat\n")
    with pytest.raises(InputError, match="row 3.*'Message', 'Channel'"):
        read_columns(file, "text")


@pytest.mark.parametrize(
    ("content", "columns", "cells"),
    [
        ("Utterance,Intent\na,b\n", ("text", "label"), [["a"], ["b"]]),
        ("sentence,text,intent,label\n1,a,x,b\n", ("text", "label"), [["a"], ["b"]]),
        ("sentence,utterance\na,b\n", ("text", "utterance"), [["a"], ["b"]]),
        ("Utterance\nid,text\n1,a\n", ("text",), [["a"]]),
        ("utterance,channel\na,text\n", ("text",), [["a"]]),
    ],
)
def test_other_usual_names_are_found_unasked(tmp_path, content, columns, cells):
    assert read_columns(write(tmp_path, "a.csv", content), *columns) == cells


def test_a_row_of_data_that_is_named_as_the_header_is_reported(tmp_path, caplog):
    read_columns(write(tmp_path, "a.csv", "yes,agree\nyep,agree\n"), "yes", "agree")
    assert "seems to have no header" in caplog.text


def test_failed_formulas_and_strict_workbooks(tmp_path):
    book = Workbook()
    for row in (["text", "label"], ["a", "#N/A"], ["#REF!", "b"], ["#N/A", "c"]):
        book.active.append(row)
    book.active["A4"].data_type = "s"  # typed as text
    book.save(tmp_path / "a.xlsx")
    found = read_columns(tmp_path / "a.xlsx", "text", "label")
    assert found == [["a", None, "#N/A"], [None, "b", "c"]]
    with ZipFile(tmp_path / "a.xlsx") as usual, ZipFile(tmp_path / "b.xlsx", "w") as strict:
        for name in usual.namelist():
            names = rb"schemas.openxmlformats.org/(spreadsheetml|officeDocument)/2006"
            strict.writestr(name, re.sub(names, rb"purl.oclc.org/ooxml/\1", usual.read(name)))
    with pytest.raises(InputError, match="Strict Open XML"):
        read_columns(tmp_path / "b.xlsx", "text", "label")

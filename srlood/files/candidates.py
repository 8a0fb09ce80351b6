"""The tables that `discover` and `review` write, and what their rows count for when they return."""

import logging
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from srlood.errors import InputError
from srlood.files import json_files
from srlood.files.fasttext import is_fasttext
from srlood.files.header import ABSENT, OPTIONAL, OTHER_NAMES, Wanted, column_name
from srlood.files.output import without_guard
from srlood.files.tables import in_chunks, read_rows
from srlood.text import quoted

log = logging.getLogger(__name__)

SCHEMA = pa.schema(
    dict.fromkeys(("text", "label"), pa.string()) | dict.fromkeys(("group", "count"), pa.int64())
)
REVIEW_SCHEMA = pa.schema(dict.fromkeys(("text", "label", "suggestion", "sample"), pa.string()))
SAMPLES = ("random", "chosen")
# Columns that say where a row and its label come from.
MARKS = ("group", "count", "suggestion", "sample", "is_ood", *OTHER_NAMES["label"])
MOST_SKIPPED = 0.1  # of a review's random rows, up to the last that has a label


class TableRow(NamedTuple):
    text: Any
    label: Any
    is_fair: bool  # False if it was chosen for what it says, and so can't stand for the traffic


class MarkedRow(NamedTuple):
    text: Any
    label: Any
    has_label_column: bool
    marks: dict[str, Any]  # its cells in the columns of MARKS

    @property
    def sample(self) -> str:
        return column_name(self.marks.get("sample", ""))

    @property
    def is_discovered(self) -> bool:
        return self.has_label_column and "group" in self.marks and "count" in self.marks


def column_names(path: Path, text_column: str, label_column: str) -> tuple[str, str]:
    """Our tables have the usual names, whatever the user's other files have."""
    if column_name(text_column) == column_name(label_column):
        raise InputError("the text and label columns must differ")
    given, usual = (text_column, label_column), ("text", "label")
    if given == usual or not path.is_file():
        return given
    is_ours = _has(path, SCHEMA.names) or _has(path, REVIEW_SCHEMA.names)
    return usual if (is_ours or is_fasttext(path)) and not _has(path, given) else given


def _has(path: Path, names: Iterable[str]) -> bool:
    try:
        next(read_rows(path, dict.fromkeys(names, "--text-column")), None)
    except InputError:
        return False
    return True


def marked_rows(path: Path, columns: Wanted) -> Iterator[MarkedRow]:
    """The text and label `columns` of any table, without the guard of a CSV file of ours."""
    is_json = path.suffix.lower() in json_files.ENDINGS
    names = [*MARKS, *(("answer", *json_files.CLASS_KEYS) * is_json)]
    names = [name for name in names if name not in map(column_name, columns)]
    # Only CSV is written with a guard, but it may come back as any of a spreadsheet's formats.
    is_guarded = not is_json and path.suffix.lower() != ".parquet"
    for text, label, *cells in read_rows(path, {**columns, **dict.fromkeys(names, OPTIONAL)}):
        marks = {} if cells.count(ABSENT) == len(cells) else filled_marks(names, cells)
        row = MarkedRow(text, None if label is ABSENT else label, label is not ABSENT, marks)
        if (
            marks
            and is_guarded
            and (row.is_discovered or row.sample in SAMPLES or "is_ood" in marks)
        ):
            row = row._replace(text=without_guard(text), label=without_guard(row.label))
        yield row


def filled_marks(names: Iterable[str], cells: Iterable[Any]) -> dict[str, Any]:
    """Where one of our tables has been joined to a log, the log's rows have blank ones."""
    return {
        name: cell
        for name, cell in zip(names, cells, strict=True)
        if not (cell is ABSENT or cell is None or (isinstance(cell, str) and not cell))
    }


def traffic_rows(
    rows: Iterable[MarkedRow], where: object, label_column: str, advice: str
) -> Iterator[TableRow]:
    """Which labels of a log count, and which rows are fair. A blank label must be None.

    `advice` says how to name the column {} as that of the labels.
    """
    notes, label_column = set(), column_name(label_column)

    def judged(row: MarkedRow) -> TableRow:
        if not row.marks and (row.has_label_column or label_column == "label"):  # most logs
            return TableRow(row.text, row.label, True)
        if "suggestion" in row.marks and row.sample not in ("", *SAMPLES):
            found = quoted(row.sample)
            raise InputError(f"{where}: `sample` must stay random or chosen, not {found}")
        if (note := _why_unlabelled(row, label_column, advice)) and note not in notes:
            notes.add(note)
            log.warning("%s %s", where, note)
        is_fair = not row.is_discovered and row.sample != "chosen"
        return TableRow(row.text, None if note else row.label, is_fair)

    for is_review, run in groupby(rows, lambda row: "suggestion" in row.marks):
        if not is_review:
            yield from map(judged, run)
            continue
        for review in in_chunks(run):  # a chunk holds the largest review
            is_biased = _is_selective([row for row in review if row.sample == "random"], where)
            for row in review:
                found = judged(row)
                yield found._replace(is_fair=False) if is_biased else found


def _is_selective(drawn: list[MarkedRow], where: object) -> bool:
    """To stop labelling a random sample early leaves it fair, but to skip rows doesn't."""
    labelled = [place for place, row in enumerate(drawn) if row.label is not None]
    reached = labelled[-1] + 1 if labelled else 0
    if is_selective := (skipped := reached - len(labelled)) > MOST_SKIPPED * reached:
        log.warning(
            "%s: %d of the first %d `random` rows are blank, so the others are no fair sample, and "
            "can't set the threshold. Label them all, the right suggestions and unknown texts too",
            *(where, skipped, reached),
        )
    return is_selective


def _why_unlabelled(row: MarkedRow, label_column: str, advice: str) -> str | None:
    """Guesses must never pass for labels."""
    if row.has_label_column:
        if label_column == "label" and "is_ood" in row.marks:
            return (
                "has the column is_ood, like the output of `srlood predict`, so its labels may be "
                "guesses, and aren't read. If they are right, remove that column"
            )
        if row.marks.get("answer") in json_files.REFUSALS:
            return "has rows whose answer is reject or ignore, and their labels aren't read"
        return None
    for name in (*OTHER_NAMES["label"], *json_files.CLASS_KEYS):
        if name in row.marks:
            return (
                f"is read without labels, since a log's {name!r} may be a program's guess. If it "
                f"holds true labels, {advice.format(name)}"
            )
    if label_column != "label":
        return (
            f"has rows with no column {label_column!r}, which are read without labels. If another "
            f"holds them, {advice.format('COLUMN')}"
        )
    return None

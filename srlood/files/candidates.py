"""The tables that `discover` and `review` write, and that come back once they have labels."""

import logging
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from srlood.errors import InputError
from srlood.files import json_files
from srlood.files.fasttext import is_fasttext
from srlood.files.header import ABSENT, OPTIONAL, OTHER_NAMES, Wanted, column_name
from srlood.files.output import without_guard
from srlood.files.tables import read_rows
from srlood.text import quoted

log = logging.getLogger(__name__)

SCHEMA = pa.schema(
    dict.fromkeys(("text", "label"), pa.string()) | dict.fromkeys(("group", "count"), pa.int64())
)
REVIEW_SCHEMA = pa.schema(dict.fromkeys(("text", "label", "suggestion", "sample"), pa.string()))
SAMPLES = ("random", "chosen")
_MARKS = ("group", "count", "suggestion", "sample", "p_value", "is_ood", *OTHER_NAMES["label"])


class TableRow(NamedTuple):
    text: Any
    label: Any
    is_fair: bool  # False if it was chosen for what it says, and so can't stand for the traffic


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


def table_rows(path: Path, columns: Wanted) -> Iterator[TableRow]:
    """The text and label `columns` of any table. Labels are optional in a log, and only there."""
    is_log, notes = OPTIONAL in columns.values(), set()
    marks = [name for name in _MARKS if name not in map(column_name, columns)]
    # Only CSV is written with a guard, but it may come back as any of a spreadsheet's formats.
    is_guarded = path.suffix.lower() not in (*json_files.ENDINGS, ".parquet")
    for text, label, *cells in read_rows(path, {**columns, **dict.fromkeys(marks, OPTIONAL)}):
        has = {name: cell for name, cell in zip(marks, cells, strict=True) if cell is not ABSENT}
        discovered = "group" in has and "count" in has and label is not ABSENT
        predicted = "p_value" in has and "is_ood" in has
        sample = column_name(has.get("sample") or "")
        reviewed = "suggestion" in has and "sample" in has
        if reviewed and is_log and sample not in ("", *SAMPLES):
            raise InputError(f"{path}: `sample` must stay random or chosen, not {quoted(sample)}")
        if is_guarded and (discovered or predicted or reviewed or sample in SAMPLES):
            text, label = without_guard(text), without_guard(label)
        if is_log and (note := _why_unlabelled(label, predicted, has)):
            label = None
            if note not in notes:
                notes.add(note)
                log.warning("%s %s", path, note)
        is_fair = not discovered and sample != "chosen"
        yield TableRow(text, None if label is ABSENT else label, is_fair)


def _why_unlabelled(label: Any, predicted: bool, columns: Collection[str]) -> str | None:
    """Guesses must never pass for labels."""
    if predicted:
        return (
            "is the output of `srlood predict`, so its labels are guesses, and aren't read. If you "
            "have corrected them, remove the column is_ood"
        )
    for name in OTHER_NAMES["label"] if label is ABSENT else ():
        if name in columns:
            return (
                f"is read without labels, since a log's {name!r} may be a program's guess. If it "
                f"holds true labels, give --label-column {name}"
            )
    return None

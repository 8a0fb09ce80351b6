"""A log of what users wrote, in which some rows may have labels, as a stream."""

import logging
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from srlood.files.candidates import TableRow, column_names, table_rows
from srlood.files.examples import read_unless_table
from srlood.files.header import ABSENT, OPTIONAL, column_name
from srlood.files.tables import in_chunks
from srlood.text import Label, as_labels, as_texts

log = logging.getLogger(__name__)


class TrafficRow(NamedTuple):
    text: str
    label: Label | None
    is_fair: bool  # False if it was chosen for what it says, and so can't stand for the traffic


def read_traffic(
    path: Path, text_column: str = "text", label_column: str = "label"
) -> Iterator[TrafficRow]:
    """A row for each of the file's, blank ones too. A bad file fails now, and not on first use."""
    rows = _rows(Path(path), text_column, label_column)
    return chain(list(islice(rows, 1)), rows)


def _rows(path: Path, text_column: str, label_column: str) -> Iterator[TrafficRow]:
    text_column, label_column = column_names(path, text_column, label_column)
    # `intent` and `category` aren't taken unasked: in a log, they often hold a program's guesses.
    is_usual = column_name(label_column) == "label"
    if contents := read_unless_table(path):
        rows = (TableRow(text, label, False, False) for text, label, _ in contents.examples)
    else:
        option = OPTIONAL if is_usual else "--label-column"
        rows = table_rows(path, {text_column: "--text-column", label_column: option})
    has_said = False
    for chunk in in_chunks(rows):
        guessed = [is_usual and row.is_prediction for row in chunk]
        if any(guessed) and not has_said:
            has_said = True
            log.warning(
                "%s is the output of `srlood predict`: its labels are guesses, and aren't read. "
                "If you have corrected them, remove the column is_ood",
                path,
            )
        labels = as_labels(
            None if is_guess or row.label is ABSENT else row.label
            for row, is_guess in zip(chunk, guessed, strict=True)
        )
        texts = as_texts(row.text for row in chunk)
        yield from map(TrafficRow, texts, labels, (not row.is_chosen for row in chunk))

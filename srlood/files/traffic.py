"""A log of what users wrote, in which some rows may have labels, as a stream."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from srlood.files.candidates import TableRow, column_names, table_rows
from srlood.files.examples import read_unless_table
from srlood.files.header import OPTIONAL, column_name
from srlood.files.json_examples import one_label
from srlood.files.tables import in_chunks
from srlood.text import as_labels, as_texts


def read_traffic(
    path: Path, text_column: str = "text", label_column: str = "label", need_labels: bool = True
) -> Iterator[TableRow]:
    """Each row's text, label or None, and fairness. A bad file fails now, not on first use.

    A `label_column` of another name must exist, unless `need_labels` is false.
    """
    rows = _rows(Path(path), text_column, label_column, need_labels)
    return chain(list(islice(rows, 1)), rows)


def _rows(path: Path, text_column: str, label_column: str, need_labels: bool) -> Iterator[TableRow]:
    rows: Iterator[TableRow]
    if contents := read_unless_table(path):
        rows = (TableRow(text, label, True) for text, label, _ in contents.entries)
    else:
        text_column, label_column = column_names(path, text_column, label_column)
        is_needed = need_labels and column_name(label_column) != "label"
        option = "--label-column" if is_needed else OPTIONAL
        rows = table_rows(path, {text_column: "--text-column", label_column: option})
    for chunk in in_chunks(enumerate(rows, 1)):
        texts = as_texts(row.text for _, row in chunk)
        labels = as_labels(
            one_label(label, f"{path}, data row {n}") if isinstance(label, list | dict) else label
            for n, (_, label, _) in chunk
        )
        yield from map(TableRow, texts, labels, (row.is_fair for _, row in chunk))

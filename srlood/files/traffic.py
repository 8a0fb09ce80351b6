"""A log of what users wrote, in which some rows may have labels, as a stream."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from srlood.files.candidates import MarkedRow, TableRow, column_names, marked_rows, traffic_rows
from srlood.files.examples import read_unless_table
from srlood.files.header import OPTIONAL, column_name
from srlood.files.json_examples import one_label
from srlood.files.tables import ROWS_AT_ONCE, in_chunks
from srlood.text import as_labels, as_texts


def read_traffic(
    path: Path, text_column: str = "text", label_column: str = "label", beside_table: bool = False
) -> Iterator[TableRow]:
    """Each row's text, label or None, and fairness. A bad file fails now, not on first use.

    A `label_column` of another name must exist. But a log that is given `beside_table`, as to
    `fit`, may have that name from the table, and has options of its own for its columns.
    """
    if contents := read_unless_table(path := Path(path)):
        rows = (MarkedRow(text, label, True, {}) for text, label, _ in contents.entries)
        return (TableRow(row.text, row.label, True) for row in _cleaned(rows, path))
    text_column, label_column = column_names(path, text_column, label_column)
    prefix = "--traffic-" if beside_table else "--"
    is_optional = beside_table or column_name(label_column) == "label"
    columns = {
        text_column: f"{prefix}text-column",
        label_column: OPTIONAL if is_optional else f"{prefix}label-column",
    }
    advice = f"give {prefix}label-column {{}}"
    found = traffic_rows(_cleaned(marked_rows(path, columns), path), path, label_column, advice)
    return chain(list(islice(found, 1)), found)


def _cleaned(rows: Iterator[MarkedRow], path: Path) -> Iterator[MarkedRow]:
    for number, chunk in enumerate(in_chunks(rows)):
        texts, labels, *rest = zip(*chunk, strict=True)
        single = (
            one_label(label, f"{path}, data row {n}") if isinstance(label, list | dict) else label
            for n, label in enumerate(labels, number * ROWS_AT_ONCE + 1)
        )
        yield from map(MarkedRow, as_texts(texts), as_labels(single), *rest)

"""Finding a table's header among titles and empty rows, and the cells below it."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from srlood.errors import InputError

log = logging.getLogger(__name__)

Row = Sequence[Any]
Wanted = Mapping[str, str]  # column names, each with the option that gave it
KEEP = "--keep"  # such a column is only passed on, so it may hold anything
HEADER_WITHIN = 50  # rows


class Header(NamedTuple):
    """A candidate. Of several, the greatest is the likeliest."""

    columns_found: int
    filled_cells: int
    number: int  # rows above it


def column_name(cell: Any) -> str:
    return str(cell).strip().strip("\ufeff").casefold()


def to_read(columns: Wanted) -> Wanted:
    return {name: option for name, option in columns.items() if option != KEEP}


def _filled(row: Row) -> int:
    return sum(cell is not None and bool(str(cell).strip()) for cell in row)


def positions(header: Row, columns: Wanted, where: object) -> list[int]:
    names = [column_name(cell) for cell in header]
    for column, option in columns.items():
        if names.count(column_name(column)) > 1:
            raise InputError(f"{where} has more than one column named {column!r}")
        if column_name(column) not in names:
            found = ", ".join(repr(str(cell)[:40]) for cell in header if _filled([cell]))
            raise InputError(
                f"{where} has no column {column!r}. Columns found: {found or 'none'}. "
                f"Name yours with {option}"
            )
    return [names.index(column_name(column)) for column in columns]


def find_header(rows: Iterable[Row], columns: Wanted) -> Header:
    """The first row that names all of `columns`, or else the one that looks most like a header."""
    wanted, candidates = set(map(column_name, columns)), [Header(0, 0, 0)]
    for number, row in enumerate(islice(rows, HEADER_WITHIN)):
        candidates.append(Header(len(wanted & set(map(column_name, row))), _filled(row), number))
        if candidates[-1].columns_found == len(wanted):
            break
    return max(candidates, key=lambda header: header[:2])


def cells_below(path: Path, rows: Iterator[Row], number: int, columns: Wanted) -> Iterator[Row]:
    """The cells of `columns`, under the header that has `number` rows above it."""
    above, header = list(islice(rows, number)), next(rows, ())
    places = positions(header, columns, path)
    if len(read := to_read(columns)) == 1:
        _check_only_titles(path, above, header, *read)
    width = max(place for place, cell in enumerate(header) if _filled([cell])) + 1
    passed_over, longest = number, 0
    for place, row in enumerate(rows, number + 2):
        is_blank_text = len(header) == 1 and row == [""]  # how CSV writers save one: ""
        if not (_filled(row) or is_blank_text) or (width > 1 and row == header):
            passed_over += 1
            continue
        longest = longest or max(len(header), len(row))  # some programs end each row in a comma
        if isinstance(row, list) and (_filled(row[width:]) or len(row) > longest):  # a line of text
            raise InputError(
                f"{path}, row {place} has more cells than the header: put a text that holds the "
                "separator in double quotes, and give every column a name"
            )
        yield [row[place] if place < len(row) else None for place in places]
    if passed_over:
        log.warning("%s: titles, empty rows or repeated headers passed over: %d", path, passed_over)


def _check_only_titles(path: Path, above: list[Row], header: Row, column: str) -> None:
    """One word proves little: "text" may be a cell of data, with the real header further up."""
    as_full = [row for row in above if _filled(row) >= _filled(header)]
    titles = 1 if _filled(header) == 1 else 0  # a title is as full as a header of one column
    if len(as_full) > titles and _filled(above[-1]):
        found = ", ".join(repr(str(cell)[:40]) for cell in as_full[0])
        raise InputError(
            f"{path}: {column!r} stands in row {len(above) + 1}, below what looks like a table. "
            f"Remove those rows if they are titles, or name one of {found} with --text-column"
        )

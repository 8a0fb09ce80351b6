"""Finding a table's header among titles and empty rows, and the cells below it."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from srlood.errors import InputError

log = logging.getLogger(__name__)

Row = Sequence[Any]
Wanted = Mapping[str, str]  # column names, each with the option that gave it
KEEP = "--keep"  # such a column is only passed on, so it may hold anything
OPTIONAL = "optional"  # so may this one, and where a file lacks it, its cells are ABSENT
ABSENT: Any = object()
OTHER_NAMES = {"text": ("sentence", "utterance"), "label": ("intent", "category")}
HEADER_WITHIN = 50  # rows
REPEAT_WITHIN = 10_000  # rows in which a label is likely to come again


class Header(NamedTuple):
    """A candidate. Of several, the greatest is the likeliest."""

    columns_found: int
    filled_cells: int
    number: int  # rows above it


def column_name(cell: Any) -> str:
    return str(cell).strip().strip("\ufeff").casefold()


def to_read(columns: Wanted) -> Wanted:
    return {name: option for name, option in columns.items() if option not in (KEEP, OPTIONAL)}


def needed(columns: Wanted) -> Wanted:
    return {name: option for name, option in columns.items() if option != OPTIONAL}


def _filled(row: Row) -> int:
    return sum(cell is not None and bool(str(cell).strip()) for cell in row)


def _listed(row: Row) -> str:
    return ", ".join(repr(str(cell)[:40]) for cell in row if _filled([cell]))


def matches(names: Sequence[str], column: str, columns: Wanted) -> list[int]:
    """The places of the column's name, or else of its other usual names that are free."""
    name = column_name(column)
    if name in names or column not in to_read(columns):
        return [place for place, cell in enumerate(names) if cell == name]
    others = set(OTHER_NAMES.get(name, ())) - set(map(column_name, to_read(columns)))
    return [place for place, cell in enumerate(names) if cell in others]


def positions(header: Row, columns: Wanted, where: object) -> list[int | None]:
    names, places = [column_name(cell) for cell in header], []
    for column, option in columns.items():
        found = matches(names, column, columns)
        if len({names[place] for place in found}) > 1:
            either = _listed([header[place] for place in found])
            raise InputError(f"{where}: the {column} could be in any of {either}. Give {option}")
        if len(found) > 1 and (option != OPTIONAL or column_name(column) in OTHER_NAMES):
            raise InputError(f"{where} has more than one column named {names[found[0]]!r}")
        if not found and option != OPTIONAL:
            raise InputError(
                f"{where} has no column {column!r}. Columns found: {_listed(header) or 'none'}. "
                f"Name yours with {option}"
            )
        places.append(found[-1] if found else None)
    for column, place in zip(columns, places, strict=True) if isinstance(where, Path) else ():
        if place is not None and names[place] != column_name(column):
            log.info("%s: reading the column %r as the %s", where, header[place], column)
    return places


def picked(row: Row, places: Iterable[int | None]) -> list[Any]:
    return [ABSENT if n is None else row[n] if n < len(row) else None for n in places]


def find_header(rows: Iterable[Row], columns: Wanted) -> Header:
    """The first row that names all of `columns`, or else the one that looks most like a header."""
    columns, candidates = needed(columns), [Header(0, 0, 0)]
    for number, row in enumerate(islice(rows, HEADER_WITHIN)):
        names = list(map(column_name, row))
        found = sum(bool(matches(names, column, columns)) for column in columns)
        candidates.append(Header(found, _filled(row), number))
        if set(map(column_name, columns)) <= set(names):
            break
    return max(candidates, key=lambda header: header[:2])


def cells_below(path: Path, rows: Iterator[Row], number: int, columns: Wanted) -> Iterator[Row]:
    """The cells of `columns`, under the header that has `number` rows above it."""
    above, header = list(islice(rows, number)), next(rows, ())
    if not find_header([header], columns).columns_found:
        _check_is_header(path, header, rows, columns)
    places = positions(header, columns, path)
    if len(read := to_read(columns)) == 1:
        _check_only_titles(path, above, header, *next(iter(read.items())))
    width = max(place for place, cell in enumerate(header) if _filled([cell])) + 1
    passed_over, longest = number, 0
    usual = {*OTHER_NAMES, *chain(*OTHER_NAMES.values())}
    may_be_data = len(read) > 1 and not usual & set(map(column_name, header))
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
        if may_be_data and picked(row, places)[1] == picked(header, places)[1]:
            may_be_data = False
            log.warning("%s. As asked, it is read as the header", _no_header(path, header))
        yield picked(row, places)
    if passed_over:
        log.warning("%s: titles, empty rows or repeated headers passed over: %d", path, passed_over)


def _no_header(path: Path, first: Row) -> str:
    return f"{path} seems to have no header: {_listed(first)} looks like a row of data"


def _check_is_header(path: Path, first: Row, rows: Iterator[Row], columns: Wanted) -> None:
    """A column's name doesn't come again among its cells, as a label does."""
    for row in islice(rows, REPEAT_WITHIN):
        again = [a == b and bool(_filled([a])) for a, b in zip(first, row, strict=False)]
        if any(again) and row != first:
            line = "label,text" if again == [True, False] else "text,label"
            options = " and ".join(to_read(columns).values())
            raise InputError(
                f"{_no_header(path, first)}. Add a first line that names the columns, such as "
                f"`{line}`. If it is the header, name yours with {options}"
            )


def _check_only_titles(path: Path, above: list[Row], header: Row, column: str, option: str) -> None:
    """One word proves little: "text" may be a cell of data, with the real header further up."""
    as_full = [row for row in above if _filled(row) >= _filled(header)]
    titles = 1 if _filled(header) == 1 else 0  # a title is as full as a header of one column
    if len(as_full) > titles and _filled(above[-1]):
        raise InputError(
            f"{path}: {column!r} stands in row {len(above) + 1}, below what looks like a table. "
            f"Remove those rows if they are titles, or name one of {_listed(as_full[0])} with "
            f"{option}"
        )

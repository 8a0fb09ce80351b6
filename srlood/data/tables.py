"""Reading users' tables, as they really save them, a chunk at a time."""

import csv
import io
import json
import logging
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from srlood.errors import InputError

log = logging.getLogger(__name__)

Row = Sequence[Any]
ROWS_AT_ONCE = 2048
HEADER_WITHIN = 50  # rows: titles and notes may stand above the header
SEPARATORS = ",;\t|"
NO_SEPARATOR = "\x1f"
MAX_CELL = 10_000_000  # characters
csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))


def read_columns(path: Path, *columns: str) -> list[list[Any]]:
    """The named columns, whole. Cells keep the type that they have."""
    if len(set(map(_name, columns))) < len(columns):
        raise InputError("the text and label columns must differ")
    if not (rows := list(_rows(path, columns))):
        raise InputError(f"{path} has no rows")
    return [list(column) for column in zip(*rows, strict=True)]


def read_texts(path: Path, column: str) -> Iterator[list[Any]]:
    """One column in chunks. The first is read at once, so that a bad file fails early."""
    size = 1 if str(path) == "-" and sys.stdin.isatty() else ROWS_AT_ONCE
    cells = (row[0] for row in _rows(path, [column]))
    chunks = iter(lambda: list(islice(cells, size)), [])
    return chain(list(islice(chunks, 1)), chunks)


def _rows(path: Path, columns: Sequence[str]) -> Iterator[Row]:
    if str(path) != "-" and (path.is_dir() or not path.exists()):
        raise InputError(f"{path}: {'a folder, not a file' if path.is_dir() else 'no such file'}")
    reader = _READERS.get(path.suffix.lower())
    if reader is None:
        raise InputError(f"{path}: the name must end in one of {' '.join(_READERS).strip()}")
    try:
        yield from reader(path, columns)
    except UnicodeError as error:
        raise InputError(f"{path} isn't UTF-8 text: save it as UTF-8 ({error})") from None


def _name(cell: Any) -> str:
    return str(cell).strip().strip("\ufeff").casefold()


def _is_filled(cell: Any) -> bool:
    return cell is not None and bool(str(cell).strip())


def _positions(header: Row, columns: Sequence[str], where: object) -> list[int]:
    names = [_name(cell) for cell in header]
    for column in columns:
        if names.count(_name(column)) > 1:
            raise InputError(f"{where} has more than one column named {column!r}")
        if _name(column) not in names:
            found = ", ".join(repr(str(cell)[:40]) for cell in header if _is_filled(cell))
            raise InputError(
                f"{where} has no column {column!r}. Columns found: {found or 'none'}. "
                "Name yours with --text-column and --label-column"
            )
    return [names.index(_name(column)) for column in columns]


def _header(rows: Iterable[Row], columns: Sequence[str]) -> tuple[tuple[int, int], int, Row]:
    """(fit, number, cells) of the first row with the most of `columns`, then the most cells."""
    top = list(islice(rows, HEADER_WITHIN)) or [[]]
    wanted = set(map(_name, columns))
    fits = [(len(wanted & set(map(_name, row))), sum(map(_is_filled, row))) for row in top]
    matches = [number for number, fit in enumerate(fits) if fit[0] == len(wanted)]
    number = matches[0] if matches else fits.index(max(fits))
    return fits[number], number, top[number]


def _below_header(
    path: Path, rows: Iterable[Row], number: int, header: Row, columns: Sequence[str]
) -> Iterator[Row]:
    positions, empty = _positions(header, columns, path), 0
    width = max(place for place, cell in enumerate(header) if _is_filled(cell)) + 1
    for place, row in enumerate(islice(rows, number + 1, None), number + 2):
        if isinstance(row, list) and any(map(_is_filled, row[width:])):  # lists are lines of text
            raise InputError(
                f"{path}, row {place} has more cells than the header: put a text that holds the "
                "separator in double quotes, and give every column a name"
            )
        is_blank_text = len(header) == 1 and row == [""]  # how CSV writers save one: ""
        if (any(map(_is_filled, row)) or is_blank_text) and (width == 1 or row != header):
            yield [row[position] if position < len(row) else None for position in positions]
        else:
            empty += 1
    if empty:
        log.warning("%s: passed over %d empty rows or repeats of the header", path, empty)


def _delimited(path: Path, columns: Sequence[str]) -> Iterator[Row]:
    def rows(separator: str, **dialect: Any) -> Iterator[Row]:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader, line = (
                csv.reader(file, delimiter=separator, **dialect),
                0,
            )
            try:
                for row in reader:
                    line = reader.line_num
                    yield row
            except csv.Error as error:
                raise InputError(
                    f"{path}, line {line + 1}: {error}. A cell that starts with a double quote "
                    "must end with one, and double any inside it"
                ) from None

    headers = {separator: _header(rows(separator), columns) for separator in SEPARATORS}
    separator = max(headers, key=lambda separator: headers[separator][0])
    _, number, header = headers[separator]
    if len(header) == 1:
        separator = NO_SEPARATOR
    # Typed as `a, b`, the spaces belong to the separator. Otherwise they belong to the text.
    dialect: dict[str, Any] = {"skipinitialspace": any(cell[:1] == " " for cell in header[1:])}
    try:  # a first pass, since a stray quote would silently swallow the rows after it
        deque(rows(separator, strict=True, **dialect), maxlen=0)
    except InputError:
        if separator not in ("\t", NO_SEPARATOR):
            raise
        dialect["quoting"] = csv.QUOTE_NONE  # such files are often written with no quoting
    header = next(islice(rows(separator, **dialect), number, None), [])
    yield from _below_header(path, rows(separator, **dialect), number, header, columns)


def _lines(path: Path, columns: Sequence[str]) -> Iterator[Row]:
    if path.is_file():
        with path.open(encoding="utf-8-sig") as file:
            first_line = file.readline(MAX_CELL).split("\t")
        # Spreadsheets save tab-separated tables as .txt.
        if len(columns) > 1 or len(first_line) > 1 and _name(columns[0]) in map(_name, first_line):
            yield from _delimited(path, columns)
            return
    elif len(columns) > 1:
        raise InputError("a stream holds only texts, one a line: give a table file with labels")
    source = sys.stdin.buffer if str(path) == "-" else path.open("rb")
    with io.TextIOWrapper(source, encoding="utf-8-sig") as file:
        for line in file:
            if "\0" in line:
                raise UnicodeError("it holds NUL bytes")
            yield [line.removesuffix("\n")]


def _json_lines(path: Path, columns: Sequence[str]) -> Iterator[Row]:
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            where = f"{path}, line {number}"
            try:
                record = json.loads(line)
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise InputError(f'{where} isn\'t one JSON object, such as {{"text": "hello"}}')
            cells = list(record.values())
            yield [cells[position] for position in _positions(list(record), columns, where)]


def _parquet(path: Path, columns: Sequence[str]) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            header = file.schema_arrow.names
            names = [header[position] for position in _positions(header, columns, path)]
            for batch in file.iter_batches(4096, columns=names):
                yield from zip(*(batch[name].to_pylist() for name in names), strict=True)
    except pa.ArrowException as error:
        raise InputError(f"{path} isn't a readable Parquet file: {error}") from None


def _workbook(path: Path, columns: Sequence[str]) -> Iterator[Row]:
    from openpyxl import load_workbook

    with path.open("rb") as file:
        try:
            sheets = load_workbook(file, read_only=True, data_only=True).worksheets
        except (BadZipFile, KeyError) as error:
            raise InputError(f"{path} isn't a readable xlsx file: {error}") from None
        for sheet in sheets:
            sheet.reset_dimensions()  # some programs record a wrong size, which would hide rows
        headers = {sheet: _header(sheet.values, columns) for sheet in sheets}
        fitting = [sheet.title for sheet in sheets if headers[sheet][0][0] == len(columns)]
        if len(fitting) > 1:
            raise InputError(f"{path} has these columns on several sheets, {fitting}: keep one")
        sheet = max(sheets, key=lambda sheet: headers[sheet][0])
        yield from _below_header(path, sheet.values, *headers[sheet][1:], columns)


_READERS: dict[str, Callable[[Path, Sequence[str]], Iterator[Row]]] = {
    ".csv": _delimited,
    ".tsv": _delimited,
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".parquet": _parquet,
    ".xlsx": _workbook,
    ".txt": _lines,
    "": _lines,
}

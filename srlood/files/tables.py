"""Reading users' tables, as they really save them, a chunk at a time."""

import csv
import io
import sys
import warnings
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from srlood.errors import InputError
from srlood.files.fasttext import fasttext_rows, is_fasttext
from srlood.files.header import (
    ABSENT,
    KEEP,
    OPTIONAL,
    Row,
    Wanted,
    cells_below,
    column_name,
    find_header,
    matches,
    needed,
    picked,
    positions,
    to_read,
)
from srlood.files.json_files import KeyPicker, json_records

ROWS_AT_ONCE = 2048
SEPARATORS = ",;\t|"
NO_SEPARATOR = "\x1f"
MAX_CELL = 10_000_000  # characters
csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))


def read_columns(path: Path, *columns: str) -> list[list[Any]]:
    """The named columns, whole. Cells keep the type that they have."""
    if len(set(map(column_name, columns))) < len(columns):
        raise InputError("the text and label columns must differ")
    options = chain(["--text-column"], repeat("--label-column"))
    if not (rows := list(read_rows(path, dict(zip(columns, options, strict=False))))):
        raise InputError(f"{path} has no rows")
    return [list(column) for column in zip(*rows, strict=True)]


def in_chunks(cells: Iterable[Any], size: int = ROWS_AT_ONCE) -> Iterator[list[Any]]:
    remaining = iter(cells)
    return iter(lambda: list(islice(remaining, size)), [])


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the cause if a user's file is missing or isn't text."""
    if str(path) != "-" and (path.is_dir() or not path.exists()):
        raise InputError(f"{path}: no such file. Give a file's path, or - for standard input")
    try:
        yield
    except UnicodeError as error:
        raise InputError(f"{path} isn't UTF-8 text: save it as UTF-8 ({error})") from None


def read_rows(path: Path, columns: Wanted) -> Iterator[Row]:
    with reading(path):
        reader = _READERS.get(path.suffix.lower())
        if reader in (None, _lines) and path.is_file() and _is_fasttext(path):
            reader = _fasttext
        if reader is None:
            raise InputError(f"{path}: the name must end in one of {' '.join(_READERS).strip()}")
        yield from reader(path, columns)


def _delimited(path: Path, columns: Wanted) -> Iterator[Row]:
    def rows(separator: str, **dialect: Any) -> Iterator[Row]:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader, line = csv.reader(file, delimiter=separator, **dialect), 0
            try:
                for row in reader:
                    # Two stray quotes can pair up, and swallow the rows between them.
                    if separator == "\t" and dialect and any("\t" in c and "\n" in c for c in row):
                        raise csv.Error("a quoted cell seems to hold whole rows")
                    line = reader.line_num
                    yield row
            except csv.Error as error:
                raise InputError(
                    f"{path}, line {line + 1}: {error}. A cell that starts with a double quote "
                    "must end with one, and double any inside it"
                ) from None

    headers = {separator: find_header(rows(separator), columns) for separator in SEPARATORS}
    separator = max(headers, key=lambda separator: headers[separator][:2])
    number = headers[separator].number
    header = next(islice(rows(separator), number, None), [])
    if len(header) == 1:
        separator = NO_SEPARATOR
    # Typed as `a, b`, the spaces belong to the separator. Otherwise they belong to the text.
    spaced = any(cell[:1] == " " for cell in header[1:])
    dialect: dict[str, Any] = {"strict": True, "skipinitialspace": spaced}
    if separator == "\t" and not _quotes_pair_up(path):
        dialect["quoting"] = csv.QUOTE_NONE
    yield from cells_below(path, rows(separator, **dialect), number, columns)


def _quotes_pair_up(path: Path) -> bool:
    """Spreadsheets quote tab-separated cells, and most other programs don't."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        try:
            deque(csv.reader(file, delimiter="\t", strict=True), maxlen=0)
        except csv.Error:
            return False
    return True


def _lines(path: Path, columns: Wanted) -> Iterator[Row]:
    is_table = [column_name(name) for name in to_read(columns)] != ["text"]
    if path.is_file() and (is_table or _has_tabbed_header(path)):
        yield from _delimited(path, columns)
        return
    if is_table or len(needed(columns)) > 1:
        name = path if path.is_file() else "a stream"
        raise InputError(f"{name} has no columns, only a text on each line: give a table's file")
    source = sys.stdin.buffer if str(path) == "-" else path.open("rb")
    with io.TextIOWrapper(source, encoding="utf-8-sig") as file:
        for line in file:
            if "\0" in line:
                raise UnicodeError("it holds NUL bytes")
            yield [line.removesuffix("\n")] + [ABSENT] * (len(columns) - 1)


def _has_tabbed_header(path: Path) -> bool:
    """Spreadsheets save such tables as .txt."""
    with path.open(encoding="utf-8-sig") as file:
        names = list(map(column_name, file.readline(MAX_CELL).split("\t")))
    return len(names) > 1 and bool(matches(names, "text", {"text": "--text-column"}))


def _is_fasttext(path: Path) -> bool:
    return is_fasttext(path) and not _has_tabbed_header(path)


def _fasttext(path: Path, columns: Wanted) -> Iterator[Row]:
    places = positions(["text", "label"], columns, path)
    return (picked(row, places) for row in fasttext_rows(path))


def _json(path: Path, columns: Wanted) -> Iterator[Row]:
    records = json_records(path)
    kept = {name: option for name, option in columns.items() if option == KEEP}
    # Logs leave out the keys that have no value, so one line can't show that a name is mistyped.
    if first := list(islice(records, ROWS_AT_ONCE if kept else 0)):
        keys = dict.fromkeys(column_name(key) for _, record in first for key in record)
        positions(list(keys), kept, f"{path}, in its first {len(first):,} lines,")
    picker = KeyPicker({**columns, **dict.fromkeys(kept, OPTIONAL)})
    for where, record in chain(first, records):
        cells = picker.cells(record, where)
        for place, option in enumerate(columns.values()):
            if option == KEEP and cells[place] is ABSENT:
                cells[place] = None
        check_one_value(cells[0], where)  # the text: a label may stand in a list
        yield cells


def check_one_value(cell: Any, where: object) -> None:
    if isinstance(cell, list | dict):
        raise InputError(f"{where}: a text or label must be one value, not a list or object")


def declared_types(path: Path) -> dict[str, Any]:
    """Each column's Arrow type. Only Parquet has them: elsewhere, each cell has its own."""
    import pyarrow.parquet as pq

    fields = pq.read_schema(path) if path.suffix.lower() == ".parquet" else ()
    return {column_name(field.name): field.type for field in fields}


def _parquet(path: Path, columns: Wanted) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            header = file.schema_arrow.names
            names = picked(header, positions(header, columns, path))
            present = list(dict.fromkeys(name for name in names if name is not ABSENT))
            for batch in file.iter_batches(4096, columns=present):
                cells = {name: batch[name].to_pylist() for name in present}
                yield from zip(*(cells.get(name, repeat(ABSENT)) for name in names), strict=False)
    except (pa.ArrowException, OverflowError) as error:
        raise InputError(f"{path} isn't a readable Parquet file: {error}") from None


def _workbook(path: Path, columns: Wanted) -> Iterator[Row]:
    from openpyxl import load_workbook
    from openpyxl.utils.escape import unescape

    def value(cell: Any) -> Any:
        if cell.data_type == "e":  # a formula that failed, such as #N/A
            return None
        # Excel writes a carriage return as _x000D_.
        return unescape(cell.value) if isinstance(cell.value, str) else cell.value

    try:
        with path.open("rb") as file:
            with warnings.catch_warnings(action="ignore"):  # about styles and the like
                sheets = load_workbook(file, read_only=True, data_only=True).worksheets
            if not sheets:  # openpyxl finds none under that format's names
                raise InputError(
                    f"{path} has no sheet that can be read. If it is a Strict Open XML "
                    "Spreadsheet, save it as an Excel Workbook or as CSV"
                )
            for sheet in sheets:
                sheet.reset_dimensions()  # some programs record a wrong size, which would hide rows
            headers = {sheet: find_header(sheet.values, columns) for sheet in sheets}
            fitting = [s.title for s in sheets if headers[s].columns_found == len(needed(columns))]
            if len(fitting) > 1:
                raise InputError(f"{path} has these columns on several sheets, {fitting}: keep one")
            sheet = max(sheets, key=lambda sheet: headers[sheet][:2])
            rows = (tuple(map(value, row)) for row in sheet.rows)
            yield from cells_below(path, rows, headers[sheet].number, columns)
    except (BadZipFile, KeyError, SyntaxError, zlib.error) as error:  # XML errors are SyntaxErrors
        raise InputError(f"{path} isn't a readable xlsx file: {error}") from None


_READERS: dict[str, Callable[[Path, Wanted], Iterator[Row]]] = {
    ".csv": _delimited,
    ".tsv": _delimited,
    ".json": _json,
    ".jsonl": _json,
    ".ndjson": _json,
    ".parquet": _parquet,
    ".xlsx": _workbook,
    ".txt": _lines,
    "": _lines,
}

"""Writing results a chunk at a time: to standard output, or to a file that appears when whole."""

import codecs
import json
import re
import sys
from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from srlood.atomic import atomic_file
from srlood.errors import InputError

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def collected(
    chunks: Iterable[pd.DataFrame], schema: Callable[[], pa.Schema], source: object
) -> pd.DataFrame:
    """The chunks as one table. If they came from a Series, it lends its index."""
    parts = list(chunks) or [schema().empty_table().to_pandas()]
    table = pd.concat(parts, ignore_index=True) if len(parts) > 1 else parts[0]
    return table.set_axis(source.index) if isinstance(source, pd.Series) else table


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """As `to_dict("records")`, in a fraction of its time."""
    names, columns = table.columns.tolist(), (column.tolist() for _, column in table.items())
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def write_chunks(chunks: Iterable[pd.DataFrame], path: Path | None, schema: pa.Schema) -> None:
    """`schema` gives the columns' types, which an empty or sparse first chunk can't show."""
    if path is None:
        _json_lines(chunks, sys.stdout.buffer, schema)
        return
    check_ending(path)
    with atomic_file(path) as draft, draft.open("wb") as file:
        _WRITERS[path.suffix.lower()](chunks, file, schema)


def check_ending(path: Path) -> None:
    if path.suffix.lower() not in _WRITERS:
        raise InputError(f"{path}: the name must end in one of {' '.join(_WRITERS)}")


def _json_lines(chunks: Iterable[pd.DataFrame], file: IO[bytes], schema: pa.Schema) -> None:
    for chunk in chunks:
        # ASCII only: some readers break lines at Unicode separators inside a text.
        file.write("".join(json.dumps(row) + "\n" for row in records(chunk)).encode())
        file.flush()


def _spreadsheet_cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        return "'" + value  # or a spreadsheet would run it
    return value


_spreadsheet_cells = np.frompyfunc(_spreadsheet_cell, 1, 1)


def without_guard(cell: Any) -> Any:
    """A CSV cell as it was before it was kept from running as a formula."""
    return cell[1:] if isinstance(cell, str) and _spreadsheet_cell(cell[1:]) == cell else cell


def _csv(chunks: Iterable[pd.DataFrame], file: IO[bytes], schema: pa.Schema) -> None:
    file.write(codecs.BOM_UTF8)  # without it, Excel reads the file in the system's code page
    for chunk in chain([pd.DataFrame([schema.names])], chunks):
        # As objects, or whole numbers beside a gap would turn into rounded floats.
        cells = pd.DataFrame(_spreadsheet_cells(chunk.to_numpy(object)), dtype=object)
        cells.to_csv(file, header=False, index=False, lineterminator="\r\n")


def _parquet(chunks: Iterable[pd.DataFrame], file: IO[bytes], schema: pa.Schema) -> None:
    with pq.ParquetWriter(file, schema) as writer:
        for chunk in chunks:
            writer.write_table(pa.Table.from_pandas(chunk, schema, preserve_index=False))


_WRITERS: dict[str, Callable[[Iterable[pd.DataFrame], IO[bytes], pa.Schema], None]] = {
    ".csv": _csv,
    ".jsonl": _json_lines,
    ".parquet": _parquet,
}

"""A file of texts in, a row of results out for each, beside the columns that the user keeps."""

import json
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from srlood.files.header import KEEP, Row, column_name
from srlood.files.output import write_chunks
from srlood.files.tables import ROWS_AT_ONCE, declared_types, in_chunks, read_rows
from srlood.text import as_json_value

Judge = Callable[[Iterator[list[Any]]], Iterable[pd.DataFrame]]  # a table for each chunk of texts


class TextFile:
    """It is read once, a chunk at a time. The first is read at once, so a bad file fails early."""

    def __init__(self, path: Path, column: str, keep: Sequence[str] = ()) -> None:
        others = {column_name(name): name for name in keep}
        others.pop(column_name(column), None)  # the results have it already
        self.path, self.keep = path, list(others.values())
        rows = read_rows(path, {column: "--text-column"} | dict.fromkeys(self.keep, KEEP))
        chunks = in_chunks(rows, 1 if str(path) == "-" and sys.stdin.isatty() else ROWS_AT_ONCE)
        self._chunks = chain(list(islice(chunks, 1)), chunks)

    def texts(self) -> Iterator[Any]:
        return (row[0] for rows in self._chunks for row in rows)

    def write_results(self, judge: Judge, schema: pa.Schema, output: Path | None) -> None:
        """`schema` is that of the judge's tables."""
        names = _apart_from(schema.names, self.keep)
        declared = declared_types(self.path) if names else {}
        types = [declared.get(column_name(name), pa.string()) for name in self.keep]
        convert: Callable[[Any], Any] = as_json_value
        if output and output.suffix.lower() == ".parquet":
            convert = (lambda cell: cell) if declared else _as_text
        waiting: deque[list[Row]] = deque()  # not `tee`, which frees chunks 57 at a time

        def texts() -> Iterator[list[Any]]:
            for rows in self._chunks:
                waiting.append(rows)
                yield [row[0] for row in rows]

        def joined(results: pd.DataFrame) -> pd.DataFrame:
            rows = waiting.popleft()
            for place, name in enumerate(names):
                cells = [convert(row[place + 1]) for row in rows]
                results.insert(place, name, pd.Series(cells, results.index, object))
            return results

        kept = pa.schema(zip(names, types, strict=True))
        whole = pa.schema([*kept, *schema], _nullable_in_pandas(kept))
        write_chunks(map(joined, judge(texts())), output, whole)


def _apart_from(taken: list[str], names: list[str]) -> list[str]:
    """`names`, with a prefix on those that are taken."""

    def free(name: str) -> str:
        if column_name(name) in taken:
            while column_name(name) in map(column_name, taken + names):
                name = f"input_{name}"
        return name

    return list(map(free, names))


def _nullable_in_pandas(schema: pa.Schema) -> dict[bytes, bytes] | None:
    """Metadata without which pandas reads integers with gaps as floats, and rounds long IDs."""
    integers = pa.schema(field for field in schema if pa.types.is_integer(field.type))
    table = integers.empty_table().to_pandas().convert_dtypes()
    return pa.Schema.from_pandas(table, preserve_index=False).metadata if integers else None


def _as_text(cell: Any) -> str | None:
    value = as_json_value(cell)
    return value if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False)

"""A file of texts in, a row of results out for each, beside the columns that the user keeps."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice, tee
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from srlood.data.header import Row, column_name
from srlood.data.output import write_chunks
from srlood.data.tables import ROWS_AT_ONCE, in_chunks, read_rows

Judge = Callable[[Iterator[list[Any]]], Iterable[pd.DataFrame]]  # a table for each chunk of texts


class TextFile:
    """It is read once, a chunk at a time. The first is read at once, so a bad file fails early."""

    def __init__(self, path: Path, column: str, keep: Sequence[str] = ()) -> None:
        others = {column_name(name): name for name in keep}
        others.pop(column_name(column), None)  # the results have it already
        self.path, self.keep = path, list(others.values())
        rows = read_rows(path, {column: "--text-column"} | dict.fromkeys(self.keep, "--keep"))
        chunks = in_chunks(rows, 1 if str(path) == "-" and sys.stdin.isatty() else ROWS_AT_ONCE)
        self._chunks = chain(list(islice(chunks, 1)), chunks)

    def texts(self) -> Iterator[Any]:
        return (row[0] for rows in self._chunks for row in rows)

    def write_results(self, judge: Judge, schema: pa.Schema, output: Path | None) -> None:
        """`schema` is that of the judge's tables."""
        fields = [self._field(name, schema) for name in self.keep]

        def joined(results: pd.DataFrame, rows: list[Row]) -> pd.DataFrame:
            for place, field in enumerate(fields):
                cells = pd.Series([row[place + 1] for row in rows], results.index, object)
                results.insert(
                    place, field.name, cells.where(cells.notna(), None)
                )  # JSON has no NaN
            return results

        judged, kept = tee(self._chunks)
        results = judge([row[0] for row in rows] for rows in judged)
        write_chunks(map(joined, results, kept), output, pa.schema([*fields, *schema]))

    def _field(self, name: str, results: pa.Schema) -> pa.Field:
        """Only Parquet declares a column's type: in the other formats, each cell has its own."""
        stored = pq.read_schema(self.path) if self.path.suffix.lower() == ".parquet" else ()
        types = {column_name(field.name): field.type for field in stored}
        kind = types.get(column_name(name), pa.string())
        taken = column_name(name) in results.names
        return pa.field(f"input_{name}" if taken else name, kind)

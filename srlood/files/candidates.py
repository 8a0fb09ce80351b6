"""The table that `discover` writes, and `fit` reads back once it has labels."""

from pathlib import Path
from typing import Any

import pyarrow as pa

from srlood.errors import InputError
from srlood.files.output import without_guard
from srlood.files.tables import read_columns
from srlood.splits import labelled_table

SCHEMA = pa.schema(
    dict.fromkeys(("text", "label"), pa.string()) | dict.fromkeys(("group", "count"), pa.int64())
)


def read_further(path: Path, text_column: str, label_column: str) -> list[list[Any]]:
    """The texts and labels of a further training file: one like the first, or such a table."""
    try:
        texts, labels, *_ = read_columns(path, *SCHEMA.names)
        texts = list(map(without_guard, texts)) if path.suffix.lower() == ".csv" else texts
    except InputError:
        texts, labels = read_columns(path, text_column, label_column)
    table = labelled_table(texts, labels, str(path))  # so that messages count this file's rows
    return [table["text"].tolist(), table["label"].tolist()]

"""Texts and labels: as callers hand them over, and without spelling that carries no meaning."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from math import isfinite
from typing import Any

import numpy as np
import pandas as pd
from tokenizers import Regex, Tokenizer, normalizers

from srlood.errors import InputError

Label = str | int | float | bool


def checked_column(values: Any, name: str) -> Iterable[Any]:
    if isinstance(values, str | bytes | Mapping | pd.DataFrame) or not isinstance(values, Iterable):
        raise InputError(f"{name} must be a list or one column, not {type(values).__name__}")
    return values


def _column(values: Any, name: str) -> list[Any]:
    cells: list[Any] = []
    for row, value in enumerate(checked_column(values, name), 1):
        if isinstance(value, str):
            cells.append(value)
        elif not pd.api.types.is_scalar(value) or isinstance(value, bytes):
            raise InputError(f"{name}: row {row} holds a {type(value).__name__}, not one value")
        else:
            cells.append(None if pd.isna(value) else value)
    return cells


def as_texts(values: Any, name: str = "texts") -> list[str]:
    """Missing values become blank texts, and numbers are written out."""
    return ["" if value is None else _written(value) for value in _column(values, name)]


def _written(value: Any) -> str:
    # Half an emoji, as cut JSON can hold, is no character: tokenizers and Parquet refuse it.
    return str(value).encode(errors="replace").decode()


def as_json_value(cell: Any) -> Any:
    """Any cell, in the types that JSON has."""
    if isinstance(cell, dict):
        return {_written(key): as_json_value(value) for key, value in cell.items()}
    if isinstance(cell, list | tuple):
        return list(map(as_json_value, cell))
    if isinstance(cell, float):
        return cell if isfinite(cell) else None
    if isinstance(cell, bytes):
        return cell.hex()
    return cell if isinstance(cell, int | None) else _written(cell)


def as_labels(values: Any) -> list[Label | None]:
    """Labels keep their type, and lose the spaces around them. A missing or blank one is None."""
    labels = (v.item() if isinstance(v, np.generic) else v for v in _column(values, "labels"))
    return [v if isinstance(v, int | float | None) else _trimmed(str(v)) or None for v in labels]


def as_pair(validation: Any, parts: str) -> tuple[Any, Any]:
    if not (isinstance(validation, tuple | list) and len(validation) == 2):
        raise InputError(f"validation must be a pair: ({parts})")
    return validation[0], validation[1]


def _trimmed(text: str) -> str:
    return text.strip().strip("\u200b\ufeff\x00").strip()


def is_blank(text: str) -> bool:
    return not _trimmed(text)


def label_key(label: Label) -> str:
    """3 in JSON, "3" in a CSV file and 3.0 in a column with gaps are the same label."""
    return re.sub(r"^(-?\d+)\.0$", r"\1", str(label))


_SPELLING_RULES = (
    (r"<br\s?/?>", " "),
    (r"``|''|[“”]", '"'),
    (r"[‘’`]", "'"),
    (r'"', ' " '),
    (r"[\s\u200b\ufeff]+", " "),
    (r" (?=[,.;:!?%)\]]|n't\b|'(?:s|re|ve|ll|d|m)\b)", ""),  # "is n't it ?"
    (r"(?<=[(\[$]) ", ""),
    (r"(?<=[^ .?!])[ .?!]+\z", ""),  # people leave out the last mark, and whole corpora do
)


def ignore_spelling(tokenizer: Tokenizer) -> None:
    """Make a tokenizer blind to letter case, spacing, quote style and final punctuation.

    The rules become part of the tokenizer, so they are saved with it, and its offsets still
    point into the untouched text.
    """
    rules = [normalizers.Replace(Regex(pattern), new) for pattern, new in _SPELLING_RULES]
    steps = [normalizers.NFKC(), normalizers.Lowercase(), *rules, normalizers.Strip()]
    own = [tokenizer.normalizer] if tokenizer.normalizer else []
    tokenizer.normalizer = normalizers.Sequence(steps + own)


# Any ASCII mark or space, but for those of "C++", "C#", "1.50", "3/4" and "-5".
_IDLE_MARK = re.compile(
    r"(?=[\s!-/:-@\[-`{-~‘’“”])(?!(?<=[^\W_]|\+)[+#]|(?<=\d)[.,:/-]\d|(?<!\S)-\d)(?s:.)"
)


def duplicate_key(text: str) -> str:
    """Equal for texts that differ only in case, spacing, or punctuation that carries no meaning."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return _IDLE_MARK.sub("", folded) or folded


def quoted(text: str) -> str:
    """For a terminal: short, and with no control characters."""
    return repr(text[:100])

"""fastText's lines, in which a word that starts with `__label__` is the label."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from srlood.errors import InputError
from srlood.files.header import HEADER_WITHIN, Row

_LABEL = re.compile(r"(?<![^\s\ufeff])__label__(\S*)\s*")


def is_fasttext(path: Path) -> bool:
    """By its first lines, since such files have any ending."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = [line for line in islice(file, HEADER_WITHIN) if line.strip()]
    return 2 * sum(bool(_LABEL.search(line)) for line in lines) > len(lines)


def fasttext_rows(path: Path) -> Iterator[Row]:
    """Each line's text and label."""
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            labels = list(dict.fromkeys(_LABEL.findall(line))) or [None]
            if len(labels) > 1:
                raise InputError(f"{path}, line {number} has the labels {labels}: give a text one")
            yield _LABEL.sub("", line).strip("\ufeff").strip(), labels[0]

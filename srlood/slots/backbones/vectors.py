"""The BiLSTM's vocabulary, and the fixed vector of each word in it."""

import csv
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from safetensors.numpy import load_file, save_file

from srlood.errors import InputError
from srlood.atomic import read_json, write_json
from srlood.slots.folder import VECTORS, WORDS

UNKNOWN = ""  # row 0, for every word that has no row
WIDTH_WITHOUT_VECTORS = 50


@dataclass(frozen=True, repr=False)
class WordVectors:
    words: list[str]
    table: np.ndarray  # zeros for a word that came with no vector
    learnt: int  # the words before this one are the training set's

    @classmethod
    def read(cls, path: Path | None, counts: Counter[str]) -> Self:
        """A word that occurs once and has no vector stays unknown, and so trains that row."""
        given = _read(path) if path else pd.DataFrame(columns=range(WIDTH_WITHOUT_VECTORS))
        own = [UNKNOWN, *sorted(w for w, count in counts.items() if count > 1 or w in given.index)]
        words = own + given.index[~given.index.isin(own)].tolist()
        table = given.astype(np.float32).reindex(words).fillna(0).to_numpy()
        return cls(words, np.ascontiguousarray(table), len(own))

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {word: row for row, word in enumerate(self.words)}

    def numbers(self, words: list[str]) -> np.ndarray:
        return np.array([self._rows.get(word, 0) for word in words])

    def save(self, folder: Path) -> None:
        write_json(folder / WORDS, {"learnt": self.learnt, "words": self.words})
        save_file({"table": self.table}, folder / VECTORS)

    @classmethod
    def load(cls, folder: Path) -> Self:
        saved, table = read_json(folder / WORDS), load_file(folder / VECTORS)
        return cls(saved["words"], table["table"], saved["learnt"])


def _read(path: Path) -> pd.DataFrame:
    try:
        table = pd.read_csv(
            path, sep=" ", header=None, index_col=0, quoting=csv.QUOTE_NONE, na_filter=False
        ).astype(np.float32)
    except ValueError as error:
        raise InputError(f"{path} must hold a word and its numbers on each line: {error}") from None
    return table[~table.index.duplicated()]

"""The paper's BiLSTM, and the word vectors that it reads."""

import csv
import json
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from safetensors.numpy import load, save
from tokenizers import Tokenizer
from torch import Tensor, nn

from srlood.atomic import json_bytes
from srlood.errors import InputError
from srlood.nn.batching import Ragged
from srlood.nn.device import full_precision
from srlood.nn.words import both_ways
from srlood.persistence import TOKENIZER
from srlood.slots.baselines.love import Imputer, train_imputer
from srlood.slots.model.backbones import Backbone
from srlood.slots.settings import METHODS, SlotSettings

WORDS, VECTORS = "words.json", "vectors.safetensors"
UNKNOWN = ""  # row 0, for every word that has no row
WIDTH_WITHOUT_VECTORS = 50
LSTM_WIDTH = 128  # of each direction
LSTM_DROPOUT = 0.4


@dataclass(frozen=True, repr=False)
class WordVectors:
    """A vocabulary, and the fixed vector of each word in it."""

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

    def to_files(self) -> dict[str, bytes]:
        words = json_bytes({"learnt": self.learnt, "words": self.words})
        return {WORDS: words, VECTORS: save({"table": self.table})}

    @classmethod
    def from_files(cls, files: dict[str, bytes]) -> Self:
        saved = json.loads(files[WORDS])
        return cls(saved["words"], load(files[VECTORS])["table"], saved["learnt"])


def _read(path: Path) -> pd.DataFrame:
    try:
        table = pd.read_csv(
            path, sep=" ", header=None, index_col=0, quoting=csv.QUOTE_NONE, na_filter=False
        ).astype(np.float32)
    except ValueError as error:
        raise InputError(f"{path} must hold a word and its numbers on each line: {error}") from None
    return table[~table.index.duplicated()]


class VectorInputs(NamedTuple):
    fixed: Tensor  # (sentences, words, width)
    shift_rows: Tensor  # (sentences, words)
    mask: Tensor


class BiLSTM(Backbone):
    """A word's embedding is its fixed vector plus a learnt shift.

    That equals training the whole table, whose other rows get no gradient, at a part of the cost.
    With an imputer nothing shifts, or its guesses would miss the words that they stand for.
    """

    encoder = None
    width = 2 * LSTM_WIDTH

    def __init__(self, vectors: WordVectors, imputer: Imputer | None, window: int) -> None:
        super().__init__()
        self.vectors, self.imputer, self.window = vectors, imputer, window
        size = vectors.table.shape[1]
        if not imputer:
            self.shifts = nn.Embedding(vectors.learnt, size)
            nn.init.normal_(self.shifts.weight, std=0.01 if vectors.table.any() else 0.5)
        self.ahead = nn.LSTM(size * (2 * window + 1), LSTM_WIDTH, batch_first=True)
        self.back = nn.LSTM(size * (2 * window + 1), LSTM_WIDTH, batch_first=True)
        self.dropout = nn.Dropout(LSTM_DROPOUT)

    @classmethod
    def untrained(cls, settings: SlotSettings, sentences: list[list[str]]) -> Self:
        method = METHODS[settings.method]
        counts = Counter(word for words in sentences for word in words)
        vectors = WordVectors.read(Path(settings.vectors) if settings.vectors else None, counts)
        imputer = None
        if method.impute:
            imputer = train_imputer(vectors.words, vectors.table, vectors.learnt, settings)
        return cls(vectors, imputer, method.window)

    @classmethod
    def from_files(cls, files: dict[str, bytes], settings: SlotSettings) -> Self:
        method, vectors, imputer = METHODS[settings.method], WordVectors.from_files(files), None
        if method.impute:
            imputer = Imputer(Tokenizer.from_buffer(files[TOKENIZER]), vectors.table)
        return cls(vectors, imputer, method.window)

    def to_files(self) -> dict[str, bytes]:
        files = self.vectors.to_files()
        if self.imputer:
            files[TOKENIZER] = self.imputer.tokenizer.to_str(pretty=True).encode()
        return files

    def inputs(self, sentences: list[list[str]]) -> VectorInputs:
        words = [word for sentence in sentences for word in sentence]
        numbers = self.vectors.numbers(words)
        fixed = self.vectors.table[numbers]
        if self.imputer and len(missing := np.flatnonzero(~fixed.any(1))):
            fixed[missing] = self.imputer.impute([words[place] for place in missing])
        shifts = np.where(numbers < self.vectors.learnt, numbers, self.vectors.learnt)
        lengths, rows = np.array(list(map(len, sentences))), np.arange(len(sentences))
        parts = [Ragged(values, lengths, lengths.cumsum() - lengths) for values in (fixed, shifts)]
        arrays = (parts[0].padded(rows), parts[1].padded(rows), parts[0].mask(rows))
        return VectorInputs(*map(torch.from_numpy, arrays))

    def embed(self, inputs: VectorInputs) -> Tensor:
        if self.imputer:
            return inputs.fixed
        learnt = inputs.shift_rows < self.vectors.learnt
        return inputs.fixed + self.shifts(inputs.shift_rows * learnt) * learnt[..., None]

    def spread(self, chosen: Tensor, inputs: VectorInputs) -> Tensor:
        return chosen

    def forward(self, embedded: Tensor, inputs: VectorInputs) -> Tensor:
        mask = inputs.mask
        padded = nn.functional.pad(embedded * mask[..., None], (0, 0, self.window, self.window))
        windows = self.dropout(padded.unfold(1, 2 * self.window + 1, 1).flatten(2))
        with full_precision(windows):  # at this size, bf16 is slower
            return self.dropout(both_ways(self.ahead, self.back, windows, mask))

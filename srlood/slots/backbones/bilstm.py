"""The paper's BiLSTM on word vectors."""

from collections import Counter
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from srlood.nn.batching import Ragged
from srlood.nn.device import full_precision
from srlood.nn.words import both_ways
from srlood.slots.backbones.love import Imputer, train_imputer
from srlood.slots.backbones.vectors import WordVectors
from srlood.slots.settings import METHODS, SlotSettings

LSTM_WIDTH = 128  # of each direction
LSTM_DROPOUT = 0.4


class BiLSTM(nn.Module):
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
        return cls(
            vectors, train_imputer(vectors, settings) if method.impute else None, method.window
        )

    def inputs(self, sentences: list[list[str]]) -> tuple[Tensor, ...]:
        """Each word's fixed vector, the row of its shift, and the mask."""
        words = [word for sentence in sentences for word in sentence]
        numbers = self.vectors.numbers(words)
        fixed = self.vectors.table[numbers]
        if self.imputer and len(missing := np.flatnonzero(~fixed.any(1))):
            fixed[missing] = self.imputer.impute([words[place] for place in missing])
        shifts = np.where(numbers < self.vectors.learnt, numbers, self.vectors.learnt)
        lengths, rows = np.array(list(map(len, sentences))), np.arange(len(sentences))
        parts = [Ragged(values, lengths, lengths.cumsum() - lengths) for values in (fixed, shifts)]
        arrays = (parts[0].padded(rows), parts[1].padded(rows), parts[0].mask(rows))
        return tuple(map(torch.from_numpy, arrays))

    def embed(self, fixed: Tensor, rows: Tensor, _: Tensor) -> Tensor:
        if self.imputer:
            return fixed
        learnt = rows < self.vectors.learnt
        return fixed + self.shifts(rows * learnt) * learnt[..., None]

    def spread(self, chosen: Tensor, *_: Tensor) -> Tensor:
        return chosen

    def forward(self, embedded: Tensor, fixed: Tensor, rows: Tensor, mask: Tensor) -> Tensor:
        padded = nn.functional.pad(embedded * mask[..., None], (0, 0, self.window, self.window))
        windows = self.dropout(padded.unfold(1, 2 * self.window + 1, 1).flatten(2))
        with full_precision(windows):  # at this size, bf16 is slower
            return self.dropout(both_ways(self.ahead, self.back, windows, mask))

    def save(self, folder: Path) -> None:
        self.vectors.save(folder)
        if self.imputer:
            self.imputer.save(folder)

    @classmethod
    def load(cls, folder: Path, settings: SlotSettings) -> Self:
        method, vectors = METHODS[settings.method], WordVectors.load(folder)
        return cls(vectors, Imputer.load(folder, vectors) if method.impute else None, method.window)

"""Two ways from words to states: a transformer, and a BiLSTM on word vectors.

Each turns sentences into tensors (`inputs`), those into embeddings that a method may push
(`embed`), and those into a state for each word (`forward`).
"""

from collections import Counter
from pathlib import Path
from typing import Self

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers import PreTrainedModel

from srlood.batching import Ragged
from srlood.encoders import (
    load_architecture,
    pretrained_encoder,
    pretrained_tokenizer,
    save_architecture,
)
from srlood.hardware import full_precision
from srlood.slots.love import Imputer, train_imputer
from srlood.slots.settings import METHODS, SlotSettings
from srlood.slots.vectors import WordVectors
from srlood.words import MAX_PIECES, Sentences, both_ways

LSTM_WIDTH = 128  # of each direction
LSTM_DROPOUT = 0.4


class Transformer(nn.Module):
    def __init__(self, encoder: PreTrainedModel, tokenizer: Tokenizer) -> None:
        super().__init__()
        if hasattr(encoder, "pooler"):
            encoder.pooler = None
        self.encoder, self.tokenizer = encoder, tokenizer
        self.width = encoder.config.hidden_size
        self.dropout = nn.Dropout(0.1)

    @classmethod
    def untrained(cls, settings: SlotSettings, sentences: list[list[str]]) -> Self:
        name = settings.encoder
        return cls(pretrained_encoder(name), pretrained_tokenizer(name, MAX_PIECES))

    def inputs(self, sentences: list[list[str]]) -> tuple[Tensor, ...]:
        """ids and mask of the pieces; first piece and mask of the words."""
        # The space makes a word start to tokenizers like RoBERTa's, and the others drop it.
        spaced = [[f" {word}" for word in words] for words in sentences]
        return Sentences(self.tokenizer, spaced).collate(np.arange(len(sentences)))

    def embed(self, ids: Tensor, *_: Tensor) -> Tensor:
        return self.encoder.get_input_embeddings()(ids)

    def spread(
        self, chosen: Tensor, ids: Tensor, mask: Tensor, first: Tensor, real: Tensor
    ) -> Tensor:
        """A flag for each word -> a flag for each of its embeddings."""
        places = torch.arange(ids.shape[1], device=ids.device)
        words_begun = ((first[..., None] <= places) & real[..., None]).sum(1)
        inner = (words_begun > 0) & (places < mask.sum(1, keepdim=True) - 1)  # not [CLS] or [SEP]
        return chosen.gather(1, (words_begun - 1).clamp(min=0)) & inner

    def forward(
        self, embedded: Tensor, ids: Tensor, mask: Tensor, first: Tensor, _: Tensor
    ) -> Tensor:
        states = self.encoder(inputs_embeds=embedded, attention_mask=mask).last_hidden_state
        return self.dropout(states.gather(1, first[..., None].expand(-1, -1, self.width)))

    def save(self, folder: Path) -> None:
        save_architecture(self.encoder, self.tokenizer, folder)

    @classmethod
    def load(cls, folder: Path, settings: SlotSettings) -> Self:
        return cls(*load_architecture(folder))


class BiLSTM(nn.Module):
    """A word's embedding is its fixed vector plus a learnt shift.

    That equals training the whole table, whose other rows get no gradient, at a part of the cost.
    """

    encoder = None
    width = 2 * LSTM_WIDTH

    def __init__(self, vectors: WordVectors, imputer: Imputer | None, window: int) -> None:
        super().__init__()
        self.vectors, self.imputer, self.window = vectors, imputer, window
        size = vectors.table.shape[1]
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


BACKBONES: dict[str, type[Transformer] | type[BiLSTM]] = {
    "transformer": Transformer,
    "bilstm": BiLSTM,
}

"""A pretrained transformer, over word pieces as in the paper, or over whole words."""

from functools import lru_cache, partial
from pathlib import Path
from typing import Self

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import PreTrainedModel

from srlood.errors import InputError
from srlood.nn.batching import Ragged
from srlood.nn.encoders import (
    load_architecture,
    pretrained_encoder,
    pretrained_tokenizer,
    save_architecture,
)
from srlood.nn.words import MAX_PIECES, WordPieces
from srlood.slots.backbones.grams import Grams, character_codes
from srlood.slots.settings import SlotSettings

PIECES_PER_WORD = 8
WORDS_REMEMBERED = 50_000


class Transformer(nn.Module):
    """A word's state is that of its first piece."""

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
        return WordPieces(self.tokenizer, spaced).collate(np.arange(len(sentences)))

    def embed(self, ids: Tensor, *_: Tensor) -> Tensor:
        return self.encoder.get_input_embeddings()(ids)

    def spread(self, chosen: Tensor, *inputs: Tensor) -> Tensor:
        """A flag for each word -> a flag for each of its embeddings."""
        ids, mask, first, real = inputs
        places = torch.arange(ids.shape[1], device=ids.device)
        words_begun = ((first[..., None] <= places) & real[..., None]).sum(1)
        inner = (words_begun > 0) & (places < mask.sum(1, keepdim=True) - 1)  # not [CLS] or [SEP]
        return chosen.gather(1, (words_begun - 1).clamp(min=0)) & inner

    def forward(self, embedded: Tensor, *inputs: Tensor) -> Tensor:
        _, mask, first, _ = inputs
        states = self.encoder(inputs_embeds=embedded, attention_mask=mask).last_hidden_state
        return self.dropout(states.gather(1, first[..., None].expand(-1, -1, self.width)))

    def save(self, folder: Path) -> None:
        save_architecture(self.encoder, self.tokenizer, folder)

    @classmethod
    def load(cls, folder: Path, settings: SlotSettings) -> Self:
        return cls(*load_architecture(folder))


class Compact(Transformer):
    """One token a word: the sum of its pieces' embeddings, plus one of its character n-grams.

    A typo shatters a word into pieces, which slow a transformer down and blur their neighbours.
    The pieces' table stays fixed, since updating it takes a third of a step on a CPU.
    """

    def __init__(self, encoder: PreTrainedModel, tokenizer: Tokenizer) -> None:
        super().__init__(encoder, tokenizer)
        self.grams = Grams(encoder.get_input_embeddings().requires_grad_(False).embedding_dim)
        self.ends = tokenizer.encode("").ids  # [CLS] and [SEP]
        if len(self.ends) != 2:
            raise InputError("this encoder marks no start and end of a text: choose one like BERT")
        self._pieces = lru_cache(WORDS_REMEMBERED)(partial(_pieces, tokenizer))

    def inputs(self, sentences: list[list[str]]) -> tuple[Tensor, ...]:
        """Pieces (sentences, words + 2, 8), with -1 for padding; characters; the mask."""
        start, end = map(_padded, ([self.ends[0]], [self.ends[1]]))
        pieces = Ragged.of([[start, *map(self._pieces, words), end] for words in sentences])
        rows = np.arange(len(sentences))
        ids, mask = pieces.padded(rows, fill=-1), pieces.mask(rows)[:, 2:]
        return torch.from_numpy(ids), character_codes(sentences), torch.from_numpy(mask)

    def embed(self, ids: Tensor, *rest: Tensor) -> Tensor:
        table, real = self.encoder.get_input_embeddings().weight, (ids >= 0).flatten(0, 1).float()
        weights = real / real.sum(1, keepdim=True).clamp(min=1).sqrt()  # keeps the usual length
        bags = ids.flatten(0, 1).clamp(min=0)
        words = F.embedding_bag(bags, table, mode="sum", per_sample_weights=weights)
        return words.unflatten(0, ids.shape[:2]) + F.pad(self.grams(rest[0]), (0, 0, 1, 1))

    def spread(self, chosen: Tensor, *_: Tensor) -> Tensor:
        return F.pad(chosen, (1, 1))

    def forward(self, embedded: Tensor, *inputs: Tensor) -> Tensor:
        mask = F.pad(inputs[-1], (2, 0), value=True)
        states = self.encoder(inputs_embeds=embedded, attention_mask=mask).last_hidden_state
        return self.dropout(states[:, 1:-1])


def _padded(ids: list[int]) -> list[int]:
    return (ids + [-1] * PIECES_PER_WORD)[:PIECES_PER_WORD]


def _pieces(tokenizer: Tokenizer, word: str) -> list[int]:
    return _padded(tokenizer.encode(f" {word}", add_special_tokens=False).ids)

"""From words to a state for each: a pretrained transformer, over word pieces or whole words."""

from abc import ABC, abstractmethod
from functools import lru_cache, partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import PreTrainedModel

from srlood.errors import InputError
from srlood.nn.batching import Ragged
from srlood.nn.encoders import (
    architecture_files,
    load_architecture,
    pretrained_encoder,
    pretrained_tokenizer,
)
from srlood.nn.words import MAX_PIECES, WordPieces
from srlood.slots.settings import SlotSettings

PIECES_PER_WORD = 8
WORDS_REMEMBERED = 50_000
CHARACTERS = 16  # read of a word, with the spaces that mark its ends
BUCKETS = 8192
GRAM_WIDTH = 128
SHAPES = ((0,), (0, 1), (0, 2), (0, 1, 2))  # an n-gram's places; (0, 2) steps over a typo


class Backbone(nn.Module, ABC):
    """It embeds and encodes in two steps, so that a method can perturb the embeddings between."""

    encoder: PreTrainedModel | None  # the part that learns at the lower rate
    width: int  # of a state

    @classmethod
    @abstractmethod
    def untrained(cls, settings: SlotSettings, sentences: list[list[str]]) -> Self: ...

    @classmethod
    @abstractmethod
    def from_files(cls, files: dict[str, bytes], settings: SlotSettings) -> Self:
        """With its weights still to be loaded."""

    @abstractmethod
    def to_files(self) -> dict[str, bytes]: ...

    @abstractmethod
    def inputs(self, sentences: list[list[str]]) -> Any:
        """A NamedTuple of tensors, whose `mask` is (sentences, words)."""

    @abstractmethod
    def embed(self, inputs: Any) -> Tensor: ...

    @abstractmethod
    def spread(self, chosen: Tensor, inputs: Any) -> Tensor:
        """A flag for each word -> a flag for each of its embeddings."""

    @abstractmethod
    def forward(self, embedded: Tensor, inputs: Any) -> Tensor:
        """(sentences, words, width)"""


def backbone_class(name: str) -> type[Backbone]:
    if name == "bilstm":
        from srlood.slots.baselines.bilstm import BiLSTM

        return BiLSTM
    return Compact if name == "compact" else Transformer


class _Pretrained(Backbone):
    encoder: PreTrainedModel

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

    @classmethod
    def from_files(cls, files: dict[str, bytes], settings: SlotSettings) -> Self:
        return cls(*load_architecture(files))

    def to_files(self) -> dict[str, bytes]:
        return architecture_files(self.encoder, self.tokenizer)


class PieceInputs(NamedTuple):
    ids: Tensor  # (sentences, pieces)
    piece_mask: Tensor
    first_pieces: Tensor  # (sentences, words)
    mask: Tensor


class Transformer(_Pretrained):
    """The paper's: a word's state is that of its first piece."""

    def inputs(self, sentences: list[list[str]]) -> PieceInputs:
        # The space makes a word start to tokenizers like RoBERTa's, and the others drop it.
        spaced = [[f" {word}" for word in words] for words in sentences]
        return PieceInputs(*WordPieces(self.tokenizer, spaced).collate(np.arange(len(sentences))))

    def embed(self, inputs: PieceInputs) -> Tensor:
        return self.encoder.get_input_embeddings()(inputs.ids)

    def spread(self, chosen: Tensor, inputs: PieceInputs) -> Tensor:
        places = torch.arange(inputs.ids.shape[1], device=chosen.device)
        words_begun = ((inputs.first_pieces[..., None] <= places) & inputs.mask[..., None]).sum(1)
        last = inputs.piece_mask.sum(1, keepdim=True) - 1
        inner = (words_begun > 0) & (places < last)  # not [CLS] or [SEP]
        return chosen.gather(1, (words_begun - 1).clamp(min=0)) & inner

    def forward(self, embedded: Tensor, inputs: PieceInputs) -> Tensor:
        mask, first = inputs.piece_mask, inputs.first_pieces
        states = self.encoder(inputs_embeds=embedded, attention_mask=mask).last_hidden_state
        return self.dropout(states.gather(1, first[..., None].expand(-1, -1, self.width)))


class CompactInputs(NamedTuple):
    ids: Tensor  # (sentences, words + 2, PIECES_PER_WORD), with -1 for padding
    characters: Tensor  # (sentences, words, CHARACTERS)
    mask: Tensor  # (sentences, words)


class Compact(_Pretrained):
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

    def inputs(self, sentences: list[list[str]]) -> CompactInputs:
        start, end = map(_padded, ([self.ends[0]], [self.ends[1]]))
        pieces = Ragged.of([[start, *map(self._pieces, words), end] for words in sentences])
        rows = np.arange(len(sentences))
        ids, mask = pieces.padded(rows, fill=-1), pieces.mask(rows)[:, 2:]
        return CompactInputs(
            torch.from_numpy(ids), character_codes(sentences), torch.from_numpy(mask)
        )

    def embed(self, inputs: CompactInputs) -> Tensor:
        ids = inputs.ids
        table, real = self.encoder.get_input_embeddings().weight, (ids >= 0).flatten(0, 1).float()
        weights = real / real.sum(1, keepdim=True).clamp(min=1).sqrt()  # keeps the usual length
        bags = ids.flatten(0, 1).clamp(min=0)
        words = F.embedding_bag(bags, table, mode="sum", per_sample_weights=weights)
        return words.unflatten(0, ids.shape[:2]) + F.pad(
            self.grams(inputs.characters), (0, 0, 1, 1)
        )

    def spread(self, chosen: Tensor, inputs: CompactInputs) -> Tensor:
        return F.pad(chosen, (1, 1))

    def forward(self, embedded: Tensor, inputs: CompactInputs) -> Tensor:
        mask = F.pad(inputs.mask, (2, 0), value=True)
        states = self.encoder(inputs_embeds=embedded, attention_mask=mask).last_hidden_state
        return self.dropout(states[:, 1:-1])


def _padded(ids: list[int]) -> list[int]:
    return (ids + [-1] * PIECES_PER_WORD)[:PIECES_PER_WORD]


def _pieces(tokenizer: Tokenizer, word: str) -> list[int]:
    return _padded(tokenizer.encode(f" {word}", add_special_tokens=False).ids)


def character_codes(sentences: list[list[str]]) -> Tensor:
    """(sentences, words, CHARACTERS) code points, with zeros for padding."""
    width = max(map(len, sentences))
    rows = [[f" {word} " for word in words] + [""] * (width - len(words)) for words in sentences]
    return torch.from_numpy(np.array(rows, f"U{CHARACTERS}")[..., None].view(np.int32)).long()


class Grams(nn.Module):
    """A word's embedding from its character n-grams, most of which survive a typo."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.grams = nn.EmbeddingBag(BUCKETS + 1, GRAM_WIDTH, padding_idx=BUCKETS)
        self.project = nn.Linear(GRAM_WIDTH, width, bias=False)
        nn.init.normal_(self.grams.weight, std=0.02)  # faint beside the pretrained embeddings

    def forward(self, codes: Tensor) -> Tensor:
        """(sentences, words, CHARACTERS) -> (sentences, words, width)"""
        grams = []
        for number, places in enumerate(SHAPES):
            hashed = torch.full_like(codes[..., places[-1] :], number + 1)
            for place in places:
                hashed = (
                    hashed * 1_000_003 + codes[..., place:][..., : hashed.shape[2]]
                ) % 2147483647
            grams.append(torch.where(codes[..., places[-1] :] > 0, hashed % BUCKETS, BUCKETS))
        bags = self.grams(torch.cat(grams, 2).flatten(0, 1))
        return self.project(bags).unflatten(0, codes.shape[:2])

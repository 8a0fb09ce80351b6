"""From words to a state for each: a pretrained transformer, over word pieces or whole words."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import PreTrainedModel

from srlood.nn.device import speed_up_dropout
from srlood.nn.encoders import (
    architecture_files,
    load_architecture,
    pretrained_encoder,
    pretrained_tokenizer,
)
from srlood.nn.words import MAX_PIECES, WordPieces
from srlood.slots.settings import SlotSettings
from srlood.slots.word_ids import BUCKETS, PIECES, WordIds

GRAM_WIDTH = 128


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
        speed_up_dropout(self)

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
    ids: Tensor  # (sentences, words + 2, pieces + n-grams)
    token_mask: Tensor  # (sentences, words + 2)
    mask: Tensor  # (sentences, words)


class Compact(_Pretrained):
    """One token a word: the sum of its pieces' embeddings, plus one of its character n-grams.

    A typo shatters a word into pieces, which slow a transformer down and blur their neighbours.
    The pieces' table stays fixed, since updating it takes a third of a step on a CPU.
    """

    def __init__(self, encoder: PreTrainedModel, tokenizer: Tokenizer) -> None:
        super().__init__(encoder, tokenizer)
        self.grams = Grams(encoder.get_input_embeddings().requires_grad_(False).embedding_dim)
        self.word_ids = WordIds(tokenizer)

    def inputs(self, sentences: list[list[str]]) -> CompactInputs:
        ids, mask = map(torch.from_numpy, self.word_ids(sentences))
        return CompactInputs(ids, mask, mask[:, 2:])

    def embed(self, inputs: CompactInputs) -> Tensor:
        ids, table = inputs.ids.flatten(0, 1), self.encoder.get_input_embeddings().weight
        real = (ids[:, :PIECES] >= 0).float()
        weights = real / real.sum(1, keepdim=True).clamp(min=1).sqrt()  # keeps the usual length
        words = _weighted_sums(table, ids[:, :PIECES].clamp(min=0), weights)
        return (words + self.grams(ids[:, PIECES:])).unflatten(0, inputs.ids.shape[:2])

    def spread(self, chosen: Tensor, inputs: CompactInputs) -> Tensor:
        return F.pad(chosen, (1, 1))

    def forward(self, embedded: Tensor, inputs: CompactInputs) -> Tensor:
        return self.dropout(self.token_states(embedded, inputs.token_mask)[:, 1:-1])

    def token_states(self, embedded: Tensor, mask: Tensor) -> Tensor:
        return self.encoder(inputs_embeds=embedded, attention_mask=mask).last_hidden_state


def _weighted_sums(table: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    if torch.compiler.is_exporting():  # ONNX has no embedding bag, and would get a slow loop
        return (weights[:, None] @ F.embedding(ids, table))[:, 0]
    return F.embedding_bag(ids, table, mode="sum", per_sample_weights=weights)


class Grams(nn.Module):
    """A word's embedding from its character n-grams, most of which survive a typo."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.grams = nn.Embedding(BUCKETS + 1, GRAM_WIDTH)  # the last row is for padding
        self.project = nn.Linear(GRAM_WIDTH, width, bias=False)
        nn.init.normal_(self.grams.weight, std=0.02)  # faint beside the pretrained embeddings

    def forward(self, ids: Tensor) -> Tensor:
        """(words, n-grams) -> (words, width)"""
        real = (ids < BUCKETS).float()
        weights = real / real.sum(1, keepdim=True).clamp(min=1)
        return self.project(_weighted_sums(self.grams.weight, ids, weights))

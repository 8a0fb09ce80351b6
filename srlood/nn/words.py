"""What networks that tag words share: word pieces, and recurrence in both directions."""

from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from srlood.nn.batching import Ragged
from srlood.nn.device import full_precision

MAX_PIECES = 510  # of a sentence


class WordPieces:
    """Sentences of words, as word pieces."""

    def __init__(self, tokenizer: Tokenizer, sentences: Sequence[Sequence[str]]) -> None:
        encodings = tokenizer.encode_batch([list(s) for s in sentences], is_pretokenized=True)
        self.ids = Ragged.of([encoding.ids for encoding in encodings])
        # A word with no piece, such as a control character, stands on [CLS].
        self.first_pieces = Ragged.of(
            [
                [(encoding.word_to_tokens(word) or (0,))[0] for word in range(len(sentence))]
                for encoding, sentence in zip(encodings, sentences, strict=True)
            ]
        )

    def collate(self, rows: np.ndarray) -> tuple[Tensor, ...]:
        parts = (self.ids, self.first_pieces)
        return tuple(torch.from_numpy(a) for p in parts for a in (p.padded(rows), p.mask(rows)))


def both_ways(ahead: nn.RNNBase, back: nn.RNNBase, states: Tensor, mask: Tensor) -> Tensor:
    """Padding reaches neither direction. On a CPU this is much faster than packed sequences."""
    places = torch.arange(mask.shape[1], device=mask.device)
    mirrored = torch.where(mask, mask.sum(1, keepdim=True) - 1 - places, places)[..., None]

    def flip(rows: Tensor) -> Tensor:
        return rows.gather(1, mirrored.expand_as(rows))

    # Under autocast, cuDNN would run in fp16, even if bf16 was asked for, and lose small gradients.
    with nullcontext() if states.is_cpu else full_precision(states):
        states = states.float()
        return torch.cat([ahead(states)[0], flip(back(flip(states))[0])], -1)

"""A word's embedding from its character n-grams, most of which survive a typo."""

import numpy as np
import torch
from torch import Tensor, nn

CHARACTERS = 16  # read of a word, with the spaces that mark its ends
BUCKETS = 8192
WIDTH = 128
SHAPES = ((0,), (0, 1), (0, 2), (0, 1, 2))  # an n-gram's places; (0, 2) steps over a typo


def character_codes(sentences: list[list[str]]) -> Tensor:
    """(sentences, words, CHARACTERS) code points, with zeros for padding."""
    width = max(map(len, sentences))
    rows = [[f" {word} " for word in words] + [""] * (width - len(words)) for words in sentences]
    return torch.from_numpy(np.array(rows, f"U{CHARACTERS}")[..., None].view(np.int32)).long()


class Grams(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.grams = nn.EmbeddingBag(BUCKETS + 1, WIDTH, padding_idx=BUCKETS)
        self.project = nn.Linear(WIDTH, width, bias=False)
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

"""What the compact backbone reads of a word: the ids of its pieces and of its character n-grams."""

from functools import lru_cache, partial

import numpy as np
from tokenizers import Tokenizer

from srlood.errors import InputError

PIECES = 8  # read of a word
CHARACTERS = 16  # read of a word, with the spaces that mark its ends
BUCKETS = 8192
SHAPES = ((0,), (0, 1), (0, 2), (0, 1, 2))  # an n-gram's places; (0, 2) steps over a typo
GRAMS = sum(CHARACTERS - places[-1] for places in SHAPES)
WORDS_REMEMBERED = 50_000


class WordIds:
    def __init__(self, tokenizer: Tokenizer) -> None:
        ends = tokenizer.encode("").ids  # [CLS] and [SEP]
        if len(ends) != 2:
            raise InputError("this encoder marks no start and end of a text: choose one like BERT")
        self.start, self.end = (_row([piece], []) for piece in ends)
        self.padding = _row([], [])
        self.of_word = lru_cache(WORDS_REMEMBERED)(partial(_word_row, tokenizer))

    def __call__(self, sentences: list[list[str]]) -> tuple[np.ndarray, np.ndarray]:
        """ids (sentences, words + 2, PIECES + GRAMS), and the mask (sentences, words + 2)."""
        lengths = np.array([len(words) + 2 for words in sentences])
        width, rows = int(lengths.max()), []
        for words in sentences:
            rows += [self.start, *map(self.of_word, words), self.end]
            rows += [self.padding] * (width - len(words) - 2)
        ids = np.concatenate(rows, dtype=np.int64).reshape(len(sentences), width, -1)
        return ids, np.arange(width) < lengths[:, None]


def _row(pieces: list[int], grams: list[int]) -> np.ndarray:
    """Pieces are padded with -1, and n-grams with BUCKETS."""
    padded = (pieces + [-1] * PIECES)[:PIECES] + grams + [BUCKETS] * (GRAMS - len(grams))
    return np.array(padded, np.int32)


def _word_row(tokenizer: Tokenizer, word: str) -> np.ndarray:
    # The space makes a word start to tokenizers like RoBERTa's, and the others drop it.
    pieces = tokenizer.encode(f" {word}", add_special_tokens=False).ids
    codes, grams = list(map(ord, f" {word} "[:CHARACTERS])), []
    for number, places in enumerate(SHAPES, 1):
        for first in range(len(codes) - places[-1]):
            hashed = number
            for place in places:
                hashed = (hashed * 1_000_003 + codes[first + place]) % 2147483647
            grams.append(hashed % BUCKETS)
    return _row(pieces, grams)

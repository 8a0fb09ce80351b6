"""Texts and their roles as the tokens that a classifier reads."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from tokenizers import Encoding, Tokenizer

from srlood.nn.batching import Ragged
from srlood.roles.annotate import ROLES, annotate
from srlood.roles.frames import Parser

CHARACTERS_PER_TOKEN = 40  # ten times the usual: what lies beyond isn't worth tokenising
TEXTS_AT_ONCE = 1024


def token_limit(tokenizer: Any) -> int:
    return int(tokenizer.truncation["max_length"])


def _encodings(tokenizer: Tokenizer, texts: Sequence[str]) -> Iterator[Encoding]:
    limit = CHARACTERS_PER_TOKEN * token_limit(tokenizer)
    for start in range(0, len(texts), TEXTS_AT_ONCE):
        part = texts[start : start + TEXTS_AT_ONCE]
        yield from tokenizer.encode_batch([text[: _indent(text) + limit] for text in part])


def _indent(text: str) -> int:
    return len(text) - len(text.lstrip())


def with_roles(table: pd.DataFrame, tokenizer: Tokenizer, parse: Parser) -> pd.DataFrame:
    """Add the roles of as much of each text as the classifier reads."""
    texts = table["text"].tolist()
    ends = (max((end for _, end in e.offsets), default=0) for e in _encodings(tokenizer, texts))
    roles = annotate([text[:end] for text, end in zip(texts, ends, strict=True)], parse)
    return table.assign(**{role: roles[role].to_numpy() for role in ROLES})


class Inputs:
    """Token ids, and for each token the roles that it overlaps."""

    def __init__(
        self, tokenizer: Tokenizer, texts: Sequence[str], roles: pd.DataFrame | None
    ) -> None:
        ids, offsets = [], []
        self.cut_texts = 0
        for encoding in _encodings(tokenizer, texts):
            ids.append(np.array(encoding.ids, np.int32))
            self.cut_texts += bool(encoding.overflowing)
            if roles is not None:
                offsets.append(np.array(encoding.offsets))
        self.ids = Ragged.of(ids)
        overlaps = np.zeros((len(self.ids.values), len(ROLES)), bool)
        if roles is not None:
            overlaps = np.stack([_overlaps(offsets, roles[role]) for role in ROLES], 1)
        self.roles = Ragged(overlaps, self.ids.lengths, self.ids.starts)

    def collate(self, rows: np.ndarray, width: int | None = None) -> tuple[np.ndarray, ...]:
        """ids and mask (rows, width), and roles (rows, width, 3)."""
        ids, roles = self.ids.padded(rows, width), self.roles.padded(rows, width)
        return ids, self.ids.mask(rows, width), roles


def _overlaps(offsets: list[np.ndarray], spans: pd.Series) -> np.ndarray:
    def overlap(tokens: np.ndarray, of_text: Sequence[Sequence[int]]) -> np.ndarray:
        starts, ends = np.array(list(of_text)).reshape(-1, 2).T
        return (np.maximum(tokens[:, :1], starts) < np.minimum(tokens[:, 1:], ends)).any(1)

    return np.concatenate([overlap(*pair) for pair in zip(offsets, spans, strict=True)])

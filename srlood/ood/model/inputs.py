"""Texts and their roles as the tokens that a classifier reads."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from tokenizers import Encoding, Tokenizer, normalizers

from srlood.errors import extra_needed
from srlood.nn.batching import Ragged
from srlood.nn.hub import declared_usage
from srlood.ood.model.settings import ModelSettings
from srlood.roles.annotate import ROLES, Parser, annotate
from srlood.text import ignore_spelling

CHARACTERS_PER_TOKEN = 40  # ten times the usual: what lies beyond isn't worth tokenising
TEXTS_AT_ONCE = 1024


class Batch(NamedTuple):
    ids: np.ndarray  # (texts, tokens)
    mask: np.ndarray
    roles: np.ndarray  # (texts, tokens, 3)


def classifier_tokenizer(settings: ModelSettings) -> Tokenizer:
    """The spelling rules and the encoder's prefix are part of it, and so are saved with it."""
    with extra_needed("train"):
        from srlood.nn.encoders import pretrained_tokenizer

    usage = declared_usage(settings.encoder)
    tokenizer = pretrained_tokenizer(settings.encoder, settings.max_length or usage.max_length)
    if usage.prefix:
        own = [tokenizer.normalizer] if tokenizer.normalizer else []
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend(usage.prefix), *own])
    if settings.ignore_spelling:
        ignore_spelling(tokenizer)
    return tokenizer


def token_limit(tokenizer: Any) -> int:
    return int(tokenizer.truncation["max_length"])


def _encodings(tokenizer: Tokenizer, texts: Sequence[str]) -> Iterator[tuple[int, Encoding]]:
    """Each with the place in its text from which its offsets count."""
    limit = CHARACTERS_PER_TOKEN * token_limit(tokenizer)
    for first in range(0, len(texts), TEXTS_AT_ONCE):
        starts, parts = [], []
        for text in texts[first : first + TEXTS_AT_ONCE]:
            indent = len(text) - len(text.lstrip())
            starts.append(max(0, indent - limit))
            parts.append(text[starts[-1] : indent + limit])
        # Waking the tokenizer's threads takes longer than a few texts do.
        encoded = tokenizer.encode_batch(parts) if len(parts) > 4 else map(tokenizer.encode, parts)
        yield from zip(starts, encoded, strict=True)


def _unknown_token(tokenizer: Tokenizer) -> int | None:
    return tokenizer.token_to_id(getattr(tokenizer.model, "unk_token", None) or "<unk>")


def with_roles(table: pd.DataFrame, tokenizer: Tokenizer, parse: Parser) -> pd.DataFrame:
    """Add the roles of as much of each text as the classifier reads."""
    texts = table["text"].tolist()
    ends = (
        start + max((end for _, end in encoding.offsets), default=0)
        for start, encoding in _encodings(tokenizer, texts)
    )
    roles = annotate([text[:end] for text, end in zip(texts, ends, strict=True)], parse)
    return table.assign(**{role: roles[role].to_numpy() for role in ROLES})


class Inputs:
    """Token ids, and for each token the roles that it overlaps."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        texts: Sequence[str],
        roles: pd.DataFrame | None,
        tidied: Sequence[str] = (),
    ) -> None:
        ids, offsets, unknown = [], [], _unknown_token(tokenizer)
        self.texts, self.tidied = texts, tidied or texts
        self.cut_texts, self.unread = 0, np.zeros(len(texts), np.float32)
        for row, (start, encoding) in enumerate(_encodings(tokenizer, self.tidied)):
            ids.append(np.array(numbers := encoding.ids, np.int32))
            if unknown in numbers:
                lengths = np.diff(encoding.offsets)[:, 0]
                self.unread[row] = lengths[ids[-1] == unknown].sum() / max(lengths.sum(), 1)
            self.cut_texts += bool(encoding.overflowing)
            if roles is not None:
                offsets.append(start + np.array(encoding.offsets))
        self.ids = Ragged.of(ids)
        overlaps = np.zeros((len(self.ids.values), len(ROLES)), bool)
        if roles is not None:
            overlaps = np.stack([_overlaps(offsets, roles[role]) for role in ROLES], 1)
        self.roles = Ragged(overlaps, self.ids.lengths, self.ids.starts)

    def collate(self, rows: np.ndarray, width: int | None = None) -> Batch:
        ids, roles = self.ids.padded(rows, width), self.roles.padded(rows, width)
        return Batch(ids, self.ids.mask(rows, width), roles)

    def unpadded(self, rows: np.ndarray) -> Batch:
        """`collate`, for texts of one length."""
        places = self.ids.starts[rows, None] + np.arange(self.ids.lengths[rows[0]])
        return Batch(self.ids.values[places], places >= 0, self.roles.values[places])


def _overlaps(offsets: list[np.ndarray], spans: pd.Series) -> np.ndarray:
    def overlap(tokens: np.ndarray, of_text: Sequence[Sequence[int]]) -> np.ndarray:
        starts, ends = np.array(list(of_text)).reshape(-1, 2).T
        return (np.maximum(tokens[:, :1], starts) < np.minimum(tokens[:, 1:], ends)).any(1)

    return np.concatenate([overlap(*pair) for pair in zip(offsets, spans, strict=True)])

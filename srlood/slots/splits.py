"""Training and held-out sentences, with no duplicate on both sides."""

import logging
import re
import unicodedata
from collections.abc import Sequence
from hashlib import sha256
from itertools import compress
from typing import TypeVar

import numpy as np

from srlood.bio import Example, Sentence
from srlood.errors import InputError

log = logging.getLogger(__name__)

Tagged = TypeVar("Tagged", Sentence, Example)


def _letters_and_digits(text: str) -> str:
    """Saved taggers hold fingerprints of this, so it is part of their format."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return re.sub(r"[\s!-/:-@\[-`{-~‘’“”]+", "", folded) or folded


def fingerprints(sentences: Sequence[Tagged]) -> np.ndarray:
    """To recognise sentences by, without keeping their words."""
    keys = (_letters_and_digits(sentence.text).encode() for sentence in sentences)
    return np.frombuffer(b"".join(sha256(key).digest()[:8] for key in keys), "<i8").copy()


def not_among(sentences: list[Tagged], others: list[Tagged]) -> list[Tagged]:
    return list(compress(sentences, ~np.isin(fingerprints(sentences), fingerprints(others))))


def fresh_validation(validation: list[Tagged], training: list[Tagged]) -> list[Tagged]:
    if not (fresh := not_among(validation, training)):
        raise InputError(
            "no sentence is left to validate on: give validation sentences that aren't among the "
            "training ones"
        )
    if copies := len(validation) - len(fresh):
        log.warning("validation: left out %d copies of training sentences", copies)
    return fresh

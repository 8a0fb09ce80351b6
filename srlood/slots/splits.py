"""Training and held-out sentences, with no duplicate on both sides."""

import logging
import re
import unicodedata
from collections import Counter
from hashlib import sha256
from itertools import compress

import numpy as np
import pandas as pd

from srlood.bio import Sentence
from srlood.errors import InputError
from srlood.splits import hold_out

log = logging.getLogger(__name__)

MAX_HELD_OUT = 1000


def _table(sentences: list[Sentence]) -> pd.DataFrame:
    """A sentence's class is its rarest tag, so that training keeps every slot type."""
    counts = Counter(tag for sentence in sentences for tag in sentence.tags if tag[0] == "B")
    labels = [
        min((t for t in s.tags if t in counts), key=counts.__getitem__, default="O")
        for s in sentences
    ]
    return pd.DataFrame({"text": [" ".join(s.words) for s in sentences], "label": labels})


def _letters_and_digits(text: str) -> str:
    """Saved taggers hold fingerprints of this, so it is part of their format."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return re.sub(r"[\s!-/:-@\[-`{-~‘’“”]+", "", folded) or folded


def fingerprints(sentences: list[Sentence]) -> np.ndarray:
    """To recognise sentences by, without keeping their words."""
    keys = (_letters_and_digits(" ".join(sentence.words)).encode() for sentence in sentences)
    return np.frombuffer(b"".join(sha256(key).digest()[:8] for key in keys), "<i8").copy()


def not_among(sentences: list[Sentence], others: list[Sentence]) -> list[Sentence]:
    return list(compress(sentences, ~np.isin(fingerprints(sentences), fingerprints(others))))


def split_validation(
    sentences: list[Sentence], validation: list[Sentence] | None, seed: int
) -> tuple[list[Sentence], list[Sentence]]:
    """(training, validation): the given validation sentences, or else a tenth of the others."""
    if validation is None:
        kept, held = hold_out(_table(sentences), min(len(sentences) // 10, MAX_HELD_OUT), seed)
        sentences, validation = ([sentences[row] for row in part.index] for part in (kept, held))
    if not (fresh := not_among(validation, sentences)):
        raise InputError(
            "no sentence is left to validate on: give 10 different sentences or more, or "
            "validation sentences that aren't among the training ones"
        )
    if copies := len(validation) - len(fresh):
        log.warning("validation: left out %d copies of training sentences", copies)
    return sentences, fresh

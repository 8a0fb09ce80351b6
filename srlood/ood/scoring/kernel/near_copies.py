"""Copies, which are one text, and near copies, which mustn't vouch for each other."""

import hashlib
import re
from collections.abc import Sequence

import numpy as np

from srlood.ood.scoring.kernel.ngrams import fit_idf, fold, gram, tfidf

TEXTS_AT_ONCE = 4000  # the work grows as its square
NEAR_COPY_COSINE = 0.7
_NGRAMS = (1, 4), 400  # their lengths, and the characters read
_NUMBER = re.compile(r"\b[a-z]*\d[a-z\d]*|\d+")  # "1234" and "ab12cd", as templates fill them in


def text_keys(folded: Sequence[str]) -> np.ndarray:
    """A 64-bit hash of each folded text, the same in every process."""
    encoded = (text.encode(errors="surrogatepass") for text in folded)
    digests = b"".join(hashlib.blake2b(text, digest_size=8).digest() for text in encoded)
    return np.frombuffer(digests, "<i8")


def template(text: str) -> str:
    """Equal for texts that differ only in spelling and in their numbers."""
    return _NUMBER.sub("0", fold(text))


def new_wordings(texts: Sequence[str], learnt: Sequence[str]) -> np.ndarray:
    """The positions of the first text of each template that `learnt` lacks."""
    seen = set(map(template, learnt)) if len(texts) else set()
    firsts = {key: row for row, key in reversed(list(enumerate(map(template, texts))))}
    return np.array(sorted(row for key, row in firsts.items() if key not in seen), int)


def commonest_labels(keys: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys, ascending, and the commonest label of each. The earlier row wins a tie."""
    pairs, first, counts = np.unique(np.c_[keys, labels], True, False, True, axis=0)
    pairs = pairs[np.lexsort((first, -counts, pairs[:, 0]))]
    distinct, best = np.unique(pairs[:, 0], return_index=True)
    return distinct, pairs[best, 1].astype(np.int32)


def near_copy_groups(folded: Sequence[str], labels: np.ndarray) -> np.ndarray:
    """For each text, the row that leads its group: a class's texts that are worded nearly alike.

    Each member is close to the leader itself. Linking any close pair would chain whole classes.
    """
    masked = [_NUMBER.sub("0", text[: _NGRAMS[1]]) for text in folded]
    ngrams = tfidf(masked, *fit_idf(masked, *_NGRAMS), *_NGRAMS)
    leaders = np.arange(len(folded))
    order = np.argsort(labels, kind="stable")
    # Several small classes share a product, since setting one up costs more than doing it.
    starts = np.unique(labels[order], return_index=True)[1]
    for rows in np.split(order, starts[np.unique(starts // 256, return_index=True)[1]][1:]):
        close = (gram(ngrams[rows]) >= NEAR_COPY_COSINE) & (labels[rows, None] == labels[rows])
        free, neighbours = np.ones(len(rows), bool), close.sum(1)
        for leader in np.argsort(-neighbours, kind="stable")[: (neighbours > 1).sum()]:
            if free[leader]:
                leaders[rows[close[leader] & free]] = rows[leader]
                free &= ~close[leader]
    first: dict[str, int] = {}  # a text under two labels is left out under both
    return leaders[[first.setdefault(text, row) for row, text in enumerate(folded)]]


def table_groups(texts: Sequence[str], labels: np.ndarray) -> np.ndarray:
    """`near_copy_groups` for a table of any size, sorted so that templates stay together."""
    folded = [fold(text) for text in texts]
    order = np.array(
        sorted(range(len(texts)), key=lambda n: (labels[n], _NUMBER.sub("0", folded[n])))
    )
    groups = np.empty(len(texts), int)
    for rows in np.array_split(order, len(texts) // TEXTS_AT_ONCE + 1):
        groups[rows] = rows[near_copy_groups([folded[row] for row in rows], labels[rows])]
    _, first, copy_of = np.unique(text_keys(folded), return_index=True, return_inverse=True)
    return groups[first[copy_of]]

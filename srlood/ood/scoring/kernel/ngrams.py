"""TF-IDF character n-grams, which tell apart what the encoder can't read: typos, emoji, Thai."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

TEXTS_AT_ONCE = 4096
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # odd, so each step of the hash is invertible

# Marks that carry no meaning. Those inside a word ("1.50") stay, as do "+" and "#" ("C++").
_MARKS = r".,;:!?\"'()\[\]‘’“”`…"
_LOOSE_MARKS = re.compile(rf"<br\s?/?>|(?<!\d)[{_MARKS}]|[{_MARKS}](?!\d)")
_CLITIC = re.compile(r" (?=n['’]t\b|['’](?:s|re|ve|ll|d|m)\b)")  # "is n't"
_INVISIBLE = re.compile("['’\0\u200b\ufeff\ufe0f\U0001f3fb-\U0001f3ff]")  # and emoji skin tones


def fold(text: str) -> str:
    """The text without case, spacing and loose punctuation; or with it, if that is all it has."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    words = _LOOSE_MARKS.sub(" ", _INVISIBLE.sub("", _CLITIC.sub("", text))).split()
    return " ".join(words) or text.replace("\0", "")


def hash_ngrams(
    folded: Sequence[str], lengths: Sequence[int], characters: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each distinct pair of a text's number and an n-gram's 32-bit hash, in that order."""
    padded = [f" {text[:characters]} \0" for text in folded]
    codes = np.frombuffer("".join(padded).encode("utf-32-le", "surrogatepass"), "<u4")
    owners = (np.arange(len(padded), dtype=np.uint64) << 32).repeat(list(map(len, padded)))
    hashes, whole, pairs = np.zeros(len(codes), np.uint64), np.ones(len(codes), bool), []
    for length in range(1, max(lengths) + 1):
        last = codes[length - 1 :]
        hashes = (hashes[: len(last)] + last) * _MULTIPLIER
        whole = whole[: len(last)] & (last != 0)
        if length in lengths:
            # Alone, a Latin letter says nothing, but an emoji or an ideograph is a word.
            kept = whole & (last >= 0x2000) if length == 1 else whole
            pairs.append((owners[: len(last)] | hashes >> 32)[kept])
    ordered = np.sort(np.concatenate(pairs))
    is_new = np.ones(len(ordered), bool)
    is_new[1:] = ordered[1:] != ordered[:-1]
    ordered = ordered[is_new]
    return (ordered >> 32).astype(np.int32), ordered.astype(np.uint32)


def fit_idf(
    folded: Sequence[str], lengths: Sequence[int], characters: int
) -> tuple[np.ndarray, np.ndarray]:
    """The ascending hashes of the texts' n-grams, and their inverse document frequencies."""
    parts = [
        np.unique(hash_ngrams(part, lengths, characters)[1], return_counts=True)
        for part in _in_parts(folded)
    ]
    parts.append((np.zeros(1, np.uint32), np.ones(1, int)))  # so that it is never empty
    vocabulary, places = np.unique(np.concatenate([p[0] for p in parts]), return_inverse=True)
    counts = np.bincount(places, np.concatenate([p[1] for p in parts]))
    return vocabulary, (1 + np.log((1 + len(folded)) / (1 + counts))).astype(np.float32)


class Ngrams(NamedTuple):
    """A CSR matrix with a row for each text. Setting up SciPy's costs a lone text 0.1 ms."""

    values: np.ndarray
    columns: np.ndarray
    starts: np.ndarray
    width: int

    def take(self, rows: np.ndarray) -> "Ngrams":
        sizes, starts = self.starts[rows + 1] - self.starts[rows], np.zeros(len(rows) + 1, np.int32)
        sizes.cumsum(out=starts[1:])
        entries = np.arange(starts[-1]) + (self.starts[rows] - starts[:-1]).repeat(sizes)
        return Ngrams(self.values[entries], self.columns[entries], starts, self.width)

    @property
    def matrix(self) -> sparse.csr_array:
        return sparse.csr_array(self[:3], shape=(len(self.starts) - 1, self.width))


def weighted_ngrams(
    folded: Sequence[str],
    vocabulary: np.ndarray,
    idf: np.ndarray,
    lengths: Sequence[int],
    characters: int,
) -> Ngrams:
    """Unit rows, less their unseen n-grams, which weigh as the rarest and so shorten the rest."""
    parts = []
    for part in _in_parts(folded):
        rows, hashes = hash_ngrams(part, lengths, characters)
        columns, seen = look_up(vocabulary, hashes)
        weights = np.where(seen, idf[columns], idf.max())
        weights /= np.sqrt(np.bincount(rows, weights * weights))[rows]
        parts.append((weights[seen], columns[seen], np.bincount(rows[seen], minlength=len(part))))
    values, columns, sizes = map(np.concatenate, zip(*parts, strict=True))
    starts = np.zeros(len(folded) + 1, np.int32)
    sizes.cumsum(out=starts[1:])
    return Ngrams(values, columns, starts, len(vocabulary))


def tfidf(
    folded: Sequence[str],
    vocabulary: np.ndarray,
    idf: np.ndarray,
    lengths: Sequence[int],
    characters: int,
) -> sparse.csr_array:
    return weighted_ngrams(folded, vocabulary, idf, lengths, characters).matrix


def look_up(ascending: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A place in `ascending` for each of `wanted`, and whether it is there."""
    places = ascending[:-1].searchsorted(wanted).astype(np.int32)
    return places, ascending[places] == wanted


class Narrowed(NamedTuple):
    """Rows of n-grams without the columns that none of them uses, for products with new texts."""

    columns: np.ndarray  # ascending, and never empty
    rows: sparse.csr_array

    @classmethod
    def of(cls, rows: Ngrams) -> Self:
        is_used = np.zeros(rows.width, bool)
        is_used[0] = is_used[rows.columns] = True
        columns, places = np.flatnonzero(is_used).astype(np.int32), is_used.cumsum(dtype=np.int32)
        narrow = rows._replace(columns=places[rows.columns] - 1, width=len(columns))
        return cls(columns, narrow.matrix)

    def products(self, texts: Ngrams) -> np.ndarray:
        """(texts, rows), for a few texts."""
        places, is_used = look_up(self.columns, texts.columns)
        sizes = texts.starts[1:] - texts.starts[:-1]
        # The last row takes the n-grams that it lacks.
        dense = np.zeros((len(self.columns) + 1, len(sizes)), np.float32)
        dense[np.where(is_used, places, -1), np.arange(len(sizes)).repeat(sizes)] = texts.values
        return (self.rows @ dense[:-1]).T


def gram(rows: sparse.csr_array) -> np.ndarray:
    """rows @ rows.T. A sparse product is slow on common n-grams, so BLAS takes those."""
    columns = rows.tocsc()
    counts = np.diff(columns.indptr)
    common = counts > max(rows.shape[0] // 40, 16)
    dense, rare = columns[:, common].toarray(), columns[:, ~common].tocsr()
    products, transposed = dense @ dense.T, rare.T.tocsr()
    for start in range(0, len(products), 512):
        products[start : start + 512] += (rare[start : start + 512] @ transposed).toarray()
    return products


def _in_parts(texts: Sequence[str]) -> list[Sequence[str]]:
    return [texts[s : s + TEXTS_AT_ONCE] for s in range(0, len(texts), TEXTS_AT_ONCE)]

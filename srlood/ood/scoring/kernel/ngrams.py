"""TF-IDF character n-grams, which tell apart what the encoder can't read: typos, emoji, Thai."""

import re
import unicodedata
from collections.abc import Sequence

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
    owners = np.repeat(np.arange(len(padded), dtype=np.uint64), [len(text) for text in padded])
    hashes, whole, pairs = np.zeros(len(codes), np.uint64), np.ones(len(codes), bool), []
    for length in range(1, max(lengths) + 1):
        last = codes[length - 1 :]
        hashes = (hashes[: len(last)] + last) * _MULTIPLIER
        whole = whole[: len(last)] & (last != 0)
        if length in lengths:
            # Alone, a Latin letter says nothing, but an emoji or an ideograph is a word.
            kept = whole & (last >= 0x2000) if length == 1 else whole
            pairs.append((owners[: len(last)] << 32 | hashes >> 32)[kept])
    ordered = np.sort(np.concatenate(pairs))
    ordered = ordered[np.diff(ordered, prepend=~ordered[:1]) != 0]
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


def tfidf(
    folded: Sequence[str],
    vocabulary: np.ndarray,
    idf: np.ndarray,
    lengths: Sequence[int],
    characters: int,
) -> sparse.csr_array:
    """Unit rows, less their unseen n-grams, which weigh as the rarest and so shorten the rest."""
    parts = []
    for part in _in_parts(folded):
        rows, hashes = hash_ngrams(part, lengths, characters)
        columns = np.minimum(vocabulary.searchsorted(hashes), len(vocabulary) - 1).astype(np.int32)
        seen = vocabulary[columns] == hashes
        weights = np.where(seen, idf[columns], idf.max())
        weights /= np.sqrt(np.bincount(rows, weights**2))[rows]
        entries = weights[seen], (rows[seen], columns[seen])
        parts.append(sparse.csr_array(entries, shape=(len(part), len(vocabulary))))
    return parts[0] if len(parts) == 1 else sparse.vstack(parts, format="csr")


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

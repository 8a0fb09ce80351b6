"""Batches of texts of similar length, so that little time goes into padding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

# On a CPU, small enough to stay in its cache. Apple's GPUs share their memory with the system.
TOKENS_PER_BATCH = {"cpu": 1024, "mps": 4096, "cuda": 16_384}


@dataclass(frozen=True)
class Ragged:
    """Rows of unequal length, stored end to end."""

    values: np.ndarray  # (sum of lengths, ...)
    lengths: np.ndarray  # (rows,)
    starts: np.ndarray  # (rows,)

    @classmethod
    def of(cls, rows: Sequence[Any], dtype: Any = np.int64) -> Self:
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        values = np.concatenate([np.asarray(row, dtype) for row in rows])
        return cls(values, lengths, lengths.cumsum() - lengths)

    def mask(self, rows: np.ndarray, width: int | None = None) -> np.ndarray:
        """(rows, width): true where a row has a value."""
        lengths = self.lengths[rows]
        return np.arange(width or lengths.max()) < lengths[:, None]

    def padded(self, rows: np.ndarray, width: int | None = None, fill: int = 0) -> np.ndarray:
        mask = self.mask(rows, width)
        padded = np.full(mask.shape + self.values.shape[1:], fill, self.values.dtype)
        padded[mask] = self.values[(self.starts[rows, None] + np.arange(mask.shape[1]))[mask]]
        return padded


def training_batches(
    lengths: np.ndarray, size: int, rng: np.random.Generator, blur: float = 0.15
) -> np.ndarray:
    """Equal batches of at most `size` row numbers: every row, and a few twice to fill them."""
    count = -(-len(lengths) // size)
    size = -(-len(lengths) // count)
    rows = np.resize(rng.permutation(len(lengths)), count * size)
    # The noise gives a text new batch-mates, of any class, in every epoch.
    noisy_lengths = lengths[rows] * rng.uniform(1 - blur, 1 + blur, len(rows))
    return rng.permutation(rows[noisy_lengths.argsort()].reshape(-1, size))


def inference_batches(lengths: np.ndarray, device_type: str) -> Iterator[np.ndarray]:
    """Row numbers, longest first, in batches of a bounded number of tokens."""
    rows = np.argsort(-lengths, kind="stable")
    while len(rows):
        size = max(1, TOKENS_PER_BATCH[device_type] // max(1, lengths[rows[0]]))
        yield rows[:size]
        rows = rows[size:]


def bucket_width(length: int, limit: int) -> int:
    """The next power of two from 16 up: a CUDA graph is captured once for each width."""
    return min(max(16, 1 << (length - 1).bit_length()), limit)

"""What a classifier computes for each text, and scorers work from."""

import json
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from safetensors.numpy import load_file, save_file


class Features(NamedTuple):
    """A row for each text. Without fine-tuning, `logits`, `feature` and `tuned` have no columns."""

    texts: np.ndarray  # of str objects
    tidied: np.ndarray  # the same as the encoder was given them
    unread: np.ndarray  # the share of each that the encoder has no tokens for
    logits: np.ndarray
    feature: np.ndarray  # the method's own: for the role methods, [CLS], A0, V and A1 end to end
    tuned: np.ndarray  # the fine-tuned encoder's pooled states, at unit length
    untuned: np.ndarray  # the same, from the encoder as it was before training
    middle: np.ndarray  # the mean of that encoder's middle layer

    @classmethod
    def joined(cls, *parts: Self) -> Self:
        filled = [part for part in parts if len(part.texts)] or parts[:1]
        return (
            filled[0] if len(filled) == 1 else cls(*map(np.concatenate, zip(*filled, strict=True)))
        )

    def take(self, rows: Any) -> "Features":
        return Features(*(view[rows] for view in self))

    @property
    def is_tuned(self) -> bool:
        return bool(self.tuned.shape[1])

    @property
    def embeddings(self) -> np.ndarray:
        """The view that knows the classes best."""
        return self.tuned if self.is_tuned else self.untuned

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        texts = np.frombuffer(
            json.dumps([self.texts.tolist(), self.tidied.tolist()]).encode(), np.uint8
        )
        save_file(
            {name: getattr(self, name) for name in ("unread", *VIEWS)} | {"texts": texts}, path
        )

    @classmethod
    def load(cls, path: Path) -> Self:
        arrays = load_file(path)
        texts, tidied = np.array(json.loads(arrays.pop("texts").tobytes()), object)
        return cls(texts, tidied, **arrays)


VIEWS = Features._fields[3:]  # a network's outputs


def unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.sqrt((rows * rows).sum(1, keepdims=True)), 1e-12)

"""What a classifier computes for each text, and scorers work from."""

import json
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from safetensors.numpy import load_file, save_file


class Features(NamedTuple):
    """A row for each text. Without fine-tuning, `logits`, `feature` and `tuned` have no columns."""

    texts: np.ndarray  # of str objects
    logits: np.ndarray
    feature: np.ndarray  # the method's own: for the role methods, [CLS], A0, V and A1 end to end
    tuned: np.ndarray  # the fine-tuned encoder's pooled states, at unit length
    untuned: np.ndarray  # the same, from the encoder as it was before training
    middle: np.ndarray  # the mean of that encoder's middle layer

    @classmethod
    def joined(cls, *parts: Self) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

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
        texts = np.frombuffer(json.dumps(self.texts.tolist()).encode(), np.uint8)
        save_file(self._replace(texts=texts)._asdict(), path)

    @classmethod
    def load(cls, path: Path) -> Self:
        saved = cls(**load_file(path))
        return saved._replace(texts=np.array(json.loads(saved.texts.tobytes()), object))


VIEWS = Features._fields[1:]  # a network's outputs


def unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.sqrt((rows * rows).sum(1, keepdims=True)), 1e-12)

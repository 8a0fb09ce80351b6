"""What a classifier computes for each text, and scorers work from."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors.numpy import load_file, save_file


class Features(NamedTuple):
    logits: np.ndarray  # (texts, classes)
    feature: np.ndarray  # the method's own: for the role methods, [CLS], A0, V and A1 end to end
    tuned: np.ndarray  # the fine-tuned encoder's mean over tokens
    untuned: np.ndarray  # the same, from the encoder as it was before training
    middle: np.ndarray  # the same, from its middle layer

    def take(self, rows: Any) -> "Features":
        return Features(*(view[rows] for view in self))

    def probabilities(self) -> np.ndarray:
        weights = np.exp(self.logits.astype(float) - self.logits.max(1, keepdims=True))
        return weights / weights.sum(1, keepdims=True)

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        save_file(self._asdict(), path)

    @classmethod
    def load(cls, path: Path) -> "Features":
        return cls(**load_file(path))


def unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.sqrt((rows * rows).sum(1, keepdims=True)), 1e-12)

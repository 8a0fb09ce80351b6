"""What a classifier computes for each text, and scorers work from."""

from pathlib import Path
from typing import Any, NamedTuple

from safetensors.torch import load_file, save_file
from torch import Tensor


class Features(NamedTuple):
    logits: Tensor  # (texts, classes)
    feature: Tensor  # the method's own: for the role methods, [CLS], A0, V and A1 end to end
    tuned: Tensor  # the fine-tuned encoder's mean over tokens
    untuned: Tensor  # the same, from the encoder as it was before training
    middle: Tensor  # the same, from its middle layer

    def take(self, rows: Any) -> "Features":
        return Features(*(view[rows] for view in self))

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        save_file(self._asdict(), path)

    @classmethod
    def load(cls, path: Path) -> "Features":
        return cls(**load_file(path))

"""What a classifier is to the rest of a detector, whether torch or ONNX Runtime runs it."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tokenizers import Tokenizer
from tqdm import tqdm

from srlood.nn.batching import inference_batches
from srlood.ood.model.features import Features
from srlood.ood.model.inputs import Inputs, token_limit
from srlood.ood.model.settings import ModelSettings
from srlood.persistence import write_manifest
from srlood.text import Label

log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Classifier(ABC):
    tokenizer: Tokenizer
    classes: list[Label]
    settings: ModelSettings

    def inputs(self, table: pd.DataFrame | dict[str, list[str]]) -> Inputs:
        """`table` has the column text and, for the role methods, a0, v and a1."""
        roles = table if self.settings.uses_roles else None
        return Inputs(self.tokenizer, list(table["text"]), roles)

    def report_cut(self, count: int) -> None:
        if count:
            limit = token_limit(self.tokenizer)
            log.warning("texts longer than the %d tokens that the model reads: %d", limit, count)

    @abstractmethod
    def extract(self, inputs: Inputs) -> Features: ...

    @abstractmethod
    def save(self, folder: Path) -> None: ...

    def _write_manifest(self, folder: Path, **fields: Any) -> None:
        write_manifest(folder, classes=self.classes, **fields, settings=self.settings.model_dump())


def in_batches(
    step: Callable[..., Sequence[np.ndarray]],
    inputs: Inputs,
    device_type: str,
    rows: np.ndarray | None = None,
) -> list[np.ndarray]:
    """Apply `step` to batches of `inputs`, or of these rows, and return its results in order."""
    rows = np.arange(len(inputs.ids.lengths)) if rows is None else rows
    if len(rows) == 1:  # spares a lone text the bookkeeping, a tenth of its time
        return list(step(*inputs.collate(rows)))
    results: list[np.ndarray] = []
    with tqdm(total=len(rows), unit=" texts", leave=False, disable=None, delay=5) as bar:
        for places in inference_batches(inputs.ids.lengths[rows], device_type):
            outputs = step(*inputs.collate(rows[places]))
            results = results or [np.empty((len(rows), o.shape[1]), np.float32) for o in outputs]
            for result, output in zip(results, outputs, strict=True):
                result[places] = output
            bar.update(len(places))
    return results

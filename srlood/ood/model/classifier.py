"""What a classifier is to the rest of a detector, whether torch or ONNX Runtime runs it."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
from tokenizers import Tokenizer
from tqdm import tqdm

from srlood.errors import extra_needed
from srlood.ood.model.features import Features
from srlood.ood.model.inputs import Inputs, token_limit
from srlood.ood.model.settings import ModelSettings
from srlood.ood.model.tidying import Tidier
from srlood.persistence import Part
from srlood.text import Label

log = logging.getLogger(__name__)

GRAPH = "model.onnx"


@dataclass(frozen=True, repr=False)
class Classifier(ABC):
    tokenizer: Tokenizer
    classes: list[Label]
    settings: ModelSettings
    tidier: Tidier | None

    def inputs(self, table: pd.DataFrame | dict[str, list[str]]) -> Inputs:
        """`table` has the column text and, for the role methods' own feature, a0, v and a1."""
        roles = table if self.settings.uses_roles and "v" in table else None
        texts = list(table["text"])
        return Inputs(self.tokenizer, texts, roles, self.tidied(texts))

    def tidied(self, texts: list[str]) -> list[str]:
        return [self.tidier.tidy(text, self.tokenizer) for text in texts] if self.tidier else texts

    def extract(self, inputs: Inputs) -> Features:
        texts, tidied = (np.array(texts, object) for texts in (inputs.texts, inputs.tidied))
        return Features(texts, tidied, inputs.unread, *self._views(inputs))

    def second_look(
        self, inputs: Inputs, features: Features, probabilities: np.ndarray
    ) -> tuple[np.ndarray, Features] | None:
        """The rows whose labels its rounding may have decided, and their exact features."""
        return None

    def features_of(self, table: pd.DataFrame) -> Features:
        """Of a table that may be empty."""
        inputs = self.inputs(table if len(table) else {"text": [""]})
        self.report_cut(inputs.cut_texts)
        return self.extract(inputs).take(slice(len(table)))

    def report_cut(self, count: int) -> None:
        if count:
            limit = token_limit(self.tokenizer)
            log.warning("texts longer than the %d tokens that the model reads: %d", limit, count)

    @abstractmethod
    def _views(self, inputs: Inputs) -> list[np.ndarray]: ...

    @abstractmethod
    def to_part(self) -> Part: ...

    def _part(self, files: dict[str, bytes], **fields: Any) -> Part:
        settings = self.settings.model_dump(exclude={"device"})
        fields |= {"settings": settings, "tidier": self.tidier and asdict(self.tidier)}
        return Part({"classes": self.classes, **fields}, files)


def load_classifier(part: Part, device: str = "auto") -> Classifier:
    """Each kind imports only its own runtime."""
    settings = ModelSettings.parse(part.fields["settings"] | {"device": device})
    tidier = part.fields["tidier"] and Tidier(**part.fields["tidier"])
    if GRAPH in part.files:
        from srlood.ood.model.onnx_classifier import OnnxClassifier

        return OnnxClassifier.from_part(part, settings, tidier)
    with extra_needed("train"):
        from srlood.ood.model.torch_classifier import TorchClassifier

    return TorchClassifier.from_part(part, settings, tidier)


def in_order(
    batches: Sequence[np.ndarray], outputs: Iterator[Sequence[np.ndarray]]
) -> list[np.ndarray]:
    """`batches` hold every row's number once, and `outputs` has the arrays of each batch."""
    if len(batches) == 1 and len(batches[0]) == 1:  # spares a lone text a tenth of its time
        return list(next(outputs))
    results: list[np.ndarray] = []
    count = sum(map(len, batches))
    with tqdm(total=count, unit=" texts", leave=False, disable=None, delay=5) as bar:
        for places, arrays in zip(batches, outputs, strict=True):
            results = results or [np.empty((count, a.shape[1]), np.float32) for a in arrays]
            for result, array in zip(results, arrays, strict=True):
                result[places] = array
            bar.update(len(places))
    return results

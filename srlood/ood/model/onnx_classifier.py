"""A classifier as an ONNX graph, which runs on a CPU without torch."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

from srlood.nn.runtime import Precision, equal_length_batches, in_threads, open_session
from srlood.ood.model.classifier import GRAPH, Classifier, in_order
from srlood.ood.model.features import VIEWS, Features
from srlood.ood.model.inputs import Inputs
from srlood.ood.model.settings import ModelSettings
from srlood.ood.model.tidying import Tidier
from srlood.persistence import TOKENIZER, Part

# In int8 the products are so quick that the steps between them must stay in the cache.
TOKENS_PER_BATCH = {"fp32": 1024, "int8": 384}
TIE_GRAPH = "ties.onnx"


@dataclass(frozen=True, repr=False)
class OnnxClassifier(Classifier):
    graph: bytes
    precision: Precision
    # An fp32 graph, for texts whose two likeliest classes' log probabilities are within the margin.
    tie_graph: bytes = b""
    tie_margin: float = 0
    session: onnxruntime.InferenceSession = field(init=False)

    def __post_init__(self) -> None:
        # int8's steps are too short to share between threads, so each thread takes whole batches.
        session = open_session(self.graph, self.precision, 1 if self.precision == "int8" else None)
        object.__setattr__(self, "session", session)

    def _views(self, inputs: Inputs) -> list[np.ndarray]:
        return _run(self.session, self.precision, inputs, np.arange(len(inputs.texts)))

    def second_look(
        self, inputs: Inputs, features: Features, probabilities: np.ndarray
    ) -> tuple[np.ndarray, Features] | None:
        if not self.tie_graph:
            return None
        rivals = probabilities > probabilities.max(1, keepdims=True) * np.exp(-self.tie_margin)
        if not len(rows := (rivals.sum(1) > 1).nonzero()[0]):
            return None
        views = _run(self._tie_session, "fp32", inputs, rows)
        return rows, features.take(rows)._replace(**dict(zip(VIEWS, views, strict=True)))

    @cached_property
    def _tie_session(self) -> onnxruntime.InferenceSession:
        return open_session(self.tie_graph, "fp32")

    def to_part(self) -> Part:
        files = {GRAPH: self.graph, TOKENIZER: self.tokenizer.to_str().encode()}
        if not self.tie_graph:
            return self._part(files, precision=self.precision)
        files[TIE_GRAPH] = self.tie_graph
        return self._part(files, precision=self.precision, tie_margin=self.tie_margin)

    @classmethod
    def from_part(cls, part: Part, settings: ModelSettings, tidier: Tidier | None) -> Self:
        files, fields = part.files, part.fields
        shared = Tokenizer.from_buffer(files[TOKENIZER]), fields["classes"], settings, tidier
        ties = files.get(TIE_GRAPH, b""), fields.get("tie_margin", 0)
        return cls(*shared, files[GRAPH], fields["precision"], *ties)


def _run(
    session: onnxruntime.InferenceSession, precision: Precision, inputs: Inputs, rows: np.ndarray
) -> list[np.ndarray]:
    def step(places: np.ndarray) -> list[np.ndarray]:
        return session.run(None, inputs.unpadded(rows[places])._asdict())

    batches = equal_length_batches(inputs.ids.lengths[rows], TOKENS_PER_BATCH[precision])
    each = in_threads if precision == "int8" else map
    return in_order(batches, each(step, batches))

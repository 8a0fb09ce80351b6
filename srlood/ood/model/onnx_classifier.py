"""A classifier as an ONNX graph, which runs on a CPU without torch."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

from srlood.nn.runtime import Precision, in_threads, open_session
from srlood.ood.model.classifier import GRAPH, Classifier, in_order
from srlood.ood.model.inputs import Inputs, equal_length_batches
from srlood.ood.model.settings import ModelSettings
from srlood.ood.model.tidying import Tidier
from srlood.persistence import TOKENIZER, Part

# In int8 the products are so quick that the steps between them must stay in the cache.
TOKENS_PER_BATCH = {"fp32": 1024, "int8": 384}


@dataclass(frozen=True, repr=False)
class OnnxClassifier(Classifier):
    graph: bytes
    precision: Precision
    session: onnxruntime.InferenceSession = field(init=False)

    def __post_init__(self) -> None:
        # int8's steps are too short to share between threads, so each thread takes whole batches.
        session = open_session(self.graph, self.precision, 1 if self.precision == "int8" else None)
        object.__setattr__(self, "session", session)

    def _views(self, inputs: Inputs) -> list[np.ndarray]:
        def run(rows: np.ndarray) -> list[np.ndarray]:
            return self.session.run(None, inputs.unpadded(rows)._asdict())

        batches = equal_length_batches(inputs.ids.lengths, TOKENS_PER_BATCH[self.precision])
        each = in_threads if self.precision == "int8" else map
        return in_order(batches, each(run, batches))

    def to_part(self) -> Part:
        files = {GRAPH: self.graph, TOKENIZER: self.tokenizer.to_str().encode()}
        return self._part(files, precision=self.precision)

    @classmethod
    def from_part(cls, part: Part, settings: ModelSettings, tidier: Tidier | None) -> Self:
        tokenizer, fields = Tokenizer.from_buffer(part.files[TOKENIZER]), part.fields
        return cls(
            tokenizer, fields["classes"], settings, tidier, part.files[GRAPH], fields["precision"]
        )

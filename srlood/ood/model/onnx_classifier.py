"""A classifier as an ONNX graph, which runs on a CPU without torch."""

import os
from dataclasses import dataclass, field
from typing import Literal, Self

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

from srlood.ood.model.classifier import GRAPH, Classifier, in_batches
from srlood.ood.model.inputs import Inputs
from srlood.ood.model.settings import ModelSettings
from srlood.ood.model.tidying import Tidier
from srlood.persistence import TOKENIZER, Part

Precision = Literal["fp32", "int8"]


@dataclass(frozen=True, repr=False)
class OnnxClassifier(Classifier):
    graph: bytes
    precision: Precision
    session: onnxruntime.InferenceSession = field(init=False)

    def __post_init__(self) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = thread_count()
        if self.precision == "int8" and products_overflow():
            options.add_session_config_entry("session.x64quantprecision", "1")  # exact, but slower
        session = cpu_session(self.graph, options)
        object.__setattr__(self, "session", session)

    def _views(self, inputs: Inputs) -> list[np.ndarray]:
        return in_batches(lambda batch: self.session.run(None, batch._asdict()), inputs, "cpu")

    def to_part(self) -> Part:
        files = {GRAPH: self.graph, TOKENIZER: self.tokenizer.to_str().encode()}
        return self._part(files, precision=self.precision)

    @classmethod
    def from_part(cls, part: Part, settings: ModelSettings, tidier: Tidier | None) -> Self:
        tokenizer, fields = Tokenizer.from_buffer(part.files[TOKENIZER]), part.fields
        return cls(
            tokenizer, fields["classes"], settings, tidier, part.files[GRAPH], fields["precision"]
        )


def cpu_session(
    graph: bytes, options: onnxruntime.SessionOptions | None = None
) -> onnxruntime.InferenceSession:
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


def products_overflow() -> bool:
    """x86 processors without VNNI add int8 products in 16 bits, and silently clip the sum."""
    from onnx.parser import parse_model

    probe = parse_model(
        '<ir_version: 10, opset_import: ["" : 21]>'
        "probe (uint8[8, 64] a, int8[64, 16] b) => (int32[8, 16] c) { c = MatMulInteger(a, b) }"
    )
    extremes = {"a": np.full((8, 64), 255, np.uint8), "b": np.full((64, 16), 127, np.int8)}
    (sums,) = cpu_session(probe.SerializeToString()).run(None, extremes)
    return bool((sums != 64 * 255 * 127).any())


def thread_count() -> int:
    """OMP_NUM_THREADS, as for torch. ONNX Runtime ignores it, and takes 0 as every core."""
    return int(wanted) if (wanted := os.environ.get("OMP_NUM_THREADS", "")).isdigit() else 0

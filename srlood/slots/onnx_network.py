"""A slot network as an ONNX graph, which runs on a CPU without torch."""

from typing import Self

import numpy as np
from tokenizers import Tokenizer

from srlood.nn.runtime import Precision, open_session
from srlood.persistence import TOKENIZER, Part
from srlood.slots.word_ids import WordIds

GRAPH = "model.onnx"
INPUTS = ("ids", "mask")


class OnnxNetwork:
    device_type = "cpu"

    def __init__(
        self, graph: bytes, precision: Precision, tokenizer: Tokenizer, transitions: np.ndarray
    ) -> None:
        self.graph, self.precision, self.tokenizer = graph, precision, tokenizer
        self.transitions = transitions
        self.session, self.word_ids = open_session(graph, precision), WordIds(tokenizer)

    def inputs(self, sentences: list[list[str]]) -> dict[str, np.ndarray]:
        return dict(zip(INPUTS, self.word_ids(sentences), strict=True))

    def scores(self, sentences: list[list[str]]) -> np.ndarray:
        scores: np.ndarray = self.session.run(None, self.inputs(sentences))[0]
        return scores[:, 1:-1]

    def weights(self) -> dict[str, np.ndarray]:
        return {"transitions": self.transitions}

    def to_part(self) -> Part:
        files = {GRAPH: self.graph, TOKENIZER: self.tokenizer.to_str().encode()}
        return Part({"precision": self.precision}, files)

    @classmethod
    def from_part(cls, part: Part, weights: dict[str, np.ndarray]) -> Self:
        tokenizer = Tokenizer.from_buffer(part.files[TOKENIZER])
        return cls(part.files[GRAPH], part.fields["precision"], tokenizer, weights["transitions"])

"""int8 products for an ONNX graph, such that a text's result doesn't depend on its batch.

ONNX Runtime's own dynamic quantiser takes one scale from the whole batch. Here a scale is either
fixed from sample texts, for each channel, or taken from the token itself.
"""

from collections import defaultdict
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper, version_converter
from tokenizers import Tokenizer

from srlood.nn.runtime import CONTRIB, cpu_session

# What GELU and ReLU give is mostly near 0, with spikes that sample texts don't foretell.
SPIKY_LOWEST = -0.18
SPIKY_ZERO = 16  # of 255 levels, those left for GELU's dip to -0.17,
SPIKY_LEAST_RANGE = 2.6  # which they reach at this range
SMOOTHING = 0.9  # how far a channel's range moves into the weights (Xiao et al. 2023)
HEADROOM = 1.05
DAMPING = 0.01
SCRAMBLED_TEXTS = 1000
ROWS_AT_ONCE = 64
TOKENS_AT_ONCE = 1024  # adding to a covariance costs as much as hundreds of tokens do
LARGE_TABLE = 2**20  # values; a word table of that size is stored in fp16
FLOAT = onnx.TensorProto.FLOAT
OPSET = 18  # from which ReduceMax takes its axes as an input


@dataclass
class _Seen:
    """The values that a product's input took, by channel."""

    low: Any = np.inf
    high: Any = -np.inf
    total: Any = 0.0
    gram: Any = 0.0
    count: int = 0

    def add(self, tokens: np.ndarray) -> None:
        self.low, self.high = (
            np.minimum(self.low, tokens.min(0)),
            np.maximum(self.high, tokens.max(0)),
        )
        self.total, self.gram = self.total + tokens.sum(0), self.gram + tokens.T @ tokens
        self.count += len(tokens)


def scrambled(texts: list[str], tokenizer: Tokenizer) -> list[str]:
    """Words of the table among any of the encoder's. Scales from the table alone would clip what
    unknown texts hold, and double their squared error."""
    random, own, size = Random(0), " ".join(texts).split(), tokenizer.get_vocab_size()
    # Low numbers are the common tokens.
    tokens = (
        tokenizer.decode([int(size * random.random() ** 2)]) for _ in range(5 * SCRAMBLED_TEXTS)
    )
    others = [word for token in tokens if (word := token.strip(" #")).isalnum()] or own
    return [
        " ".join(random.choice(random.choice([own, others])) for _ in range(random.randint(1, 12)))
        for _ in range(SCRAMBLED_TEXTS)
    ]


def _observe(
    model: onnx.ModelProto, names: list[str], batches: Iterable[dict[str, np.ndarray]]
) -> dict[str, _Seen]:
    """Those of `names` that have a row for each token. The heads' are cheap, and stay in fp32."""
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    probe.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in names)
    session = cpu_session(probe.SerializeToString())
    seen: dict[str, _Seen] = defaultdict(_Seen)
    waiting: dict[str, list[np.ndarray]] = {}
    for batch in batches:
        for name, values in zip(names, session.run(names, batch), strict=True):
            if values.ndim == 3:
                waiting.setdefault(name, []).append(values.reshape(-1, values.shape[2]))
                if sum(map(len, waiting[name])) >= TOKENS_AT_ONCE:
                    seen[name].add(np.concatenate(waiting.pop(name)))
    for name, parts in waiting.items():
        seen[name].add(np.concatenate(parts))
    return seen


def round_weights(weights: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """int8 weights, and each column's scale. Later rows make up for the rounding of earlier ones,
    as far as their inputs are correlated (GPTQ, Frantar et al. 2023)."""
    scales = np.maximum(np.abs(weights).max(0), 1e-12) / 127
    damping = (DAMPING * covariance.diagonal().mean() + 1e-12) * np.eye(len(weights))
    order = covariance.diagonal().argsort()  # those that matter most come last, and go first
    factor = np.linalg.cholesky((covariance + damping)[np.ix_(order, order)])
    shares = np.ascontiguousarray((factor / factor.diagonal()).T[::-1, ::-1], np.float32)
    exact = (weights[order[::-1]] / scales).astype(np.float32)
    rounded, errors = np.zeros(weights.shape, np.int8), np.zeros_like(exact)
    for start in range(0, len(exact), ROWS_AT_ONCE):
        block = slice(start, start + ROWS_AT_ONCE)
        for row, wanted in enumerate(exact[block] + shares[block, :start] @ errors[:start], start):
            nearest = np.rint(wanted + shares[row, start:row] @ errors[start:row]).clip(-127, 127)
            rounded[order[-1 - row]], errors[row] = nearest, exact[row] - nearest
    return rounded, scales


@dataclass(frozen=True)
class _Bytes:
    """An input as bytes: it is about (bytes - zero) * steps * ranges + middle."""

    name: str
    zero: int
    steps: np.ndarray  # of each channel
    middle: np.ndarray
    ranges: str | None  # of each token


class _Rewriter:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants = {tensor.name: tensor for tensor in graph.initializer}

    def value(self, name: str) -> np.ndarray:
        return numpy_helper.to_array(self.constants[name])

    def constant(self, value: Any, dtype: Any = np.float32) -> str:
        name = f"int8_constant_{len(self.constants)}"
        self.constants[name] = numpy_helper.from_array(np.asarray(value, dtype), name)
        return name

    def add(self, operator: str, *inputs: str, out: str = "", domain: str | None = None) -> str:
        out = out or f"int8_step_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [out], domain=domain))
        return out

    def to_bytes(self, name: str, step: float, zero: int) -> str:
        return self.add("QuantizeLinear", name, self.constant(step), self.constant(zero, np.uint8))

    def by_token(self, name: str, seen: _Seen) -> _Bytes:
        highest = self.add("ReduceMax", name, self.constant([-1], np.int64))
        ranges, step = (
            self.add("Max", highest, self.constant(SPIKY_LEAST_RANGE)),
            1 / (255 - SPIKY_ZERO),
        )
        scaled = self.add("Mul", name, self.add("Reciprocal", ranges))  # quicker than Div
        as_bytes = self.to_bytes(scaled, step, SPIKY_ZERO)
        return _Bytes(as_bytes, SPIKY_ZERO, np.full_like(seen.low, step), 0 * seen.low, ranges)

    def by_channel(self, name: str, seen: _Seen, weights: list[np.ndarray]) -> _Bytes:
        middle, reach = (seen.high + seen.low) / 2, (seen.high - seen.low) / 2 + 1e-6
        sizes = np.sqrt((np.hstack(weights) ** 2).mean(1)) + 1e-9
        steps = reach**SMOOTHING / sizes ** (1 - SMOOTHING)
        steps *= HEADROOM * (reach / steps).max() / 127
        scaled = self.add("Mul", name, self.constant(1 / steps))
        centred = self.add("Add", scaled, self.constant(-middle / steps))
        return _Bytes(self.to_bytes(centred, 1, 128), 128, steps, middle, None)

    def product(
        self, source: _Bytes, seen: _Seen, weights: np.ndarray, bias: Any, out: str
    ) -> None:
        steps, mean = source.steps[:, None], seen.total / seen.count
        covariance = (seen.gram / seen.count - np.outer(mean, mean)).astype(float) / steps / steps.T
        rounded, scales = round_weights(weights * steps, covariance)
        # The mean input gives exactly what it gave before.
        shift = self.constant(
            bias + mean @ weights - (mean - source.middle) @ (rounded * scales / steps)
        )
        inputs = [
            source.name,
            self.constant(rounded, np.int8),
            source.ranges or self.constant(1),
            self.constant(scales),
        ]
        inputs += [self.constant(source.zero, np.uint8), self.constant(0, np.int8)]
        if source.ranges is None:
            self.add("MatMulIntegerToFloat", *inputs, shift, out=out, domain=CONTRIB)
        else:
            result = self.add("MatMulIntegerToFloat", *inputs, domain=CONTRIB)
            self.add("Add", result, shift, out=out)  # its own bias would be scaled too

    def is_large_lookup(self, node: onnx.NodeProto) -> bool:
        table = self.constants.get(node.input[0]) if node.op_type == "Gather" else None
        return bool(table and table.data_type == FLOAT and np.prod(table.dims) >= LARGE_TABLE)

    def halve(self, lookup: onnx.NodeProto) -> None:
        """The word table is most of a small encoder's file, and so of the time to load it."""
        out, lookup.output[0] = lookup.output[0], f"{lookup.output[0]}_fp16"
        lookup.input[0] = self.constant(self.value(lookup.input[0]), np.float16)
        self.nodes += [lookup, helper.make_node("Cast", lookup.output, [out], to=FLOAT)]


def in_fp16(model: onnx.ModelProto) -> onnx.ModelProto:
    """Half the size, with the same arithmetic: its matrices become fp32 again as it loads."""
    model = deepcopy(model)
    for tensor in model.graph.initializer:
        if tensor.data_type == FLOAT and len(tensor.dims) == 2:
            name, values = tensor.name, numpy_helper.to_array(tensor)
            tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), f"{name}_fp16"))
            model.graph.node.insert(0, helper.make_node("Cast", [tensor.name], [name], to=FLOAT))
    return model


def quantise(model: onnx.ModelProto, batches: Iterable[dict[str, np.ndarray]]) -> onnx.ModelProto:
    """`batches` are the graph's inputs for typical texts, without padding."""
    if model.opset_import[0].version < OPSET:
        model = version_converter.convert_version(model, OPSET)
    graph, new = model.graph, _Rewriter(model.graph)
    products: dict[str, list[onnx.NodeProto]] = {}
    readers: dict[str, list[onnx.NodeProto]] = {}
    for node in graph.node:
        for name in node.input:
            readers.setdefault(name, []).append(node)
        if node.op_type == "MatMul" and node.input[1] in new.constants:
            products.setdefault(node.input[0], []).append(node)
    seen, replaced = _observe(model, list(products), batches), set()

    for node in graph.node:
        if node.output[0] in replaced:
            continue
        name = node.output[0]
        if new.is_large_lookup(node):
            new.halve(deepcopy(node))
        else:
            new.nodes.append(node)
        if name not in seen:
            continue
        weights = [new.value(product.input[1]) for product in products[name]]
        spiky = seen[name].low.min() > SPIKY_LOWEST
        source = (
            new.by_token(name, seen[name]) if spiky else new.by_channel(name, seen[name], weights)
        )
        for product, matrix in zip(products[name], weights, strict=True):
            out, bias = product.output[0], np.zeros(1)
            replaced.add(out)
            (after, *others) = readers[out]
            biases = [term for term in after.input if term in new.constants]
            if not others and after.op_type == "Add" and biases:
                out, bias = after.output[0], new.value(biases[0])
                replaced.add(out)
            new.product(source, seen[name], matrix, bias, out)

    used = {name for node in new.nodes for name in node.input}
    constants = [tensor for name, tensor in new.constants.items() if name in used]
    return helper.make_model(
        helper.make_graph(new.nodes, graph.name, graph.input, graph.output, constants),
        opset_imports=[*model.opset_import, helper.make_opsetid(CONTRIB, 1)],
        ir_version=model.ir_version,
    )

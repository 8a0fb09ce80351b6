"""The role tagger in int8 on ONNX Runtime. Where a choice is close, the original makes it.

Tracing would take longer than tagging most files does, so the graph is written out here.
"""

from copy import deepcopy
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from tokenizers import Tokenizer
from torch import Tensor, nn

from srlood.deploy.quantise import quantise, scrambled
from srlood.errors import InputError
from srlood.nn.runtime import equal_length_batches, in_threads, open_session
from srlood.nn.words import WordPieces
from srlood.roles.annotate import Frame
from srlood.roles.network import RoleNetwork, choose_frames
from srlood.roles.tagger import RoleTagger

TOKENS_PER_BATCH = 384
LEAST_MARGIN = 0.06  # in probability; chosen on the EWT dev set
SAMPLE_SENTENCES = 400
# Scrambled among the encoder's own words, these set int8's scales.
COMMON_WORDS = "the a of to and in is was it I you that for not have be with on , . ?"


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        names = [given if isinstance(given, str) else self.constant(given) for given in inputs]
        out = f"step_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [out], **attributes))
        return out

    def constant(self, value: Any) -> str:
        array = value.numpy(force=True) if isinstance(value, Tensor) else np.asarray(value)
        self.constants.append(numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def linear(self, layer: Any, states: str) -> str:
        return self.add("Add", self.add("MatMul", states, layer.weight.T), layer.bias)

    def norm(self, layer: nn.LayerNorm, states: str, change: str) -> str:
        total = self.add("Add", states, change)
        return self.add("LayerNormalization", total, layer.weight, layer.bias, epsilon=layer.eps)

    def bert_layer(self, layer: Any, states: str, heads: int) -> str:
        attention = layer.attention.self
        query, key, value = (
            self.add(
                "Transpose",
                self.add("Reshape", self.linear(part, states), [0, 0, heads, -1]),
                perm=order,
            )
            for part, order in (
                (attention.query, [0, 2, 1, 3]),
                (attention.key, [0, 2, 3, 1]),
                (attention.value, [0, 2, 1, 3]),
            )
        )
        scale = np.float32(attention.attention_head_size**-0.5)
        weights = self.add("Softmax", self.add("Mul", self.add("MatMul", query, key), scale))
        mixed = self.add("Transpose", self.add("MatMul", weights, value), perm=[0, 2, 1, 3])
        mixed = self.linear(layer.attention.output.dense, self.add("Reshape", mixed, [0, 0, -1]))
        states = self.norm(layer.attention.output.LayerNorm, states, mixed)
        wide = self.add("Gelu", self.linear(layer.intermediate.dense, states))
        return self.norm(layer.output.LayerNorm, states, self.linear(layer.output.dense, wide))

    def two_way_gru(self, layer: Any, states: str) -> str:
        def both(name: str) -> Tensor:  # torch's gates are in the order r z n, and ONNX's z r n
            gates = [getattr(way, f"{name}_l0").chunk(3) for way in (layer.ahead, layer.back)]
            return torch.stack([torch.cat([z, r, n]) for r, z, n in gates])

        passes = self.add(
            "GRU",
            self.add("Transpose", states, perm=[1, 0, 2]),
            both("weight_ih"),
            both("weight_hh"),
            torch.cat([both("bias_ih"), both("bias_hh")], 1),
            "lengths",
            direction="bidirectional",
            hidden_size=layer.ahead.hidden_size,
            linear_before_reset=1,
        )  # (words, 2, rows, width / 2)
        joined = self.add("Reshape", self.add("Transpose", passes, perm=[2, 0, 1, 3]), [0, 0, -1])
        return self.norm(layer.norm, states, joined)

    def model(self, inputs: dict[str, Any], output: str) -> onnx.ModelProto:
        given = [helper.make_tensor_value_info(name, kind, None) for name, kind in inputs.items()]
        result = helper.make_tensor_value_info(output, TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "roles", given, [result], self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def words_graph(network: RoleNetwork) -> onnx.ModelProto:
    """`RoleNetwork.forward`, for sentences of equally many pieces."""
    graph, encoder = _Graph(), network.encoder
    if (encoder.config.model_type, encoder.config.hidden_act) != ("bert", "gelu"):
        raise InputError("only a role tagger on a BERT encoder runs in int8")
    tables = encoder.embeddings
    places = graph.add("Range", 0, graph.add("Gather", graph.add("Shape", "ids"), 1), 1)
    by_place = tables.position_embeddings.weight + tables.token_type_embeddings.weight[0]
    embedded = graph.add("Gather", tables.word_embeddings.weight, "ids")
    layers = [graph.norm(tables.LayerNorm, embedded, graph.add("Gather", by_place, places))]
    for layer in encoder.encoder.layer:
        layers.append(graph.bert_layer(layer, layers[-1], encoder.config.num_attention_heads))
    states = graph.add("Concat", layers[len(layers) // 2], layers[-1], axis=-1)
    words = graph.add("GatherND", states, graph.add("Unsqueeze", "firsts", [2]), batch_dims=1)
    words = graph.two_way_gru(network.head.context, graph.linear(network.head.project[1], words))
    inputs = {"ids": TensorProto.INT64, "firsts": TensorProto.INT64, "lengths": TensorProto.INT32}
    return graph.model(inputs, words)


def edges_graph(network: RoleNetwork) -> onnx.ModelProto:
    """From `FrameHead.beside_verbs` to `FrameHead.edges`."""
    graph, states, (first, _, last) = _Graph(), "states", network.head.edges
    for layer in network.head.per_verb:
        states = graph.two_way_gru(layer, states)
    edges = graph.linear(last, graph.add("Gelu", graph.linear(first, states)))
    return graph.model({"states": TensorProto.FLOAT, "lengths": TensorProto.INT32}, edges)


def _batches(pieces: WordPieces) -> list[np.ndarray]:
    return equal_length_batches(pieces.ids.lengths, TOKENS_PER_BATCH)


def _feed(pieces: WordPieces, rows: np.ndarray) -> dict[str, np.ndarray]:
    words = pieces.first_pieces
    lengths = words.lengths[rows].astype(np.int32)
    return {"ids": pieces.ids.padded(rows), "firsts": words.padded(rows), "lengths": lengths}


def in_int8(tagger: RoleTagger) -> RoleTagger:
    """The same tagger, faster on a CPU. It takes a few seconds to make."""
    network = deepcopy(tagger.network).cpu()
    return RoleTagger(network, tagger.tokenizer, _Int8Parser(network, tagger.tokenizer).parse)


class _Int8Parser:
    def __init__(self, network: RoleNetwork, tokenizer: Tokenizer) -> None:
        self.network = network
        texts = scrambled([COMMON_WORDS], tokenizer)[:SAMPLE_SENTENCES]
        sample = WordPieces(tokenizer, [text.split() for text in texts])
        graph = quantise(words_graph(network), (_feed(sample, rows) for rows in _batches(sample)))
        self.words = open_session(graph.SerializeToString(), "int8", threads=1)
        self.edges = open_session(edges_graph(network).SerializeToString(), "fp32", threads=1)

    def parse(self, sentences: WordPieces) -> list[list[Frame]]:
        head, batches = self.network.head, _batches(sentences)

        @torch.no_grad()
        def step(rows: np.ndarray) -> tuple[list[list[Frame]], Tensor]:
            feed = _feed(sentences, rows)
            words = torch.from_numpy(self.words.run(None, feed)[0])

            def edges(owners: Tensor, verbs: Tensor) -> Tensor:
                states = head.beside_verbs(words[owners], verbs).numpy()
                given = {"states": states, "lengths": feed["lengths"][owners.numpy()]}
                return torch.from_numpy(self.edges.run(None, given)[0])

            mask = torch.from_numpy(sentences.first_pieces.mask(rows))
            return choose_frames(head.is_verb(words)[..., 0], mask, edges)

        frames: dict[int, list[Frame]] = {}
        margins = np.empty(len(sentences.ids.lengths))
        for rows, (found, of_batch) in zip(batches, in_threads(step, batches), strict=True):
            frames.update(zip(rows.tolist(), found, strict=True))
            margins[rows] = of_batch.numpy()
        close = np.flatnonzero(margins < LEAST_MARGIN)
        frames.update(zip(close.tolist(), self.network.parse(sentences, close), strict=True))
        return [frames[row] for row in range(len(frames))]

"""ONNX Runtime's sessions, which run an exported network on a CPU without torch."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Literal, TypeVar

import numpy as np
import onnxruntime

Precision = Literal["fp32", "int8"]
Item = TypeVar("Item")
Result = TypeVar("Result")

CONTRIB = "com.microsoft"  # ONNX Runtime's own operators


def open_session(
    graph: bytes, precision: Precision, threads: int | None = None
) -> onnxruntime.InferenceSession:
    """`threads` share the work of each run."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or thread_count()
    # A classifier and a slot tagger run in turn, and idle threads would take each other's cores.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if precision == "int8" and products_overflow():
        options.add_session_config_entry("session.x64quantprecision", "1")  # exact, but slower
    return cpu_session(graph, options)


def cpu_session(
    graph: bytes, options: onnxruntime.SessionOptions | None = None
) -> onnxruntime.InferenceSession:
    # That fused operator takes five times as long as the two that it replaces.
    unfused = ["SkipLayerNormFusion"]
    return onnxruntime.InferenceSession(
        graph, options, ["CPUExecutionProvider"], disabled_optimizers=unfused
    )


def equal_length_batches(lengths: np.ndarray, tokens: int) -> list[np.ndarray]:
    """Row numbers, longest first. With no padding, not even rounding depends on the batch."""
    batches = []
    for length in sorted(set(lengths.tolist()), reverse=True):
        rows, size = (lengths == length).nonzero()[0], max(1, tokens // max(1, length))
        batches += [rows[start : start + size] for start in range(0, len(rows), size)]
    return batches


def in_threads(step: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`map`, on every core. For the runs of a session that has one thread."""
    if (threads := min(len(items), thread_count() or os.cpu_count() or 1)) < 2:
        yield from map(step, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(step, items)


def thread_count() -> int:
    """OMP_NUM_THREADS, as for torch. ONNX Runtime ignores it, and takes 0 as every core."""
    return int(wanted) if (wanted := os.environ.get("OMP_NUM_THREADS", "")).isdigit() else 0


class Int8Rows:
    """A matrix in a quarter of the memory, whose products are within about 0.001 for unit rows.

    They take a sixth of the time, and a point's don't depend on the other points.
    """

    def __init__(self, rows: np.ndarray) -> None:
        self._count = len(rows)
        self._session = open_session(_product_graph(rows.astype(np.float32)), "int8", threads=1)

    def __len__(self) -> int:
        return self._count

    def products(self, points: np.ndarray) -> np.ndarray:
        """points @ rows.T"""
        steps = _steps(points.astype(np.float32, copy=False))
        feed = {"points": (points / steps + 128.5).astype(np.uint8), "steps": steps}
        return self._session.run(None, feed)[0]


@cache
def products_overflow() -> bool:
    """x86 processors without VNNI add int8 products in 16 bits, and silently clip the sum."""
    extremes = {"points": np.full((8, 64), 255, np.uint8), "steps": np.ones((8, 1), np.float32)}
    (sums,) = cpu_session(_product_graph(np.full((16, 64), 127, np.float32))).run(None, extremes)
    return not np.allclose(sums, 64 * 127 * 127)


def _steps(rows: np.ndarray) -> np.ndarray:
    return np.abs(rows).max(1, keepdims=True, initial=1e-12) / 127


def _product_graph(rows: np.ndarray) -> bytes:
    """A graph of one operator, in the field numbers of onnx.proto.

    Importing `onnx` to write it would add half a second to the start of every prediction.
    """
    types, steps = {"float32": 1, "uint8": 2, "int8": 3}, _steps(rows)

    def value(name: str, dtype: str) -> bytes:
        return _message((1, name), (2, _message((1, _message((1, types[dtype]))))))

    def tensor(name: str, array: np.ndarray) -> tuple[int, bytes]:
        sizes = ((1, size) for size in array.shape)
        return 5, _message(*sizes, (2, types[array.dtype.name]), (8, name), (9, array.tobytes()))

    inputs = ((1, name) for name in ("points", "rows", "steps", "row_steps", "zero"))
    graph = _message(
        (1, _message(*inputs, (2, "products"), (4, "MatMulIntegerToFloat"), (7, CONTRIB))),
        (2, "product"),
        tensor("rows", np.rint(rows / steps).astype(np.int8).T),
        tensor("row_steps", steps[:, 0]),
        tensor("zero", np.array(128, np.uint8)),
        (11, value("points", "uint8")),
        (11, value("steps", "float32")),
        (12, value("products", "float32")),
    )
    opsets = ((8, _message((1, domain), (2, n))) for domain, n in (("", 21), (CONTRIB, 1)))
    return _message((1, 10), (7, graph), *opsets)


def _message(*fields: tuple[int, int | str | bytes]) -> bytes:
    """In the wire format of Protocol Buffers."""

    def varint(n: int) -> bytes:
        return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varint(n >> 7)

    parts = []
    for number, content in fields:
        if isinstance(content, int):
            parts += [varint(number << 3), varint(content)]
        else:
            content = content.encode() if isinstance(content, str) else content
            parts += [varint(number << 3 | 2), varint(len(content)), content]
    return b"".join(parts)

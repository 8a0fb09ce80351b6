"""ONNX Runtime's sessions, which run an exported network on a CPU without torch."""

import os
from typing import Literal

import numpy as np
import onnxruntime

Precision = Literal["fp32", "int8"]


def open_session(graph: bytes, precision: Precision) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    # A classifier and a slot tagger run in turn, and idle threads would take each other's cores.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if precision == "int8" and products_overflow():
        options.add_session_config_entry("session.x64quantprecision", "1")  # exact, but slower
    return cpu_session(graph, options)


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

"""Runs one tool inside its own environment, so it imports only the standard library.

python -m benchmarks.peers.worker TOOL fit|export FOLDER
python -m benchmarks.peers.worker TOOL serve FOLDER MODEL

A tool is a module `with_TOOL`. Its `fit` learns FOLDER/train.csv and saves FOLDER/model. Its `load`
gives a function from texts to verdicts of (label, score, is_rejected), where a higher score means
unknown. `serve` reads a JSON list of batches from each line, and answers with a line.
"""

import json
import os
import sys
import time
from importlib import import_module
from pathlib import Path

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def rounds():
    """`num_iterations` of the tools that fine-tune: each draws two pairs for every text."""
    return int(os.environ["PEERS_ROUNDS"])


def one_thread():
    """ONNX Runtime ignores OMP_NUM_THREADS, and its idle threads would count as CPU time."""
    from onnxruntime import SessionOptions

    options = SessionOptions()
    options.intra_op_num_threads = 1
    return options


def serve(load, model):
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # some tools print
    predict = load(model)
    for line in sys.stdin:
        batches, start = json.loads(line), time.process_time()
        verdicts = [verdict for batch in batches for verdict in predict(batch)]
        end = time.process_time()
        answer = {"verdicts": verdicts, "seconds": end - start, "since_start": end}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    name, step, *path = sys.argv[1:]
    tool = import_module(f"benchmarks.peers.with_{name}")
    if step == "serve":
        serve(tool.load, Path(*path))
    else:
        getattr(tool, step)(Path(*path))

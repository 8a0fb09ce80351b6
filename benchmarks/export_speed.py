"""An export's whole verdicts against bare encoders of the same texts, in texts a second.

python -m benchmarks.export_speed
python -m benchmarks.export_speed --models FOLDER    # keeps the exports there, for the next run

Needs sentence-transformers. The bare int8 encoder tokenises, runs on ONNX Runtime and pools. It is
timed as ONNX Runtime's own quantiser and defaults make it, and as the export runs it.
All take turns, and each figure is the median of its rounds.
"""

import argparse
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime
import pandas as pd
from onnxruntime.quantization import quantize_dynamic
from sentence_transformers import SentenceTransformer
from tokenizers import Tokenizer

from benchmarks.data import tables
from research.reports.tables import markdown_table
from srlood import Detector, export
from srlood.errors import plain_messages
from srlood.nn.hub import hub_file
from srlood.nn.runtime import cpu_session, thread_count
from srlood.ood.model.features import unit
from srlood.ood.model.inputs import Inputs
from srlood.ood.model.instant import GRAPH_SOURCE, REVISION
from srlood.ood.model.settings import DEFAULT_ENCODER

DATASETS = {"10-shot": "banking_10shot", "full": "banking50"}
ROUNDS = 3
BULK_TEXTS, SINGLE_TEXTS = 1500, 200
BATCH_SIZE = 32  # sentence-transformers' own


def exported(dataset, folder):
    if not folder.exists():
        train = tables(dataset)["train"]
        export(Detector().fit(train["text"], train["label"])).save(folder)
    return Detector.load(folder)


def stock_encoder(folder):
    quantize_dynamic(hub_file(GRAPH_SOURCE, "onnx/model.onnx", REVISION), folder / "stock.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    session = cpu_session((folder / "stock.onnx").read_bytes(), options)
    tokenizer = Tokenizer.from_file(str(hub_file(GRAPH_SOURCE, "tokenizer.json", REVISION)))
    tokenizer.enable_padding()  # to the longest of a batch

    def pooled(texts):
        encodings = tokenizer.encode_batch(texts)
        ids, mask = np.array([(e.ids, e.attention_mask) for e in encodings]).swapaxes(0, 1)
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        return unit((mask[:, None].astype(np.float32) @ session.run(None, feed)[0])[:, 0])

    def encode(texts):
        texts = sorted(texts, key=len)
        return [pooled(texts[n : n + BATCH_SIZE]) for n in range(0, len(texts), BATCH_SIZE)]

    return encode


def rates(work, batches):
    seconds = {name: [] for name in work}
    for _ in range(ROUNDS):
        for name, step in work.items():
            time.sleep(0.2)  # until the last one's threads have stopped spinning
            start = time.perf_counter()
            for texts in batches:
                step(texts)
            seconds[name].append(time.perf_counter() - start)
    return {name: sum(map(len, batches)) / median(times) for name, times in seconds.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path)
    with TemporaryDirectory() as scratch:
        models = parser.parse_args().models or Path(scratch)
        exports = {name: exported(dataset, models / dataset) for name, dataset in DATASETS.items()}
        stock = stock_encoder(Path(scratch))
    data, own = tables("banking50"), exports["full"].classifier
    texts = pd.concat([data["test"], data["ood"]])["text"].sample(BULK_TEXTS, random_state=0)
    peer = SentenceTransformer(DEFAULT_ENCODER, device="cpu")
    peers = {
        "sentence-transformers": lambda texts: peer.encode(texts, show_progress_bar=False),
        "bare int8, stock": stock,
        "bare int8, ours": lambda texts: own.extract(Inputs(own.tokenizer, texts, None)),
    }
    work = peers | {
        f"{name} {detector.classifier.precision} export, {method}": getattr(detector, method)
        for name, detector in exports.items()
        for method in ("predict_records", "predict")
    }
    for title, batches in (
        ("In bulk", [texts.tolist()]),
        ("Singly", [[text] for text in texts[:SINGLE_TEXTS]]),
    ):
        found = rates(work, batches)
        rows = (
            [name, f"{rate:,.0f}", *(f"{rate / found[other]:.2f}" for other in peers)]
            for name, rate in found.items()
        )
        print(markdown_table([title, "Texts a second", *(f"to {name}" for name in peers)], rows))


if __name__ == "__main__":
    with plain_messages():
        main()

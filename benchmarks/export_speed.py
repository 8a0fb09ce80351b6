"""An export's whole verdicts against sentence-transformers' bare encoding, and its fidelity.

python -m benchmarks.export_speed models/banking50-instant-0 banking50

Needs sentence-transformers. The two take turns, and each figure is the median of its rounds.
"""

import argparse
import time
from statistics import median

import pandas as pd
from sentence_transformers import SentenceTransformer

from benchmarks.data import tables
from srlood import Detector, export
from srlood.deploy.export import Agreement
from srlood.errors import plain_messages

ROUNDS = 3
SINGLE_TEXTS = 300


def rates(work, texts):
    seconds = {name: [] for name in work}
    for _ in range(ROUNDS):
        for name, step in work.items():
            time.sleep(0.3)  # until the other side's threads have stopped spinning
            start = time.perf_counter()
            step(texts)
            seconds[name].append(time.perf_counter() - start)
    return {name: len(texts) / median(times) for name, times in seconds.items()}


def one_at_a_time(step):
    return lambda texts: [step([text]) for text in texts]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("dataset")
    options = parser.parse_args()
    data, original = tables(options.dataset), Detector.load(options.model)
    known, ood = data["test"]["text"].tolist(), data["ood"]["text"].tolist()
    exported = export(original)
    texts = pd.Series(known + ood).sample(frac=1, random_state=0).tolist()[:3000]
    precision = exported.classifier.precision
    print(f"{precision}, on test texts: {Agreement.of(original, exported, known, ood)}")
    together, alone = exported.predict(texts), pd.concat(one_at_a_time(exported.predict)(texts))
    changed = (together["is_ood"] != alone["is_ood"].to_numpy()).sum()
    moved = (together["score"] - alone["score"].to_numpy()).abs().max()
    print(f"alone instead of in a batch: {changed} verdicts change, scores by at most {moved:.1g}")

    peer = SentenceTransformer(original.settings.encoder, device="cpu")
    work = {"sentence-transformers": peer.encode, "export": exported.predict}
    singly = {name: one_at_a_time(step) for name, step in work.items()}
    for title, found in (
        ("in bulk", rates(work, texts)),
        ("singly", rates(singly, texts[:SINGLE_TEXTS])),
    ):
        theirs, ours = found.values()
        print(f"{title}: {ours:.0f} texts a second against {theirs:.0f}, {ours / theirs:.2f} times")


if __name__ == "__main__":
    with plain_messages():
        main()

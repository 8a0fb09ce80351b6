"""What `Detector().fit` achieves on whole data sets, with train and validation as one table.

python -m benchmarks.quality banking50 clinc150 [--draws 3] [--tune | --no-tune]
"""

import argparse
import time

import pandas as pd

from benchmarks.data import tables
from research.data.benchmark import training_table
from srlood import Detector
from srlood.ood.scoring import metrics


def measure(data, **settings):
    """AUROC and FAR95 are means over the OOD sets."""
    table, test, start = training_table(data), data["test"], time.process_time()
    detector = Detector(**settings).fit(table["text"], table["label"], ood=data["unknown"]["text"])
    seconds = time.process_time() - start
    found = detector.evaluate(test["text"], test["label"], data["ood"]["text"])
    sets = found.unknown["score"].groupby(data["ood"]["label"].to_numpy())
    figures = {name: found[name] for name in ("accuracy", "ece", "known_rejected", "ood_accepted")}
    for metric in (metrics.auroc, metrics.far95):
        figures[metric.__name__] = sets.apply(
            lambda unknown, metric=metric: metric(found.known["score"].values, unknown.values)
        ).mean()
    return figures | {"tuned": detector.is_tuned, "fit_cpu_seconds": seconds}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+")
    parser.add_argument("--draws", type=int, default=1, help="of a k-shot set's texts")
    parser.add_argument("--tune", action=argparse.BooleanOptionalAction)
    for cap in ("--max-train", "--max-held-out", "--max-ood"):
        parser.add_argument(cap, type=int)
    options = vars(parser.parse_args())
    names, draws, tune = (options.pop(key) for key in ("datasets", "draws", "tune"))
    for name in names:
        rows = [measure(tables(name, draw=draw, **options), tune=tune) for draw in range(draws)]
        print(name, pd.DataFrame(rows).mean().round(2).to_dict(), flush=True)

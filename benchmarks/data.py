"""The pipeline's data and cached features, for the benchmarks."""

import numpy as np
import pandas as pd

from research.data.benchmark import Benchmark, Caps, build_benchmark
from research.data.logs import build_pool, draw_trials
from research.params import SPLITS
from srlood.ood.model.features import Features
from srlood.ood.scoring import metrics
from srlood.splits import class_numbers, classes_of
from stages.params import load_params


def tables(dataset, **options):
    """train, validation, test, ood and unknown, exactly as the `download` stage makes them.

    The options are caps, such as `max_train`, or changes to the data set, such as `shots`.
    """
    return build_benchmark(*_settings(dataset, options))


def pool(dataset, **options):
    """Every text that the data set's trials can hold, so that each is encoded once."""
    return build_pool(*_settings(dataset, options))


def trials(dataset, log="standard", draw=0, **options):
    """A table, a log and test texts, as the `traffic` stage draws them. Live traffic gives two."""
    benchmark, caps = _settings(dataset, options)
    return draw_trials(build_pool(benchmark, caps), benchmark, log, draw)


def _settings(dataset, options):
    caps = {key: options.pop(key) for key in Caps.model_fields if key in options}
    return Benchmark.parse(load_params().datasets[dataset] | options), Caps.parse(caps)


class FinishedRun:
    """A run that the pipeline has made: `features` and class `labels`, by split."""

    def __init__(self, run):
        texts = {split: run.texts(split) for split in SPLITS}
        classes = classes_of(texts["train"])
        self.features = {split: Features.load(run.features(split)) for split in SPLITS}
        self.labels = {s: class_numbers(texts[s]["label"], classes) for s in SPLITS}
        self.ood_sets = texts["ood"]["label"].to_numpy()

    def measure(self, score):
        """AUROC and FAR95 of `score`, a function of features, as means over the OOD sets."""
        known, unknown = (np.asarray(score(self.features[s])) for s in ("test", "ood"))
        sets = [unknown[self.ood_sets == name] for name in set(self.ood_sets)]
        return {
            metric.__name__: sum(metric(known, scores) for scores in sets) / len(sets)
            for metric in (metrics.auroc, metrics.far95)
        }


def compare(scorers_of):
    """Print a table of the scorers that `scorers_of(finished, run)` makes, on the current runs."""
    rows = []
    for run in load_params().runs:
        finished = FinishedRun(run)
        for name, score in scorers_of(finished, run).items():
            rows.append({**vars(run), "scorer": name, **finished.measure(score)})
    means = pd.DataFrame(rows).groupby(["method", "scorer", "dataset"], sort=False).mean()
    cells = means.apply("{0.auroc:.1f} / {0.far95:.1f}".format, axis=1)
    print(cells.unstack(sort=False).to_string())


def spliced(table, count):
    """`count` labelled texts, nearly all distinct: each joins halves of two texts of one class."""
    rng, rows = np.random.default_rng(0), []
    classes = [
        (label, texts.str.split().tolist()) for label, texts in table.groupby("label")["text"]
    ]
    for row in range(count):
        label, texts = classes[row % len(classes)]
        first, second = (texts[n] for n in rng.integers(len(texts), size=2))
        rows.append((" ".join(first[: len(first) // 2 + 1] + second[len(second) // 2 :]), label))
    return pd.DataFrame(rows, columns=["text", "label"])

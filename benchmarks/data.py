"""The pipeline's data and cached features, for the benchmarks."""

import numpy as np
import pandas as pd

from research.data.benchmark import Benchmark, Caps, build_benchmark
from research.data.logs import build_pool, draw_trials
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

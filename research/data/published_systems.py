"""What five systems predicted for HINT3's traffic, as Arora et al. published it in 2020."""

import io

import pandas as pd

from research.data.benchmark import Benchmark
from research.data.corpora import HINT3_BOTS, HINT3_UNKNOWN
from research.data.download import damage_reported, fetch

SYSTEMS = ("dialogflow", "luis", "rasa", "haptik", "bert")


def published_predictions(benchmark: Benchmark, pool: pd.DataFrame) -> pd.DataFrame:
    """Columns system, label and score, indexed by the pool's rows. Other data sets have none."""
    bot, test = benchmark.source, pool[pool["is_test"]]
    if bot not in HINT3_BOTS or benchmark != Benchmark(
        source=bot, ood=(f"{bot}_oos",), live_traffic=True
    ):
        return pd.DataFrame(columns=["system", "label", "score"])
    with damage_reported(bot):
        return pd.concat(_predictions(system, bot, test) for system in SYSTEMS)


def _predictions(system: str, bot: str, test: pd.DataFrame) -> pd.DataFrame:
    file = io.BytesIO(fetch(f"hint3/preds/{system}_{bot}.csv"))
    table = pd.read_csv(file, keep_default_na=False)
    found = table.set_axis(_occurrences(table["sentence"])).loc[_occurrences(test["text"])]
    labels, confidence = found["predicted_node"], found["predicted_node_score"].astype(float)
    scores = -confidence.mask(labels == HINT3_UNKNOWN, -1)  # the surest rejection
    return pd.DataFrame({"system": system, "label": labels, "score": scores}).set_axis(test.index)


def _occurrences(texts: pd.Series) -> pd.MultiIndex:
    """Texts repeat where phone numbers were replaced, and each has a prediction of its own."""
    return pd.MultiIndex.from_arrays([texts, texts.groupby(texts).cumcount()])

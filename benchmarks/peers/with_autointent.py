"""AutoIntent's preset classic-light, as in its README. It has no export."""

import json

import pandas as pd
from autointent import Dataset, Pipeline
from autointent.configs import LoggingConfig, SentenceTransformerEmbeddingConfig

from benchmarks.peers.worker import ENCODER

SMALLEST_CLASS = 5  # it holds out a fifth, and refuses a split that lacks a class


def fit(folder):
    table = pd.read_csv(folder / "train.csv")
    table["label"], classes = pd.factorize(table["label"], sort=True)
    rows = [
        group.index[row % len(group)]
        for _, group in table.groupby("label")
        for row in range(max(len(group), SMALLEST_CLASS))
    ]
    filled = table.loc[rows].rename(columns={"text": "utterance"})
    pipeline = Pipeline.from_preset("classic-light")
    pipeline.set_config(SentenceTransformerEmbeddingConfig(model_name=ENCODER, device="cpu"))
    pipeline.set_config(LoggingConfig(project_dir=folder / "runs"))
    pipeline.fit(Dataset.from_dict({"train": filled.to_dict("records")}))
    # Its own `refit_after` leaves the held-out fifth unlearnt, and the other tools learn it.
    pipeline.nodes["scoring"].module.fit(filled["utterance"].tolist(), filled["label"].tolist())
    pipeline.dump(folder / "model")
    (folder / "model/classes.json").write_text(json.dumps(classes.tolist()))


def load(model):
    uncached = SentenceTransformerEmbeddingConfig(model_name=ENCODER, device="cpu", use_cache=False)
    nodes = Pipeline.load(model, uncached).nodes
    classes = json.loads((model / "classes.json").read_text())

    def predict(texts):
        found = nodes["scoring"].module.predict(texts)
        decisions = nodes["decision"].module.predict(found)
        return [
            (classes[row.argmax()], -float(row.max()), decision is None)
            for row, decision in zip(found, decisions, strict=True)
        ]

    return predict

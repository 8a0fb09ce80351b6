"""OpenAutoNLU's automatic pipeline, saved as ONNX. Its LLM features are off unless asked for."""

from functools import partial
from unittest.mock import patch

import torch  # noqa: F401 (first, so that conda's C++ library is loaded and not the system's)

# isort: split
import onnxruntime
import pandas as pd
from open_autonlu.auto_classes import (
    TextClassificationInferenceManager,
    TextClassificationTrainingPipeline,
)
from open_autonlu.methods.constants import OOS_LABEL
from open_autonlu.methods.data_types import SaveFormat

from benchmarks.peers.worker import ENCODER, one_thread, rounds

BATCH_SIZE = 32  # as in its README


def fit(folder):
    table = pd.read_csv(folder / "train.csv")
    lone = table.drop_duplicates("label", keep=False)  # it refuses a class of one text
    pd.concat([table, lone]).to_csv(folder / "filled.csv", index=False)
    settings = {"language": "en", "model_name_or_path": ENCODER, "num_iterations": rounds()}
    pipeline = TextClassificationTrainingPipeline(
        str(folder / "filled.csv"), config_overrides=settings
    )
    pipeline.train()
    pipeline.save(str(folder / "model"), SaveFormat.ONNX)


def load(model):
    session = partial(onnxruntime.InferenceSession, sess_options=one_thread())
    with patch("onnxruntime.InferenceSession", session):
        manager = TextClassificationInferenceManager(str(model))

    def verdict(output):
        best = next(guess for guess in output.hypotheses if guess.label != OOS_LABEL)
        return best.label, -best.score, output.most_probable.label == OOS_LABEL

    def predict(texts):
        # It pads each batch as given, so it is much quicker on texts in order of length.
        ordered = sorted(texts, key=len)
        outputs = manager.predict(ordered, BATCH_SIZE, return_all_hypotheses=True)
        found = {output.text: verdict(output) for output in outputs}
        return [found[text] for text in texts]

    return predict

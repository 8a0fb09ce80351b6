"""Span F1 of the saved weights, with predicted verbs."""

from pathlib import Path

import pandas as pd

from srlood.roles.scores import gold_frames, span_scores
from srlood.roles.tagger import RoleTagger
from srlood.storage import write_json

tagger = RoleTagger.pretrained(Path("models/tagger.safetensors"))
ewt = pd.read_parquet("data/ewt.parquet").query("split != 'train'")
scores = {
    split: span_scores(tagger.parse(list(sentences["words"])), gold_frames(sentences))
    for split, sentences in ewt.groupby("split")
}
write_json(Path("metrics/roles.json"), scores)

"""Span F1 of the saved weights, with predicted verbs."""

from pathlib import Path

import pandas as pd

from research.roles.scores import gold_frames, span_scores
from srlood.atomic import write_json
from srlood.roles.tagger import RoleTagger

tagger = RoleTagger.pretrained(Path("models/tagger.safetensors"))
ewt = pd.read_parquet("data/ewt.parquet").query("split != 'train'")
scores = {
    split: span_scores(tagger.parse(list(sentences["words"])), gold_frames(sentences))
    for split, sentences in ewt.groupby("split")
}
write_json(Path("metrics/roles.json"), scores)

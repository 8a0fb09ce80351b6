"""The tagger's adapters and head."""

from pathlib import Path

import pandas as pd
import yaml

from research.roles.train import TaggerSettings, train_tagger
from srlood.errors import plain_messages

with plain_messages():
    params = yaml.safe_load(Path("pipelines/roles/params.yaml").read_bytes())
    settings = TaggerSettings.parse(params["train"])
    train_tagger(pd.read_parquet("data/ewt.parquet"), settings, Path("models/tagger.safetensors"))

"""The tagger's adapters and head."""

from pathlib import Path

import pandas as pd
import yaml

from srlood.errors import plain_messages
from srlood.roles.train import TaggerSettings, train_tagger

with plain_messages():
    params = yaml.safe_load(Path("pipelines/roles/params.yaml").read_bytes())
    settings = TaggerSettings.parse(params["train"])
    train_tagger(pd.read_parquet("data/ewt.parquet"), settings, Path("models/tagger.safetensors"))

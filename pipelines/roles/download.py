"""EWT's words and roles, as Parquet."""

from pathlib import Path

from research.data.ewt import load_ewt
from srlood.atomic import atomic_file
from srlood.errors import plain_messages

with plain_messages(), atomic_file(Path("data/ewt.parquet")) as draft:
    load_ewt().to_parquet(draft)

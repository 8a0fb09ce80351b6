"""EWT's words and roles, as Parquet."""

from pathlib import Path

from srlood.data.ewt import load_ewt
from srlood.errors import plain_messages
from srlood.storage import atomic_file

with plain_messages(), atomic_file(Path("data/ewt.parquet")) as draft:
    load_ewt().to_parquet(draft)

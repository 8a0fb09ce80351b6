"""A saved slot tagger's folder."""

from pathlib import Path

from srlood.layout import Layout
from srlood.storage import CONFIG, TOKENIZER, WEIGHTS

SLOTS = Path("slots")
WORDS, VECTORS = "words.json", "vectors.safetensors"  # the BiLSTM's

SLOT_TAGGER = Layout(
    noun="slot tagger",
    command="srlood slots fit",
    markers=(SLOTS,),
    contents=tuple(SLOTS / name for name in (CONFIG, TOKENIZER, WEIGHTS, WORDS, VECTORS)),
)

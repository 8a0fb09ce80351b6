"""A saved slot tagger's folder."""

from pathlib import Path

from srlood.layout import Layout

SLOTS = Path("slots")
SLOT_TAGGER = Layout(
    noun="slot tagger",
    command="srlood slots fit",
    markers=(SLOTS,),
    contents={
        Path(): "slots",
        SLOTS: "manifest.json model.safetensors config.json tokenizer.json words.json "
        "vectors.safetensors",
    },
)

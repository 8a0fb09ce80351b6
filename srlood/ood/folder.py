"""A saved detector's folder. A pipeline run has the same one, each part from its own stage."""

from pathlib import Path

from srlood.layout import Layout

CLASSIFIER = Path("classifier")
SCORING = Path("scoring")
CALIBRATION = SCORING / "calibration.json"
TAGGER = SCORING / "tagger"

DETECTOR = Layout(
    noun="detector",
    command="srlood fit",
    markers=(CLASSIFIER, SCORING),
    contents={
        Path(): "classifier scoring",
        CLASSIFIER: "manifest.json config.json tokenizer.json tuned.safetensors "
        "untuned.safetensors",
        SCORING: "manifest.json calibration.json reference.safetensors texts.parquet tagger",
        TAGGER: "config.json tokenizer.json model.safetensors NOTICE.md",
    },
)

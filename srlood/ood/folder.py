"""A saved detector's folder. A pipeline run has the same one, each part from its own stage."""

from pathlib import Path

from srlood.layout import Layout
from srlood.storage import CONFIG, TOKENIZER, WEIGHTS

CLASSIFIER = Path("classifier")
SCORING = Path("scoring")
CALIBRATION = SCORING / "calibration.json"
REFERENCE = SCORING / "reference.safetensors"
TEXTS = SCORING / "texts.parquet"
TAGGER = SCORING / "tagger"
GRAPH = CLASSIFIER / "model.onnx"  # in an export, instead of the weights
TUNED, UNTUNED = (CLASSIFIER / f"{name}.safetensors" for name in ("tuned", "untuned"))

DETECTOR = Layout(
    noun="detector",
    command="srlood fit",
    markers=(CLASSIFIER, SCORING),
    contents=(
        *(CLASSIFIER / name for name in (CONFIG, TOKENIZER)),
        *(TAGGER / name for name in (CONFIG, TOKENIZER, WEIGHTS, "NOTICE.md")),
        *(TUNED, UNTUNED, GRAPH, CALIBRATION, REFERENCE, TEXTS),
    ),
)

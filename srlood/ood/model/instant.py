"""A classifier that isn't trained: the encoder as published, on ONNX Runtime if it has a graph."""

from pathlib import Path

import pandas as pd
from tokenizers import Tokenizer

from srlood.errors import InputError, extra_needed
from srlood.nn.hub import USUAL_LENGTH, hub_file
from srlood.ood.model.classifier import Classifier
from srlood.ood.model.onnx_classifier import OnnxClassifier
from srlood.ood.model.settings import DEFAULT_ENCODER, TUNING_SETTINGS, ModelSettings
from srlood.ood.model.tidying import tidier_for
from srlood.persistence import TOKENIZER
from srlood.splits import classes_of
from srlood.text import ignore_spelling

# The default encoder's graph. The revision is pinned, since the middle layer is found by its name.
GRAPH_SOURCE = "Xenova/all-MiniLM-L6-v2"
REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
MIDDLE_LAYER = "/encoder/layer.2/output/LayerNorm/Add_1_output_0"
MAX_POSITIONS = 512

# What goes before and after the published graph, to give it the interface of an export.
_BEFORE = """
before (int64[texts, tokens] ids, bool[texts, tokens] mask, bool[texts, tokens, 3] roles) => () {
    input_ids = Identity(ids)
    attention_mask = Cast<to = 7>(mask)
    token_type_ids = Sub(ids, ids)
}"""
_AFTER = """
after () => (
    float[texts, 0] logits, float[texts, 0] feature, float[texts, 0] tuned,
    float[texts, width] untuned, float[texts, width] middle
) {
    real = Cast<to = 1>(mask)
    weights = Unsqueeze<axes = [1]>(real)
    last_sums = MatMul(weights, last_hidden_state)
    last_rows = Flatten(last_sums)
    untuned = LpNormalization(last_rows)
    middle_sums = MatMul(weights, "MIDDLE_LAYER")
    middle_rows = Flatten(middle_sums)
    middle = LpNormalization(middle_rows)
    zero = Constant<value = int64[1] {0}>()
    one = Constant<value = int64[1] {1}>()
    logits = Slice(untuned, zero, zero, one)
    feature = Slice(untuned, zero, zero, one)
    tuned = Slice(untuned, zero, zero, one)
}""".replace("MIDDLE_LAYER", MIDDLE_LAYER)


def instant_classifier(table: pd.DataFrame, settings: ModelSettings) -> Classifier:
    """`table` has the columns text and label."""
    settings = ModelSettings(method="instant", **settings.model_dump(exclude=set(TUNING_SETTINGS)))
    if settings.encoder != DEFAULT_ENCODER or settings.device not in ("auto", "cpu"):
        with extra_needed("train"):
            from srlood.ood.model.train import untrained_classifier

        return untrained_classifier(table, settings)
    tokenizer = Tokenizer.from_file(str(_published(TOKENIZER)))
    tokenizer.no_padding()
    tokenizer.enable_truncation(min(settings.max_length or USUAL_LENGTH, MAX_POSITIONS))
    if settings.ignore_spelling:
        ignore_spelling(tokenizer)
    tidier = tidier_for(table, settings)
    return OnnxClassifier(tokenizer, classes_of(table), settings, tidier, _graph(), "fp32")


def _published(file: str) -> Path:
    if path := hub_file(GRAPH_SOURCE, file, REVISION):
        return path
    raise InputError(f"can't get {GRAPH_SOURCE} from huggingface.co: its first use needs a network")


def _graph() -> bytes:
    import onnx

    model = onnx.load(_published("onnx/model.onnx"))
    graph, (before, after) = model.graph, map(onnx.parser.parse_graph, (_BEFORE, _AFTER))
    nodes = [*before.node, *graph.node, *after.node]
    for name, values in (("node", nodes), ("input", before.input), ("output", after.output)):
        graph.ClearField(name)
        getattr(graph, name).extend(values)
    return model.SerializeToString()

"""A slot tagger for ONNX Runtime: in int8 where that keeps its slots, and else in fp32."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby
from random import Random

import numpy as np
import onnx

from srlood.bio import Example
from srlood.deploy.checks import LEAST_SAME, LEAST_TEXTS, check_trace
from srlood.deploy.quantise import quantise, scrambled
from srlood.errors import InputError
from srlood.slots.evaluation import misspelt, sound_alike
from srlood.slots.finder import SlotFinder, as_slots
from srlood.slots.onnx_network import INPUTS, OnnxNetwork
from srlood.slots.tagger import SlotTagger
from srlood.slots.text import WINDOW, plain
from srlood.text import as_texts

log = logging.getLogger(__name__)

MOST_TEXTS = 1000


def export_tagger(tagger: SlotTagger, texts: Iterable[str] = (), int8: bool = True) -> SlotTagger:
    """The same tagger on ONNX Runtime. Save it, and it loads and predicts without torch.

    int8 needs typical `texts`, which set its scales and show whether it keeps the slots.
    """
    exact, network = _exact(tagger.finder)
    if not int8:
        return SlotTagger.of(exact)
    distinct = list(dict.fromkeys(filter(exact.splitter.spans, as_texts(texts))))
    if len(distinct) < LEAST_TEXTS:
        message = "kept the slot tagger in fp32: int8 needs %d texts to check it, not %d"
        log.warning(message, LEAST_TEXTS, len(distinct))
        return SlotTagger.of(exact)
    rng = Random(0)
    sample = rng.sample(distinct, min(len(distinct), MOST_TEXTS))
    varied = sample + scrambled(sample, network.tokenizer)
    sentences = ([plain(t[a:b]) for a, b in exact.splitter.spans(t)[:WINDOW]] for t in varied)
    # Of one length each, so that no padding is among the tokens.
    batches = (network.inputs(list(alike)) for _, alike in groupby(sorted(sentences, key=len), len))
    graph = quantise(onnx.load_from_string(network.graph), batches).SerializeToString()
    small = replace(
        exact, network=OnnxNetwork(graph, "int8", network.tokenizer, network.transitions)
    )
    # A tagger is too sure of texts that it has learnt for those alone to show a change.
    sample += [misspelt(Example(text, []), sound_alike, rng).text for text in sample]
    before, after = (map(as_slots, finder.find(sample)) for finder in (exact, small))
    same = 100 * np.mean([old == new for old, new in zip(before, after, strict=True)])
    agreement = f"of {len(sample):,} texts, half of them misspelt, {same:.1f}% keep all their slots"
    if same >= LEAST_SAME:
        log.info("int8 slot tagger: %s", agreement)
        return SlotTagger.of(small)
    log.warning("kept the slot tagger in fp32, since int8 changes too much: %s", agreement)
    return SlotTagger.of(exact)


def _exact(finder: SlotFinder) -> tuple[SlotFinder, OnnxNetwork]:
    if isinstance(finder.network, OnnxNetwork):
        raise InputError("this tagger is an export already: export the one that `fit` made")
    from srlood.nn.tracing import traced
    from srlood.slots.model.backbones import Compact
    from srlood.slots.model.network import SlotModel, TokenScores

    model = finder.network
    if not (isinstance(model, SlotModel) and isinstance(backbone := model.backbone, Compact)):
        raise InputError("only a tagger with the default backbone, compact, can be exported")
    example = backbone.inputs([["a"] * 5, ["a"] * 4])[: len(INPUTS)]
    shapes = [{0: "texts", 1: "tokens"}] * len(INPUTS)
    graph = traced(TokenScores(backbone, model.out), example, INPUTS, ["scores"], shapes)
    network = OnnxNetwork(graph.SerializeToString(), "fp32", backbone.tokenizer, model.transitions)
    probe = [["order", "two", "pizzas"], ["for", "9:30"], ["hi"]]
    old, new = (
        np.vstack([each.scores(probe)[:, 0], each.scores(probe[:1])[0]])
        for each in (model, network)
    )
    check_trace(old, new)
    return replace(finder, network=network), network

"""A tagger's figures: on clean sentences, on open-vocabulary slots, and under noise."""

from collections.abc import Callable, Collection
from random import Random
from statistics import fmean
from typing import Any

from srlood.bio import Sentence, span_f1
from srlood.slots.noise import alphabet_of, sound_alike, synthetic
from srlood.slots.raw_text import plain
from srlood.slots.scores import clean_scores, spans_of

Tagger = Callable[[list[list[str]]], list[list[str]]]

DRAWS = 5  # of each noise, the same for every model

MEANINGS = {
    "f1": "slots right in type and both ends",
    "precision": "found slots that are right",
    "recall": "true slots that are found",
    "f1_ov": "F1 of the open-vocabulary types",
    "f1_noise": "F1 when a tenth of the characters are corrupted",
    "f1_unseen_noise": "F1 when words are spelt by ear, which training never shows",
}


def measure(tag: Tagger, test: list[Sentence], open_types: Collection[str] = ()) -> dict[str, Any]:
    words, tags = [list(map(plain, s.words)) for s in test], [s.tags for s in test]
    scores, gold, alphabet = (
        clean_scores(tag(words), tags, open_types),
        spans_of(tags),
        alphabet_of(words),
    )
    noises: dict[str, Callable[[list[str], Random], list[str]]] = {
        "f1_noise": lambda sentence, rng: synthetic(sentence, alphabet, rng),
        "f1_unseen_noise": sound_alike,
    }
    for name, corrupt in noises.items():
        draws = (
            [corrupt(sentence, rng) for sentence in words] for rng in map(Random, range(DRAWS))
        )
        scores[name] = fmean(span_f1(spans_of(tag(noisy)), gold) for noisy in draws)
    figures = {name: round(scores[name], 2) for name in MEANINGS if name in scores}
    return figures | {"sentences": len(test), "types": scores["types"]}


def describe(scores: dict[str, Any]) -> str:
    """What `measure` found, as a table for people."""
    width = max(map(len, [*MEANINGS, *scores["types"]]))
    lines = [f"{n:{width}} {scores[n]:6.1f}  {MEANINGS[n]}" for n in MEANINGS if n in scores]
    lines += [f"\n{'type':{width}} {'F1':>6}  slots in {scores['sentences']:,} sentences"]
    lines += [f"{n:{width}} {t['f1']:6.1f}  {t['slots']:,}" for n, t in scores["types"].items()]
    if seen := scores["training_sentences"]:
        lines.append(f"\n{seen:,} of the sentences were trained on: expect worse on new ones")
    return "\n".join(lines)

"""Span F1 in percent: on clean sentences, on open-vocabulary slots, and under noise."""

from collections.abc import Callable, Collection
from random import Random
from statistics import fmean
from typing import Any

from srlood.data.bio import Sentence, slots_of, span_f1
from srlood.slots.noise import alphabet_of, sound_alike, synthetic
from srlood.slots.splitting import plain

Tagger = Callable[[list[list[str]]], list[list[str]]]
Spans = set[tuple[int, str, int, int]]  # sentence, type, start, end

DRAWS = 5  # of each noise, the same for every model

MEANINGS = {
    "f1": "slots right in type and both ends",
    "precision": "found slots that are right",
    "recall": "true slots that are found",
    "f1_ov": "F1 of the open-vocabulary types",
    "f1_noise": "F1 when a tenth of the characters are corrupted",
    "f1_unseen_noise": "F1 when words are spelt by ear, which training never shows",
}


def _spans(tags: list[list[str]]) -> Spans:
    return {(row, *slot) for row, sentence in enumerate(tags) for slot in slots_of(sentence)}


def _of_types(spans: Spans, types: Collection[str]) -> Spans:
    return {span for span in spans if span[1] in types}


def clean_scores(
    found: list[list[str]], wanted: list[list[str]], open_types: Collection[str] = ()
) -> dict[str, Any]:
    ours, gold = _spans(found), _spans(wanted)
    scores: dict[str, Any] = {
        "f1": span_f1(ours, gold),
        "precision": 100 * len(ours & gold) / max(1, len(ours)),
        "recall": 100 * len(ours & gold) / max(1, len(gold)),
    }
    if open_types:
        scores["f1_ov"] = span_f1(_of_types(ours, open_types), _of_types(gold, open_types))
    scores["types"] = {}
    for name in sorted({span[1] for span in ours | gold}):
        its_ours, its_gold = _of_types(ours, [name]), _of_types(gold, [name])
        scores["types"][name] = {
            "f1": round(span_f1(its_ours, its_gold), 2),
            "slots": len(its_gold),
        }
    return scores


def measure(tag: Tagger, test: list[Sentence], open_types: Collection[str] = ()) -> dict[str, Any]:
    words, tags = [list(map(plain, s.words)) for s in test], [s.tags for s in test]
    scores, gold, alphabet = (
        clean_scores(tag(words), tags, open_types),
        _spans(tags),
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
        scores[name] = fmean(span_f1(_spans(tag(noisy)), gold) for noisy in draws)
    figures = {name: round(scores[name], 2) for name in MEANINGS if name in scores}
    return figures | {"sentences": len(test), "types": scores["types"]}


def describe(scores: dict[str, Any]) -> str:
    """What `measure` found, as a table for people."""
    width = max(map(len, [*MEANINGS, *scores["types"]]))
    lines = [f"{n:{width}} {scores[n]:6.1f}  {MEANINGS[n]}" for n in MEANINGS if n in scores]
    lines += [f"\n{'type':{width}} {'F1':>6}  slots in {scores['sentences']:,} sentences"]
    lines += [f"{n:{width}} {t['f1']:6.1f}  {t['slots']:,}" for n, t in scores["types"].items()]
    return "\n".join(lines)

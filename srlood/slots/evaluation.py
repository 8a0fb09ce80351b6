"""A tagger's figures: on clean sentences, on open-vocabulary slots, and under noise."""

import re
from collections.abc import Callable, Collection
from random import Random
from statistics import fmean
from typing import Any

from srlood.bio import Sentence, of_types, span_f1, spans_of
from srlood.evaluation import Evaluation
from srlood.slots.model.augmentation import alphabet_of, sample_share, synthetic
from srlood.slots.text import plain

Tagger = Callable[[list[list[str]]], list[list[str]]]

DRAWS = 5  # of each noise, the same for every model
SOUND_ALIKE_RATE = 0.3

MEANINGS = {
    "f1": "slots right in type and both ends",
    "precision": "found slots that are right",
    "recall": "true slots that are found",
    "f1_ov": "F1 of the open-vocabulary types",
    "f1_noise": "F1 when a tenth of the characters are corrupted",
    "f1_unseen_noise": "F1 when words are spelt by ear, which training never shows",
}
_SOUND_ALIKES = [
    (re.compile(pattern), new)
    for pattern, new in (
        ("ph", "f"), ("f(?!f)", "ph"), ("ck", "k"), ("c(?=[aou])", "k"), ("c(?=[ei])", "s"),
        ("qu", "kw"), ("x", "ks"), ("ight", "ite"), ("tion", "shun"), ("ee", "ea"), ("ea", "ee"),
        ("ie", "ei"), ("oo", "u"), ("ou", "ow"), ("ay", "ai"), ("wh", "w"), ("^th", "d"),
        ("(?<=..)y$", "ie"), ("(?<=..)er$", "a"), ("(?<=..)s$", "z"), ("ing$", "in"),
        ("(?<=..)le$", "el"), ("ant", "ent"), ("ent", "ant"), (r"([a-z])\1", r"\1"),
        ("(?<=[aeiou])([lmnrst])(?=[aeiou])", r"\1\1"),
    )
]  # fmt: skip


class SlotEvaluation(Evaluation):
    def __repr__(self) -> str:
        width = max(map(len, [*MEANINGS, *self["types"]]))
        lines = [f"{n:{width}} {self[n]:6.1f}  {MEANINGS[n]}" for n in MEANINGS if n in self]
        lines += [f"\n{'type':{width}} {'F1':>6}  slots in {self['sentences']:,} sentences"]
        lines += [f"{n:{width}} {t['f1']:6.1f}  {t['slots']:,}" for n, t in self["types"].items()]
        if seen := self["training_sentences"]:
            lines.append(f"\n{seen:,} of the sentences were trained on: expect worse on new ones")
        return "\n".join(lines)


def measure(tag: Tagger, test: list[Sentence], open_types: Collection[str] = ()) -> dict[str, Any]:
    words, tags = [list(map(plain, s.words)) for s in test], [s.tags for s in test]
    scores = clean_scores(tag(words), tags, open_types)
    gold, alphabet = spans_of(tags), alphabet_of(words)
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


def clean_scores(
    found: list[list[str]], wanted: list[list[str]], open_types: Collection[str] = ()
) -> dict[str, Any]:
    ours, gold = spans_of(found), spans_of(wanted)
    scores: dict[str, Any] = {
        "f1": span_f1(ours, gold),
        "precision": 100 * len(ours & gold) / max(1, len(ours)),
        "recall": 100 * len(ours & gold) / max(1, len(gold)),
    }
    if open_types:
        scores["f1_ov"] = span_f1(of_types(ours, open_types), of_types(gold, open_types))
    scores["types"] = {}
    for name in sorted({span[1] for span in ours | gold}):
        its_ours, its_gold = of_types(ours, [name]), of_types(gold, [name])
        scores["types"][name] = {
            "f1": round(span_f1(its_ours, its_gold), 2),
            "slots": len(its_gold),
        }
    return scores


def sound_alike(words: list[str], rng: Random) -> list[str]:
    """Spelling by ear, as in "fone" and "tonite". No method trains on it."""
    words = list(words)
    rules = [[rule for rule in _SOUND_ALIKES if rule[0].search(word)] for word in words]
    for number in sample_share(
        [n for n, r in enumerate(rules) if r], SOUND_ALIKE_RATE, len(words), rng
    ):
        pattern, new = rng.choice(rules[number])
        words[number] = pattern.sub(new, words[number], count=1)
    return words

"""A tagger's figures: on clean sentences, on open-vocabulary slots, and under noise."""

import re
from collections.abc import Callable, Collection, Iterator
from itertools import accumulate, pairwise
from random import Random
from statistics import fmean
from typing import Any

import numpy as np

from srlood.bio import Example, Slot, checked_examples, of_types, span_f1, spans_of
from srlood.evaluation import Evaluation
from srlood.slots.finder import Found, as_slots
from srlood.slots.model.augmentation import alphabet_of, sample_share, synthetic
from srlood.slots.text import folded

Tagger = Callable[[list[str]], list[Found]]
Noise = Callable[[list[str], Random], list[str]]

DRAWS = 5  # of each noise, the same for every model
SOUND_ALIKE_RATE = 0.3

MEANINGS = {
    "f1": "slots right in type and both ends",
    "precision": "found slots that are right",
    "recall": "true slots that are found",
    "whole_sentences": "sentences with every slot right",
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


def measure(find: Tagger, test: list[Example], open_types: Collection[str] = ()) -> dict[str, Any]:
    def scores_on(examples: list[Example]) -> dict[str, Any]:
        found = list(map(as_slots, find([example.text for example in examples])))
        return clean_scores(found, [example.slots for example in examples], open_types)

    scores = scores_on(test)
    for name, noise in (("f1_noise", character_noise(test)), ("f1_unseen_noise", sound_alike)):
        scores[name] = fmean(scores_on(noisy)["f1"] for noisy in noisy_draws(test, noise))
    figures = {name: round(scores[name], 2) for name in MEANINGS if name in scores}
    return figures | {"sentences": len(test), "types": scores["types"]}


def slot_counts(texts: list[str], found: list[Found], slots: Any) -> np.ndarray:
    """(texts, 3): how many slots are right, found and true. `slots` are a user's true ones."""
    counts = []
    for ours, example in zip(found, checked_examples(texts, slots, "test"), strict=True):
        first, second = (
            {slot._replace(type=slot.type.casefold()) for slot in side}
            for side in (as_slots(ours), example.slots)
        )
        counts.append((len(first & second), len(first), len(second)))
    return np.array(counts, np.int64).reshape(-1, 3)


def clean_scores(
    found: list[list[Slot]], wanted: list[list[Slot]], open_types: Collection[str] = ()
) -> dict[str, Any]:
    ours, gold = spans_of(found), spans_of(wanted)
    scores: dict[str, Any] = {
        "f1": span_f1(ours, gold),
        "precision": 100 * len(ours & gold) / max(1, len(ours)),
        "recall": 100 * len(ours & gold) / max(1, len(gold)),
        "whole_sentences": 100 - 100 * len({span[0] for span in ours ^ gold}) / len(wanted),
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


def character_noise(examples: list[Example]) -> Noise:
    alphabet = alphabet_of([[folded(example.text)] for example in examples])
    return lambda words, rng: synthetic(words, alphabet, rng)


def noisy_draws(examples: list[Example], noise: Noise) -> Iterator[list[Example]]:
    for rng in map(Random, range(DRAWS)):
        yield [misspelt(example, noise, rng) for example in examples]


def misspelt(example: Example, noise: Noise, rng: Random) -> Example:
    """With noise in its words, and its slots moved along. No tagger's splitting is involved."""
    text, slots = example
    places = {0, len(text), *(end for slot in slots for end in (slot.start, slot.end))}
    ends = sorted(places.union(*(gap.span() for gap in re.finditer(r"\s+", text))))
    parts = [folded(text[start:end]) for start, end in pairwise(ends)]
    words = [number for number, part in enumerate(parts) if any(map(str.isalnum, part))]
    for number, word in zip(words, noise([parts[n] for n in words], rng), strict=True):
        parts[number] = word
    moved = dict(zip(ends, accumulate(map(len, parts), initial=0), strict=True))
    return Example("".join(parts), [Slot(s.type, moved[s.start], moved[s.end]) for s in slots])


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

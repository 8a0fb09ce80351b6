"""The versions of a training sentence that a method learns from, drawn anew at each step."""

from collections import defaultdict
from random import Random

from srlood.bio import Sentence, slots_of
from srlood.slots.noise import alphabet_of, synthetic, typos
from srlood.slots.settings import METHODS, SlotSettings


class Variants:
    def __init__(
        self, sentences: list[Sentence], refilled: list[Sentence] | None, settings: SlotSettings
    ) -> None:
        self.sentences, self.refilled, self.settings = sentences, refilled, settings
        self.method = METHODS[settings.method]
        self.alphabet = alphabet_of([sentence.words for sentence in sentences])
        self.values: dict[str, list[list[str]]] = defaultdict(list)
        for words, tags in sentences:
            for slot in slots_of(tags):
                self.values[slot.type].append(words[slot.start : slot.end])

    def draw(self, rows: list[int], rng: Random) -> list[Sentence]:
        """The originals, then each word-level variant of them, then the slot-level one."""
        batch = [self.sentences[row] for row in rows]
        for kind in self.method.noises:
            batch += [self._misspelt(self.sentences[row], kind, rng) for row in rows]
        return batch + ([self.refilled[row] for row in rows] if self.refilled else [])

    def _misspelt(self, sentence: Sentence, kind: str, rng: Random) -> Sentence:
        words, tags = self._swapped(sentence, rng) if self.method.swap else sentence
        if kind == "synthetic":
            return Sentence(synthetic(words, self.alphabet, rng), tags)
        rates = self.settings.word_rate, self.settings.character_rate
        return Sentence(typos(words, kind, *rates, rng), tags)

    def _swapped(self, sentence: Sentence, rng: Random) -> Sentence:
        for slot in reversed(slots_of(sentence.tags)):
            if rng.random() < self.settings.swap_rate:
                sentence = sentence.refilled(slot, rng.choice(self.values[slot.type]))
        return sentence

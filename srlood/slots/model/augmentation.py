"""The variants of a sentence that training sees: misspelt, or with other slot values.

A misspelling never empties or splits a word, so a sentence's tags carry over.
"""

from collections import defaultdict
from collections.abc import Callable
from random import Random
from string import ascii_lowercase

from srlood.bio import Sentence, slots_of
from srlood.slots.settings import METHODS, SlotSettings
from srlood.slots.text import comma_types, is_mark

Edit = Callable[[list[str], int, Random], None]  # changes the characters at one place

SYNTHETIC_LEVEL = 0.1
LIST_RATE = 0.08  # of variants: a slot is followed by a comma and another of its type
MARK_RATE = 0.2  # of variants: a slot has a mark beside it that is no part of it

_KEYS = {
    key: (row, column + row / 2)  # each row of a keyboard is shifted against the one above
    for row, keys in enumerate(("1234567890", "qwertyuiop", "asdfghjkl", "zxcvbnm"))
    for column, key in enumerate(keys)
}
NEIGHBOURS = {
    key: [k for k, (y, x) in _KEYS.items() if k != key and abs(y - row) <= 1 and abs(x - at) <= 1]
    for key, (row, at) in _KEYS.items()
}
LOOK_ALIKES = dict(zip("olsbgze015692c", "015692colsbgze", strict=True))


def press_neighbour(characters: list[str], place: int, rng: Random) -> None:
    characters[place] = rng.choice(NEIGHBOURS.get(characters[place], [characters[place]]))


def misread(characters: list[str], place: int, rng: Random) -> None:
    characters[place] = LOOK_ALIKES[characters[place]]


def insert(characters: list[str], place: int, rng: Random) -> None:
    characters.insert(place + rng.randrange(2), rng.choice(ascii_lowercase))


def delete(characters: list[str], place: int, rng: Random) -> None:
    if len(characters) > 1:
        del characters[place]


def substitute(characters: list[str], place: int, rng: Random) -> None:
    characters[place] = rng.choice(ascii_lowercase.replace(characters[place], ""))


def transpose(characters: list[str], place: int, rng: Random) -> None:
    start = max(0, min(place, len(characters) - 2))
    characters[start : start + 2] = characters[start : start + 2][::-1]


# Each kind's edits, and the characters that they apply to.
_TYPOS: dict[str, tuple[tuple[Edit, ...], Callable[[str], bool]]] = {
    "keyboard": ((press_neighbour,), NEIGHBOURS.__contains__),
    "ocr": ((misread,), LOOK_ALIKES.__contains__),
    "random": ((insert, delete, substitute, transpose), str.isalnum),
}


def sample_share(places: list[int], share: float, of: int, rng: Random) -> list[int]:
    return rng.sample(places, min(len(places), max(1, round(share * of))))


def typos(
    words: list[str], kind: str, word_rate: float, character_rate: float, rng: Random
) -> list[str]:
    """CMDA's word-level variants. The kind "any" draws a kind for each word."""
    words = list(words)
    kinds = [rng.choice(list(_TYPOS)) if kind == "any" else kind for _ in words]
    editable = [n for n, word in enumerate(words) if any(map(_TYPOS[kinds[n]][1], word))]
    for number in sample_share(editable, word_rate, len(words), rng):
        edits, applies = _TYPOS[kinds[number]]
        word = words[number]
        places = [place for place, character in enumerate(word) if applies(character)]
        while words[number] == word:  # transposing "oo" changes nothing
            characters = list(word)
            # From the right, so that an edit moves no place that is still to come.
            for place in sorted(sample_share(places, character_rate, len(word), rng), reverse=True):
                rng.choice(edits)(characters, place, rng)
            words[number] = "".join(characters)
    return words


def alphabet_of(sentences: list[list[str]]) -> str:
    found = {character for words in sentences for word in words for character in word}
    return "".join(sorted(character for character in found if not character.isspace()))


def synthetic(words: list[str], alphabet: str, rng: Random) -> list[str]:
    """NAT's noise (Namysl et al. 2020): deletions, replacements and insertions, equally likely."""

    def corrupt(word: str) -> str:
        chance, parts = SYNTHETIC_LEVEL / 3, []
        for character in [*word, ""]:
            if rng.random() < chance * len(word) / (len(word) + 1):
                parts.append(rng.choice(alphabet))
            draw = rng.random()
            if character and draw < chance:
                parts.append(rng.choice(alphabet.replace(character, "") or character))
            elif draw >= 2 * chance:
                parts.append(character)
        return "".join(parts) or word

    return list(map(corrupt, words))


class Variants:
    """The versions of the training sentences that a method learns from, drawn anew each step."""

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
        self.comma_types = comma_types(sentences)
        self.marks = sorted(filter(is_mark, {word for words, _ in sentences for word in words}))

    def draw(self, rows: list[int], rng: Random) -> list[Sentence]:
        """The well-spelt versions, then each word-level variant, then the slot-level one."""
        batch = [self._version(row, rng) for row in rows]
        for kind in self.method.noises:
            batch += [self._misspelt(self._version(row, rng), kind, rng) for row in rows]
        return batch + ([self.refilled[row] for row in rows] if self.refilled else [])

    def _version(self, row: int, rng: Random) -> Sentence:
        sentence = self.sentences[row]
        return self._punctuated(self._swapped(sentence, rng), rng) if self.method.swap else sentence

    def _misspelt(self, sentence: Sentence, kind: str, rng: Random) -> Sentence:
        words, tags = sentence
        if kind == "synthetic":
            return Sentence(synthetic(words, self.alphabet, rng), tags)
        rates = self.settings.word_rate, self.settings.character_rate
        return Sentence(typos(words, kind, *rates, rng), tags)

    def _swapped(self, sentence: Sentence, rng: Random) -> Sentence:
        for slot in reversed(slots_of(sentence.tags)):
            if rng.random() < self.settings.swap_rate:
                sentence = sentence.refilled(slot, rng.choice(self.values[slot.type]))
        return sentence

    def _punctuated(self, sentence: Sentence, rng: Random) -> Sentence:
        """Training texts are mostly tidier than real ones, and many have no comma at all."""
        draw, slots = rng.random(), slots_of(sentence.tags)
        if not slots or draw >= LIST_RATE + MARK_RATE:
            return sentence
        slot = rng.choice(slots)
        if draw < MARK_RATE:
            mark = rng.choice([",", rng.choice(self.marks or [","])])
            return sentence.with_word(mark, rng.choice([slot.start, slot.end]))
        if slot.type in self.comma_types:
            return sentence
        after = slot._replace(start=slot.end)
        return sentence.refilled(after, rng.choice(self.values[slot.type])).with_word(",", slot.end)

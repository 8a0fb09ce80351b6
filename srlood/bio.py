"""Slots, as BIO tags on the words of a sentence or as spans of a raw text."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from itertools import accumulate, pairwise
from math import isnan
from numbers import Integral
from typing import Any, NamedTuple

from srlood.errors import InputError
from srlood.text import as_texts, is_blank, quoted

TAG = re.compile(r"O|([BIESLU])-(\S(?:.*\S)?)", re.IGNORECASE)
_AS_BIO = {"E": "I", "L": "I", "S": "B", "U": "B"}  # BIOES and BILOU say nothing more

NumberedSlots = set[tuple[int, str, int, int]]  # sentence, type, start, end


class Slot(NamedTuple):
    type: str
    start: int  # in the words of a Sentence, or the characters of an Example
    end: int


class Example(NamedTuple):
    text: str
    slots: list[Slot]  # in order, and apart


class Sentence(NamedTuple):
    words: list[str]
    tags: list[str]

    @property
    def text(self) -> str:
        return " ".join(self.words)

    def with_word(self, word: str, place: int) -> "Sentence":
        """One more, outside any slot."""
        words, tags = self
        return Sentence([*words[:place], word, *words[place:]], [*tags[:place], "O", *tags[place:]])

    def refilled(self, slot: Slot, value: list[str]) -> "Sentence":
        tags = [f"B-{slot.type}"] + [f"I-{slot.type}"] * (len(value) - 1)
        return Sentence(
            self.words[: slot.start] + value + self.words[slot.end :],
            self.tags[: slot.start] + tags + self.tags[slot.end :],
        )


def slots_of(tags: Sequence[str]) -> list[Slot]:
    """An I- that continues nothing opens a slot, as in conlleval."""
    slots: list[Slot] = []
    for place, tag in enumerate(tags):
        if tag[0] == "I" and place and tags[place - 1][2:] == tag[2:]:
            slots[-1] = slots[-1]._replace(end=place + 1)
        elif tag != "O":
            slots.append(Slot(tag[2:], place, place + 1))
    return slots


def word_spans(words: Sequence[str]) -> list[tuple[int, int]]:
    """Where the words lie, once they are joined by spaces."""
    starts = accumulate((len(word) + 1 for word in words), initial=0)
    return [(start, following - 1) for start, following in pairwise(starts)]


def as_example(sentence: Sentence) -> Example:
    spans = word_spans(sentence.words)
    slots = [Slot(s.type, spans[s.start][0], spans[s.end - 1][1]) for s in slots_of(sentence.tags)]
    return Example(sentence.text, slots)


def tags_of(spans: Sequence[tuple[int, int]], slots: Iterable[Slot]) -> list[str]:
    """A tag for each word's span. A word that two slots touch goes to the first."""
    tags, place = ["O"] * len(spans), 0
    for slot in slots:
        mark = "B"
        while place < len(spans) and spans[place][0] < slot.end:
            if spans[place][1] > slot.start:
                tags[place], mark = f"{mark}-{slot.type}", "I"
            place += 1
    return tags


def reopened(tags: Sequence[str]) -> list[str]:
    """With a B- for each slot that has lost its first word."""
    openings = {slot.start: f"B-{slot.type}" for slot in slots_of(tags)}
    return [openings.get(place, tag) for place, tag in enumerate(tags)]


def slot_types(examples: Iterable[Example]) -> list[str]:
    return sorted({slot.type for example in examples for slot in example.slots})


def spans_of(slots: Iterable[Iterable[Slot]]) -> NumberedSlots:
    return {(row, *slot) for row, its_slots in enumerate(slots) for slot in its_slots}


def of_types(spans: NumberedSlots, types: Collection[str]) -> NumberedSlots:
    return {span for span in spans if span[1] in types}


def span_f1(found: Set[Any], wanted: Set[Any]) -> float:
    """In percent."""
    return 200 * len(found & wanted) / max(1, len(found) + len(wanted))


def as_rows(values: Any, name: str) -> list[Any]:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"{name} must hold a list for each sentence, not {type(values).__name__}")
    return list(values)


def as_words(row: Any, name: str) -> list[str]:
    """A list, or one string with spaces between the words."""
    return [word.strip() for word in as_texts(row.split() if isinstance(row, str) else row, name)]


def checked_sentence(words: Any, tags: Any, where: Callable[[int], str]) -> Sentence:
    """`where` names the place of a word in the user's data."""
    words, tags = as_words(words, f"{where(0)}: words"), as_words(tags, f"{where(0)}: tags")
    if len(words) != len(tags):
        raise InputError(f"{where(0)} has {len(words)} words but {len(tags)} tags")
    bio: list[str] = []
    for place, (word, tag) in enumerate(zip(words, tags, strict=True)):
        if is_blank(word):
            raise InputError(f"{where(place)}: the tag {tag!r} has a blank word")
        if not (parts := TAG.fullmatch(tag)):
            advice = "use O, B-type or I-type" + (", not their numbers" if tag.isdigit() else "")
            raise InputError(f"{where(place)}: {tag[:40]!r} isn't a tag: {advice}")
        mark = (parts[1] or "O").upper()
        bio.append("O" if mark == "O" else f"{_AS_BIO.get(mark, mark)}-{parts[2]}")
        if bio[-1][0] == "I" and (not place or bio[-2][2:] != parts[2]):
            before = f"follows {tags[place - 1]}" if place else "opens the sentence"
            raise InputError(f"{where(place)}: {tag} {before}. A slot starts with B-{parts[2]}")
    return Sentence(words, bio)


def checked_sentences(words: Any, tags: Any, name: str) -> list[Sentence]:
    """Parallel lists, as Python callers hand them over. Empty sentences are left out."""
    words, tags = as_rows(words, "words"), as_rows(tags, "tags")
    if len(words) != len(tags):
        raise InputError(
            f"{name}: there are words for {len(words)} sentences, tags for {len(tags)}"
        )

    def check(row: int) -> Sentence:
        return checked_sentence(words[row], tags[row], lambda _: f"{name}, sentence {row + 1}")

    sentences = [sentence for sentence in map(check, range(len(words))) if sentence.words]
    if not sentences:
        raise InputError(f"{name}: there are no sentences")
    return sentences


def is_unmarked(slots: Any) -> bool:
    """A gap in a column of slots. Unlike an empty list, it doesn't say that the text has none."""
    return slots is None or (isinstance(slots, float) and isnan(slots))


def checked_example(text: str, slots: Any, where: str) -> Example:
    """`slots` are dicts of type, start and end. Spaces at a slot's ends are no part of it."""
    if is_unmarked(slots):
        slots = []
    if isinstance(slots, str | bytes | Mapping) or not isinstance(slots, Iterable):
        raise InputError(f"{where}: slots must be a list, not {type(slots).__name__}")
    found = {_checked_slot(text, slot, where) for slot in slots}
    ordered = sorted(found, key=lambda slot: (slot.start, slot.end, slot.type))
    for first, second in pairwise(ordered):
        if second.start < first.end:
            one, other = (f"{quoted(text[s.start : s.end])} ({s.type})" for s in (first, second))
            raise InputError(f"{where}: the slots {one} and {other} overlap: keep one of them")
    return Example(text, ordered)


def _checked_slot(text: str, slot: Any, where: str) -> Slot:
    if not (isinstance(slot, Mapping) and all(key in slot for key in Slot._fields)):
        raise InputError(f"{where}: a slot is a dict of type, start and end, not {slot!r:.100}")
    name, start, end = (slot[key] for key in Slot._fields)
    if not isinstance(name, str) or is_blank(name):
        raise InputError(f"{where}: a slot's type must be a name, not {name!r:.100}")
    whole = all(isinstance(n, Integral) and not isinstance(n, bool) for n in (start, end))
    if not (whole and 0 <= start < end <= len(text)):
        raise InputError(
            f"{where}: the slot {name!r} runs from {start!r} to {end!r}, but needs whole numbers "
            f"with 0 <= start < end <= {len(text)}, the length of {quoted(text)}"
        )
    if is_blank(value := text[start:end]):
        raise InputError(f"{where}: the slot {name!r} from {start} to {end} is blank")
    start = int(end) - len(value.lstrip())
    return Slot(name.strip(), start, start + len(value.strip()))


def checked_examples(texts: Any, slots: Any, name: str) -> list[Example]:
    """Parallel lists, as Python callers hand them over."""
    texts, slots = as_texts(texts), as_rows(slots, "slots")
    if len(texts) != len(slots):
        raise InputError(f"{name}: there are {len(texts)} texts but slots for {len(slots)}")
    return [
        checked_example(text, its_slots, f"{name}, text {row}")
        for row, (text, its_slots) in enumerate(zip(texts, slots, strict=True), 1)
    ]

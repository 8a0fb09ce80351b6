"""An example as every training format gives it: a text, its label, and its slots in characters."""

from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from srlood.bio import Sentence, slots_of
from srlood.errors import InputError

Span = dict[str, Any]  # type, start and end


class Example(NamedTuple):
    text: Any
    label: Any
    slots: list[Span] | None = None  # None if its format can't mark any


class Contents(NamedTuple):
    """Of one file or folder."""

    examples: list[Example]
    synonyms: list[tuple[str, str]]  # a value as written, and its canonical value


def checked_spans(text: str, marks: Iterable[tuple[int, int, str]], where: str) -> list[Span]:
    """In order, and without the spaces that a selection by mouse takes along."""
    spans = set()
    for start, end, kind in marks:
        if not 0 <= start < end <= len(text) or not (value := text[start:end]).strip():
            raise InputError(
                f"{where}: the {kind!r} slot from {start} to {end} marks nothing in a text of "
                f"{len(text)} characters"
            )
        if not kind.strip():
            raise InputError(f"{where}: the slot {value[:40]!r} has no type")
        start += len(value) - len(value.lstrip())
        spans.add((start, start + len(value.strip()), kind.strip()))
    for one, other in pairwise(sorted(spans)):
        if other[0] < one[1]:
            both = " and ".join(f"{text[a:b][:40]!r} ({kind})" for a, b, kind in (one, other))
            raise InputError(f"{where}: the slots {both} overlap. Keep one of them")
    return [{"type": kind, "start": start, "end": end} for start, end, kind in sorted(spans)]


def tagged_example(sentence: Sentence, label: str | None = None) -> Example:
    """Its text is the words with single spaces between them."""
    starts = [0, *accumulate(len(word) + 1 for word in sentence.words)]
    slots = [
        {"type": slot.type, "start": starts[slot.start], "end": starts[slot.end] - 1}
        for slot in slots_of(sentence.tags)
    ]
    return Example(" ".join(sentence.words), label, slots)

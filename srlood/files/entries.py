"""What every training format comes to: texts, labels, and slots in characters."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from srlood.bio import Sentence, Slot, as_example, checked_example

Span = dict[str, Any]  # type, start and end


class Entry(NamedTuple):
    text: Any
    label: Any
    slots: list[Span] | None = None  # None if its format can't mark any


class Contents(NamedTuple):
    """Of one file or folder."""

    entries: list[Entry]
    synonyms: list[tuple[str, str]]  # a value as written, and its canonical value


def marked_entry(text: str, label: Any, slots: Iterable[Slot], where: str) -> Entry:
    example = checked_example(text, [slot._asdict() for slot in slots], where)
    return Entry(text, label, [slot._asdict() for slot in example.slots])


def tagged_entry(sentence: Sentence, label: str | None = None) -> Entry:
    text, slots = as_example(sentence)
    return Entry(text, label, [slot._asdict() for slot in slots])

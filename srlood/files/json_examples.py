"""Examples in JSON, with labels and character spans as doccano, spaCy and Prodigy write them."""

import logging
import re
from pathlib import Path
from typing import Any, NamedTuple

from srlood.bio import Slot
from srlood.errors import InputError
from srlood.files.entries import Contents, Entry, marked_entry
from srlood.files.header import OTHER_NAMES, Wanted, column_name
from srlood.files.json_files import CLASS_KEYS, REFUSALS, KeyPicker, json_records
from srlood.files.tables import check_one_value, reading
from srlood.text import as_texts, label_key, quoted

log = logging.getLogger(__name__)

EXAMPLE = '{"text": "play jazz", "label": "music", "entities": [[5, 9, "genre"]]}'
_SPAN_KEYS = ("entities", "ents", "spans", "slots", "mentions")
_LABEL_KEYS = ("label", "labels")  # doccano puts either spans or classes there
_TYPE_KEYS = ("label", "entity", "type", "labels")


class Mark(NamedTuple):
    slot: Slot
    text: Any = None  # what the file says that it marks
    value: Any = None  # the canonical one


def read_json_examples(path: Path, columns: Wanted, with_slots: bool = True) -> Contents:
    """`columns` names the text and, if it is needed, the label."""
    entries, synonyms, refused, unread, cut = [], [], 0, [], []
    picker, named = KeyPicker(columns), set(map(column_name, columns))
    skipped = set() if with_slots else set(_SPAN_KEYS) - named
    with reading(path):
        for where, record in json_records(path, EXAMPLE):
            if record.get("answer") in REFUSALS and "answer" not in named:
                refused += 1
                continue
            if skipped:
                record = {k: cell for k, cell in record.items() if column_name(k) not in skipped}
            marks, others = _spans_apart(record, where)
            try:
                text, label = _text_and_label(others, picker, where)
            except InputError as error:
                if not marks or len(columns) == 1 or "label" in others:
                    raise
                raise InputError(f"{error}. Slots alone are for `srlood slots fit`") from None
            unread += [f"{where}: {key!r}" for key in _SPAN_KEYS if others.get(key)]
            if not marks:
                entries.append(Entry(text, label, None if marks is None else []))
                continue
            (text,) = as_texts([text])
            entries.append(marked_entry(text, label, [mark.slot for mark in marks], where))
            _check_offsets(text, marks, where)
            for slot, _, value in marks:
                cut += [where] * _cuts_word(text, slot)
                if isinstance(value, str):
                    synonyms.append((text[slot.start : slot.end].strip(), value.strip()))
    if refused:
        log.warning("%s: left out %d examples whose answer is reject or ignore", path, refused)
    count = sum(len(entry.slots or ()) for entry in entries)
    _report_doubts(unread, cut, count)
    if count or unread:  # annotation tools leave the key out of a text that has no slots
        entries = [
            entry._replace(slots=(entry.slots or []) if count else None) for entry in entries
        ]
    return Contents(entries, synonyms)


def one_label(label: Any, where: str) -> Any:
    """Annotation tools write a list of classes, and spaCy a 1 or 0 for each."""
    if isinstance(label, dict) and all(share in (0, 1) for share in label.values()):
        label = [name for name, share in label.items() if share]
    if isinstance(label, list):
        if len(label) > 1:
            raise InputError(f"{where} has the labels {label[:5]}: give a text one")
        label = next(iter(label), None)
    check_one_value(label, where)
    return label


def _mark(span: Any, where: str) -> Mark | None:
    """None for what is no span at all, such as a class's name or a value with no place."""
    match span:
        case [start, end, str(kind)] if _whole(start) is not None:
            more = {}
        case (
            {"start": start, "end": end}
            | {"start_offset": start, "end_offset": end}
            | {"location": [start, end]}
        ) if kinds := [span[key] for key in _TYPE_KEYS if key in span]:
            kind, more = one_label(kinds[0], where), span
        case _:
            return None
    first, last = _whole(start), _whole(end)
    if first is None or last is None:
        raise InputError(f"{where}: a slot's offsets must be whole numbers, not {[start, end]}")
    return Mark(Slot(kind, first, last), more.get("text"), more.get("value"))


def _whole(offset: Any) -> int | None:
    """3, 3.0 and "3" are the same, as they come from tables with gaps."""
    return int(digits) if re.fullmatch(r"-?\d{1,18}", digits := label_key(offset)) else None


def _spans_apart(record: dict[str, Any], where: str) -> tuple[list[Mark] | None, dict[str, Any]]:
    """The spans, if it has a key for them, and its other keys."""
    found: list[Mark] | None = None
    others = {}
    for key, value in record.items():
        name = column_name(key)
        if name == "spans" and isinstance(value, dict):  # spaCy's groups of spans
            value = [span for group in value.values() if isinstance(group, list) for span in group]
        spans = value if name in _SPAN_KEYS + _LABEL_KEYS and isinstance(value, list) else []
        marks = [mark for span in spans if (mark := _mark(span, where))]
        if marks and len(marks) < len(spans):
            raise InputError(f"{where}: {key!r} should hold only spans, as in {EXAMPLE}")
        if marks or (name in _SPAN_KEYS and value == []):
            found = (found or []) + marks
        else:
            others[name if name in _SPAN_KEYS else key] = value
    return found, others


def _text_and_label(record: dict[str, Any], picker: KeyPicker, where: str) -> tuple[Any, Any]:
    names = set(map(column_name, record))
    classes = [record[key] for key in CLASS_KEYS if key in record]
    if record.get("label") == [] and (classes or names & set(OTHER_NAMES["label"])):  # no spans
        record = {key: value for key, value in record.items() if key != "label"}
        names.remove("label")
    if classes and not names & {"label", *OTHER_NAMES["label"]}:
        record = record | {"label": next(filter(None, classes), classes[0])}
    text, *label = picker.cells(record, where)
    check_one_value(text, where)
    return text, one_label(label[0], where) if label else None


def _cuts_word(text: str, slot: Slot) -> bool:
    """In a script that has letter case: most others put no spaces between words."""
    pairs = (text[edge - 1 : edge + 1] for edge in slot[1:] if 0 < edge < len(text))
    return any(all(char.lower() != char.upper() for char in pair) for pair in pairs)


def _check_offsets(text: str, marks: list[Mark], where: str) -> None:
    for slot, said, _ in marks:
        value = text[slot.start : slot.end]
        found = f"{where}: characters {slot.start} to {slot.end} are {quoted(value)}"
        if isinstance(said, str) and said.strip() != value.strip():
            raise InputError(f"{found}, not {quoted(said)}")
        # JavaScript counts two for an emoji, so a tool in a browser can shift what follows one.
        if said is None and max(text[: slot.end]) > "\uffff" and _cuts_word(text, slot):
            raise InputError(f"{found}, which cuts a word. Offsets must count an emoji as one")


def _report_doubts(unread: list[str], cut: list[str], slots: int) -> None:
    if unread:
        message = f"{unread[0]} doesn't hold character spans as in {EXAMPLE}"
        if slots:
            raise InputError(message)
        log.warning("%s, so no slots were read", message)
    if 2 * len(cut) > slots:
        raise InputError(
            f"{cut[0]}: a slot starts or ends inside a word, as most in this file do. Offsets must "
            "count characters from 0, and `end` is the first one after the slot"
        )
    if cut:
        log.warning("slots that start or end inside a word: %d, first at %s", len(cut), cut[0])

"""Examples in JSON, with labels and character spans as doccano, spaCy and Prodigy write them."""

import logging
from pathlib import Path
from typing import Any

from srlood.errors import InputError
from srlood.files.header import Wanted, column_name, picked, positions
from srlood.files.json_files import json_records
from srlood.files.spans import Contents, Example, checked_spans
from srlood.files.tables import check_one_value, reading

log = logging.getLogger(__name__)

EXAMPLE = '{"text": "play jazz", "label": "music", "entities": [[5, 9, "genre"]]}'
_SPAN_KEYS = ("entities", "ents", "spans", "slots", "mentions")
_LABEL_KEYS = ("label", "labels")  # doccano puts either spans or classes there
_CLASS_KEYS = ("cats", "accept", "labels")

Mark = tuple[int, int, str, dict[str, Any]]  # start, end, type, and what else the file says


def read_json_examples(path: Path, columns: Wanted) -> Contents:
    """`columns` names the text and, if it is needed, the label."""
    examples, synonyms, refused, unread, cut = [], [], 0, [], []
    with reading(path):
        for where, record in json_records(path, EXAMPLE):
            if record.get("answer") in ("reject", "ignore"):  # in Prodigy: the annotation is wrong
                refused += 1
                continue
            marks = _take_marks(record, columns, where)
            text, label = _text_and_label(record, columns, where)
            if marks is None:
                unread += [(where, key) for key in record if key in _SPAN_KEYS and record[key]][:1]
                examples.append(Example(text, label))
                continue
            text = "" if text is None else str(text)
            _check_offsets(text, marks, where)
            slots = checked_spans(text, [mark[:3] for mark in marks], where)
            examples.append(Example(text, label, slots))
            cut += [where for slot in slots if _cuts_word(text, slot["start"], slot["end"])]
            values = ((text[a:b].strip(), more.get("value")) for a, b, _, more in marks)
            synonyms += [(written, value) for written, value in values if isinstance(value, str)]
    if refused:
        log.warning("%s: left out %d examples whose answer is reject or ignore", path, refused)
    count = sum(len(example.slots or ()) for example in examples)
    if unread:
        message = f"{unread[0][0]}: {unread[0][1]!r} doesn't hold character spans as in {EXAMPLE}"
        if count:
            raise InputError(message)
        log.warning("%s, so no slots were read", message)
        return Contents([example._replace(slots=None) for example in examples], [])
    if 2 * len(cut) > count:
        raise InputError(
            f"{cut[0]}: a slot starts or ends inside a word, as most in this file do. Offsets must "
            "count characters from 0, and `end` is the first one after the slot"
        )
    if cut:
        log.warning("slots that start or end inside a word: %d, first at %s", len(cut), cut[0])
    if count:  # annotation tools leave the key out of a text that has none
        examples = [example._replace(slots=example.slots or []) for example in examples]
    return Contents(examples, synonyms)


def _mark(span: Any) -> Mark | None:
    match span:
        case [int(start), int(end), str(kind)]:
            return start, end, kind, {}
        case (
            {"start": int(start), "end": int(end)}
            | {"start_offset": int(start), "end_offset": int(end)}
            | {"location": [int(start), int(end)]}
        ):
            for key in ("label", "entity", "type", "labels"):
                match span.get(key):
                    case str(kind) | [str(kind)]:
                        return start, end, kind, span
    return None


def _take_marks(record: dict[str, Any], columns: Wanted, where: str) -> list[Mark] | None:
    """Remove the spans from the record, so that they can't be taken for its label."""
    found: list[Mark] | None = None
    for key in list(record):
        name, spans = column_name(key), record[key]
        if name == "spans" and isinstance(spans, dict) and len(spans) == 1:  # spaCy's span group
            (spans,) = spans.values()
        if name not in _SPAN_KEYS + _LABEL_KEYS or not isinstance(spans, list):
            continue
        marks = [mark for span in spans if (mark := _mark(span))]
        is_unlabelled = name in _LABEL_KEYS and not spans and len(columns) > 1
        if len(marks) < len(spans) or is_unlabelled:
            if marks or (name in _LABEL_KEYS and spans and isinstance(spans[0], list | dict)):
                raise InputError(f"{where}: {key!r} should hold spans as in {EXAMPLE}")
            continue
        del record[key]
        found = (found or []) + marks
    has_others = any(record.get(key) for key in _SPAN_KEYS)
    return None if has_others and not found else found


def _text_and_label(record: dict[str, Any], columns: Wanted, where: str) -> tuple[Any, Any]:
    names = {column_name(key) for key, value in record.items() if value != []}
    if names & {"intent", "category"}:
        record = {key: value for key, value in record.items() if (key, value) != ("label", [])}
    elif "label" not in names and (keys := [key for key in _CLASS_KEYS if key in record]):
        record = record | {"label": next((record[key] for key in keys if record[key]), None)}
    text, label, *_ = *picked(list(record.values()), positions(list(record), columns, where)), None
    if isinstance(label, dict) and all(share in (0, 1) for share in label.values()):
        label = [name for name, share in label.items() if share]  # spaCy's cats
    if isinstance(label, list) and len(label) > 1:
        raise InputError(f"{where} has the labels {label[:5]}: give a text one")
    label = next(iter(label), None) if isinstance(label, list) else label
    for cell in text, label:
        check_one_value(cell, where)
    return text, label


def _cuts_word(text: str, *edges: int) -> bool:
    """In a script that has letter case: most others put no spaces between words."""
    pairs = (text[edge - 1 : edge + 1] for edge in edges if 0 < edge < len(text))
    return any(all(char.lower() != char.upper() for char in pair) for pair in pairs)


def _check_offsets(text: str, marks: list[Mark], where: str) -> None:
    for start, end, _, more in marks:
        value, said = text[start:end], more.get("text")
        if isinstance(said, str) and said.strip() != value.strip():
            raise InputError(
                f"{where}: characters {start} to {end} are {value[:40]!r}, not {said[:40]!r}"
            )
        # JavaScript counts two for an emoji, so a tool in a browser can shift what follows one.
        if said is None and max(text[:end], default="") > "\uffff" and _cuts_word(text, start, end):
            raise InputError(
                f"{where}: characters {start} to {end} are {value[:40]!r}, which cuts a word. "
                "Offsets must count an emoji as one character"
            )

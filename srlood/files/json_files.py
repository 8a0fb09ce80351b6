"""The records of a JSON or JSON Lines file: an object for each text."""

import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from srlood.errors import InputError
from srlood.files.header import OTHER_NAMES, Wanted, column_name, picked, positions, to_read

log = logging.getLogger(__name__)

Record = tuple[str, dict[str, Any]]  # its place, for messages, and the object
ENDINGS = (".json", ".jsonl", ".ndjson")
EXAMPLE = '{"text": "hello", "label": "greet"}'
CLASS_KEYS = ("cats", "accept", "labels")  # where annotation tools put a text's classes
REFUSALS = ("reject", "ignore")  # as Prodigy's `answer`, they say that the annotation is wrong
_TEXT_KEYS = {"text", *OTHER_NAMES["text"]}
_INTENT_KEYS = ("label", *OTHER_NAMES["label"], "name", "tag")
_EXAMPLES_KEYS = ("examples", "utterances", "sentences", "texts", "patterns")
_NO_INTENTS = {"train", "labels", "intents", "targets", *_EXAMPLES_KEYS}  # but splits or columns


class KeyPicker:
    """The cells of `columns` in each record of a file, always from the same keys."""

    def __init__(self, columns: Wanted) -> None:
        self.columns = columns
        self._keys: list[str] | None = None
        self._places: list[int | None] = []
        self._chosen: dict[str, str] = {}

    def cells(self, record: dict[str, Any], where: str) -> list[Any]:
        if (keys := list(record)) != self._keys:
            self._keys, self._places = keys, positions(keys, self.columns, where)
            found = dict(zip(self.columns, picked(keys, self._places), strict=True))
            # Or a record that lacks its label would be read with its `category`.
            for column in to_read(self.columns):
                name = column_name(found[column])
                if (before := self._chosen.setdefault(column, name)) != name:
                    raise InputError(f"{where} has {name!r} where earlier ones have {before!r}")
        return picked(list(record.values()), self._places)


def json_records(path: Path, example: str = EXAMPLE) -> Iterator[Record]:
    if path.suffix.lower() == ".json":
        try:
            document = _parsed(path.read_text(encoding="utf-8-sig"), path)
        except json.JSONDecodeError as error:
            if error.msg != "Extra data":  # JSON Lines are often called .json
                raise InputError(f"{path} isn't valid JSON: {error}") from None
        else:
            for number, item in enumerate(_items(document, path), 1):
                yield from _examples(item, f"{path}, item {number}", example)
            return
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            where = f"{path}, line {number}"
            try:
                item = _parsed(line, where)
            except json.JSONDecodeError:
                item = None
            yield _record(item, where, example)


def _parsed(text: str, where: object) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where} can't be read: {error}") from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Python would keep the last of two equal keys, and lose an intent's examples."""
    record = dict(pairs)
    for key, value in pairs if len(record) < len(pairs) else ():
        if record[key] != value:
            raise ValueError(f"one object has the key {key!r} twice")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_object)


def _record(item: Any, where: str, example: str) -> Record:
    match item:
        case dict():
            return where, item
        case [str(text), dict(annotations)]:  # spaCy's training pairs
            return where, annotations | {"text": text}
    raise InputError(f"{where} isn't one JSON object, such as {example}")


def _items(document: Any, path: Path) -> list[Any]:
    """The file's one list of examples or intents."""
    while isinstance(document, dict) and [*map(type, document.values())] == [dict]:
        (document,) = document.values()
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    lists = {key: value for key, value in document.items() if value and isinstance(value, list)}
    names = set(map(column_name, document))
    if names & _TEXT_KEYS or not lists or names >= {"words", "tags"}:
        return [document]
    of_texts = all(isinstance(value, list) for value in document.values()) and all(
        isinstance(value[0], str) for value in lists.values()
    )
    if of_texts and len(lists) > 1 and not names & _NO_INTENTS:
        return [{"label": name, "examples": examples} for name, examples in document.items()]
    fitting = [key for key, value in lists.items() if _holds_texts(value[0])] or list(lists)
    if len(fitting) > 1:
        raise InputError(f"{path} has several lists, {fitting}: save the one to read by itself")
    if others := [key for key in lists if key not in fitting]:
        log.warning("%s: read the list %r, and not %s", path, fitting[0], others)
    return lists[fitting[0]]


def _holds_texts(item: Any) -> bool:
    names = set(map(column_name, item)) if isinstance(item, dict) else set()
    return bool(names & {*_TEXT_KEYS, *_EXAMPLES_KEYS})


def _examples(item: Any, where: str, example: str) -> Iterator[Record]:
    """An item is an example, or an intent with its examples."""
    where, record = _record({"text": item} if isinstance(item, str) else item, where, example)
    cells = {column_name(key): value for key, value in record.items()}
    lists = [key for key in _EXAMPLES_KEYS if isinstance(cells.get(key), list)]
    if not lists or cells.keys() & _TEXT_KEYS:
        yield where, record
        return
    names = {key: cells[key] for key in _INTENT_KEYS if key in cells}
    if len(lists) > 1 or not (len(names) == 1 or names.keys() & {"label", "intent"}):
        raise InputError(
            f"{where} has the keys {list(record)}, but an intent should be like "
            '{"intent": "greet", "examples": ["hello", "hi"]}'
        )
    if len(names) == 1:
        names |= {"label": next(iter(names.values()))}
    if not cells[lists[0]]:
        log.warning("%s: the intent %r has no examples", where, next(iter(names.values())))
    for number, entry in enumerate(cells[lists[0]], 1):
        entry = entry if isinstance(entry, dict | list) else {"text": entry}
        place, own = _record(entry, f"{where}, example {number}", example)
        yield place, names | own

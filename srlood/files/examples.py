"""Training and test examples, from whatever file or folder a user has."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from srlood.errors import InputError
from srlood.files import json_files, rasa
from srlood.files.candidates import column_names, marked_rows
from srlood.files.entries import Contents, Entry, Span, tagged_entry
from srlood.files.json_examples import read_json_examples
from srlood.files.seq_folders import read_seq_folder, seq_folder
from srlood.files.slot_files import has_words_and_tags, read_sentences
from srlood.slots.finder import synonym_key
from srlood.splits import labelled_table
from srlood.text import as_labels, as_texts, is_blank

log = logging.getLogger(__name__)


class LabelledTexts(NamedTuple):
    texts: list[Any]
    labels: list[Any]
    slots: list[list[Span] | None] | None  # None if no text has one
    synonyms: dict[str, str]  # from a value as written to its canonical value


class SlotTexts(NamedTuple):
    texts: list[str]
    slots: list[list[Span]]
    synonyms: dict[str, str]


def read_examples(
    path: Path, text_column: str = "text", label_column: str = "label", with_slots: bool = True
) -> LabelledTexts:
    return read_all_examples([path], text_column, label_column, with_slots)


def read_all_examples(
    paths: Sequence[Path],
    text_column: str = "text",
    label_column: str = "label",
    with_slots: bool = True,
) -> LabelledTexts:
    """The rows that have a text and a label. Slots are None where a format can't mark any.

    Without `with_slots`, a JSON file's spans aren't read, so faulty ones do no harm.
    """
    entries, synonyms = [], []
    for path in map(Path, paths):
        contents = read_unless_table(path) or _table(path, text_column, label_column, with_slots)
        entries += _labelled(contents.entries, path) if contents.entries else []
        synonyms += contents.synonyms
    if not entries:
        raise InputError(f"{paths[0]} has no training examples: Rasa's stand under `nlu:`")
    texts, labels, slots = map(list, zip(*entries, strict=True))
    if not with_slots:
        return LabelledTexts(texts, labels, None, {})
    return LabelledTexts(texts, labels, slots if any(slots) else None, _agreed(synonyms))


def read_slot_examples(path: Path) -> SlotTexts:
    """No labels are needed. Tagged words become a text with single spaces between them."""
    if (contents := read_unless_table(path, labelled=False)) is None:
        if path.suffix.lower() in json_files.ENDINGS and not has_words_and_tags(path):
            contents = read_json_examples(path, {"text": "`text` as its key"})
        else:
            contents = Contents(list(map(tagged_entry, read_sentences(path))), [])
    if not any(entry.slots for entry in contents.entries):
        raise InputError(f"{path} marks no slots")
    texts = as_texts([entry.text for entry in contents.entries])
    slots = [entry.slots or [] for entry in contents.entries]
    return SlotTexts(texts, slots, _agreed(contents.synonyms))


def read_unless_table(path: Path, labelled: bool = True) -> Contents | None:
    """The formats that have no columns to name."""
    if folder := seq_folder(path):
        return read_seq_folder(folder, labelled)
    return rasa.read_rasa(path) if path.is_dir() or path.suffix.lower() in rasa.ENDINGS else None


def _table(path: Path, text_column: str, label_column: str, with_slots: bool) -> Contents:
    text_column, label_column = column_names(path, text_column, label_column)
    columns = {text_column: "--text-column", label_column: "--label-column"}
    if path.suffix.lower() in json_files.ENDINGS:
        contents = read_json_examples(path, columns, with_slots)
    else:
        contents = Contents([Entry(*row[:2]) for row in marked_rows(path, columns)], [])
    if not contents.entries:
        raise InputError(f"{path} has no rows")
    return contents


def _labelled(entries: list[Entry], path: Path) -> list[Entry]:
    """A file at a time, so that messages count its own rows."""
    texts, labels = as_texts(e.text for e in entries), as_labels(e.label for e in entries)
    table = labelled_table(texts, labels, str(path))
    rows = zip(entries, texts, labels, strict=True)
    slots = (entry.slots for entry, text, label in rows if not is_blank(text) and label is not None)
    return list(map(Entry, table["text"].tolist(), table["label"].tolist(), slots))


def _agreed(synonyms: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Without those that stand for several values. They are told apart as a tagger does."""
    pairs, values = [pair for pair in synonyms if pair[0] != pair[1]], defaultdict(set)
    for written, value in pairs:
        values[synonym_key(written)].add(value)
    for written, several in values.items():
        if len(several) > 1:
            log.warning("%r is a synonym of each of %s: it stays as is", written, sorted(several))
    return {written: value for written, value in pairs if len(values[synonym_key(written)]) == 1}

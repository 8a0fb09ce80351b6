"""Folders as Snips and ATIS come: `seq.in`, `seq.out` and `label`, with a line for each text."""

from pathlib import Path

from srlood.bio import checked_sentence
from srlood.errors import InputError
from srlood.files.entries import Contents, Entry, tagged_entry
from srlood.files.tables import reading

WORDS, TAGS, LABELS = NAMES = "seq.in", "seq.out", "label"


def seq_folder(path: Path) -> Path | None:
    """The folder, if `path` is one or one of its files."""
    folder = path.parent if path.name in NAMES and path.is_file() else path
    if (folder / WORDS).is_file():
        return folder
    if parts := sorted(str(file.parent) for file in path.glob(f"*/{WORDS}")):
        raise InputError(f"{path} holds several sets: give one of {', '.join(parts)}")
    return None


def read_seq_folder(folder: Path, labelled: bool) -> Contents:
    if not (folder / (required := LABELS if labelled else TAGS)).is_file():
        advice = ". Slots alone are for `srlood slots fit`" if labelled else ""
        raise InputError(f"{folder} has no file {required!r} beside {WORDS}{advice}")
    names = NAMES if labelled else (WORDS, TAGS)
    files = {name: _lines(folder / name) for name in names if (folder / name).is_file()}
    if len(set(map(len, files.values()))) > 1:
        counts = ", ".join(f"{name} has {len(lines):,}" for name, lines in files.items())
        raise InputError(f"{folder}: each file needs a line for each text, but {counts}")

    def entry(row: int) -> Entry:
        words, label = files[WORDS][row].split(), files[LABELS][row] if labelled else None
        if TAGS not in files:
            return Entry(" ".join(words), label)
        where = f"{folder / TAGS}, line {row + 1}"
        return tagged_entry(checked_sentence(words, files[TAGS][row], lambda _: where), label)

    rows = (row for row, lines in enumerate(zip(*files.values(), strict=True)) if any(lines))
    return Contents(list(map(entry, rows)), [])


def _lines(path: Path) -> list[str]:
    with reading(path):
        return [line.strip() for line in path.read_text(encoding="utf-8-sig").rstrip().split("\n")]

"""Rasa 3's YAML training data, as a file, a folder of them, or a whole project."""

import json
import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from srlood.bio import Slot
from srlood.errors import InputError
from srlood.files.entries import Contents, Entry, marked_entry
from srlood.files.tables import reading

log = logging.getLogger(__name__)

ENDINGS = (".yml", ".yaml")
KINDS = ("intent", "synonym", "regex", "lookup")
_PROJECT_FILES = ("domain.yml", "domain", "config.yml")
_ANNOTATION = re.compile(
    r"\[(?P<text>[^\[\]]+)\]"
    r"(?:\((?P<type>[^:)]+)(?::(?P<value>[^)]+))?\)|(?P<json>\{[^}]+\}|\[\s*\{.*?\}\s*\]))"
)
_BROKEN_ANNOTATION = re.compile(r'\][({]|\]\s*\[?\{\s*"entity"|\] \(\w+\)')
_OTHER_FORMATS = {".md": "## intent:", ".json": '"rasa_nlu_data"'}  # Rasa's older ones


def read_rasa(path: Path) -> Contents:
    reader = _Reader()
    for file in _files_in(path) if path.is_dir() else [path]:
        reader.read(file)
    for what, places in reader.unread.items():
        log.warning("%s: %d, first at %s", what, len(places), places[0])
    if not (reader.entries or reader.synonyms or (reader.is_rasa and path.is_file())):
        raise InputError(
            f"{path} has no training examples: they stand under `nlu:` in Rasa's YAML"
            + (", or in a folder's seq.in. Give a table by its own name" if path.is_dir() else "")
        )
    return Contents(reader.entries, reader.synonyms)


def _files_in(folder: Path) -> Iterator[Path]:
    """Those that `rasa train` reads: of a whole project, only what is in data/."""
    if (folder / "data").is_dir() and any((folder / name).exists() for name in _PROJECT_FILES):
        folder /= "data"
    if (folder / "training_data.yml").exists() and (folder / "test_data.yml").exists():
        raise InputError(f"{folder} holds training_data.yml and test_data.yml: give one of them")
    for file in filter(Path.is_file, sorted(folder.rglob("*"))):
        parts, ending = file.relative_to(folder).parts, file.suffix.lower()
        if any(part.startswith(".") for part in parts):
            continue
        if ending in ENDINGS and parts[0] == "tests":
            log.warning("%s isn't read, since it holds tests", file)
        elif ending in ENDINGS:
            yield file
        elif ending in _OTHER_FORMATS and _OTHER_FORMATS[ending].encode() in file.read_bytes():
            log.warning("%s isn't read: convert it with `rasa data convert nlu -f yaml`", file)


class _Reader:
    """It walks YAML's nodes, which know their lines, and keep `yes` and `007` as typed."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.synonyms: list[tuple[str, str]] = []
        self.unread: dict[str, list[str]] = defaultdict(list)  # what, and where
        self.is_rasa = False  # as a file of stories is, which data/*.yml takes along

    def read(self, path: Path) -> None:
        try:
            with reading(path), path.open(encoding="utf-8-sig") as file:
                documents = list(yaml.compose_all(file, yaml.BaseLoader))
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(f"{path} isn't valid YAML: {' '.join(str(error).split())}") from None
        for document in documents:
            for key, items in document.value if isinstance(document, MappingNode) else ():
                self.is_rasa |= key.value in ("nlu", "stories", "rules", "responses")
                if key.value == "nlu" and isinstance(items, SequenceNode):
                    for item in items.value:
                        self._item(item)
                elif key.value == "nlu" and items.value and "url" not in _entries(items):
                    raise InputError(f"{_place(items)}: start each item under `nlu:` with a dash")

    def _item(self, item: Node) -> None:
        entries, where = _entries(item), _place(item)
        kinds = [kind for kind in KINDS if kind in entries]
        if len(kinds) != 1:
            raise InputError(f"{where}: an item under `nlu:` needs one of {', '.join(KINDS)}")
        kind, name = kinds[0], entries[kinds[0]].value
        if kind in ("regex", "lookup"):
            self.unread[f"{kind} items aren't supported, and were left out"].append(where)
            return
        if not (isinstance(name, str) and name.strip()):
            raise InputError(f"{where}: the {kind} needs a name")
        lines = list(self._lines(entries["examples"])) if "examples" in entries else []
        if not lines:
            self.unread[f"{kind}s with no examples were left out"].append(where)
        if kind == "intent":
            self.entries += [self._example(line, name, place) for place, line in lines]
        else:
            self.synonyms += [(line, name) for _, line in lines if line]

    def _lines(self, examples: Node) -> Iterator[tuple[str, str]]:
        """Each example's place and text."""
        # Without the bar, YAML would join the lines, or cut them at a #.
        advice = "write `examples: |`, and below it a line such as `- hello` for each example"
        if isinstance(examples, SequenceNode):
            for entry in examples.value:
                text = _entries(entry, advice).get("text")
                if not isinstance(text, ScalarNode):
                    raise InputError(f"{_place(entry)}: {advice}")
                yield _place(text, text.style == "|"), text.value.strip()
        elif isinstance(examples, ScalarNode) and examples.style != ">":
            for number, line in enumerate(map(str.strip, examples.value.split("\n")), 1):
                where = _place(examples, number if examples.style == "|" else 0)
                if line.startswith("-"):
                    yield where, line[1:].strip()
                elif line and not line.startswith("#"):
                    self.unread["lines with no dash were left out, as Rasa does"].append(where)
        else:
            raise InputError(f"{_place(examples)}: {advice}")

    def _example(self, line: str, intent: str, where: str) -> Entry:
        text, marks, done = "", [], 0
        for found in _ANNOTATION.finditer(line):
            text, done = text + line[done : found.start()] + found["text"], found.end()
            kind, value = found["type"], found["value"]
            if found["json"]:
                kind, value = self._entity(found["json"], where)
            marks.append(Slot(kind.strip('"'), len(text) - len(found["text"]), len(text)))
            if value is not None:
                self.synonyms.append((found["text"].strip(), str(value).strip()))
        text += line[done:]
        if _BROKEN_ANNOTATION.search(text):
            self.unread["malformed annotations were read as plain text, as Rasa does"].append(where)
        return marked_entry(text, intent, marks, where)

    def _entity(self, annotation: str, where: str) -> tuple[str, Any]:
        """Its type, and its canonical value if it has one."""
        try:
            entities = json.loads(annotation if annotation[0] == "[" else f"[{annotation}]")
        except (ValueError, RecursionError):
            entities = [None]
        if not all(isinstance(e, dict) and isinstance(e.get("entity"), str) for e in entities):
            raise InputError(f'{where}: {annotation[:60]} should be JSON like {{"entity": "city"}}')
        if len({entity["entity"] for entity in entities}) > 1:
            self.unread["a slot has one type, so further ones were left out"].append(where)
        if any(entity.get("role") or entity.get("group") for entity in entities):
            self.unread["roles and groups aren't supported, and were left out"].append(where)
        return entities[0]["entity"], entities[0].get("value")


def _place(node: Node, lines_below: int = 0) -> str:
    return f"{node.start_mark.name}, line {node.start_mark.line + 1 + lines_below}"


def _entries(
    node: Node, advice: str = "expected an item like `- intent: greet`"
) -> dict[str, Node]:
    if not isinstance(node, MappingNode):
        raise InputError(f"{_place(node)}: {advice}")
    entries: dict[str, Node] = {}
    for key, value in node.value:
        if entries.setdefault(name := str(key.value)[:40], value) is not value:
            raise InputError(
                f"{_place(key)}: `{name}` stands twice in one item. Is a dash missing?"
            )
    return entries

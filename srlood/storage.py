"""Writing files and folders so that they appear whole or not at all."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any
from uuid import uuid4

from srlood.errors import InputError

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
CONFIG, TOKENIZER, WEIGHTS = "config.json", "tokenizer.json", "model.safetensors"


def check_writable(path: Path) -> None:
    """Fail now, and with the path that the user gave, instead of after the work."""
    parent = next(folder for folder in path.resolve().parents if folder.exists())
    try:
        TemporaryFile(dir=parent).close()
    except OSError as error:
        raise InputError(f"can't write {path} in {parent}: {error.strerror}") from None


def _draft_beside(path: Path) -> Path:
    check_writable(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{uuid4().hex[:8]}.partial")


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which becomes `path` only if the block succeeds."""
    if path.is_dir():
        raise InputError(f"{path} is a folder: give a file's name")
    path = path.resolve()
    draft = _draft_beside(path)
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder, which replaces `path` only if the block succeeds."""
    path = path.resolve()
    draft, old = _draft_beside(path), _draft_beside(path)
    draft.mkdir()
    try:
        yield draft
        if path.exists():
            path.rename(old)
        draft.rename(path)
    finally:
        if old.exists() and not path.exists():
            old.rename(path)
        for leftover in (draft, old):
            shutil.rmtree(leftover, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_manifest(folder: Path, **fields: Any) -> None:
    write_json(folder / MANIFEST, {"srlood_format": FORMAT_VERSION, **fields})


def read_manifest(folder: Path) -> dict[str, Any]:
    manifest: dict[str, Any] = read_json(folder / MANIFEST)
    if manifest["srlood_format"] > FORMAT_VERSION:
        raise InputError(f"{folder} was saved by a newer srlood: upgrade to open it")
    return manifest

"""Writing files and folders so that they appear whole or not at all."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from glob import escape
from pathlib import Path
from typing import Any
from uuid import uuid4

from srlood.errors import InputError

PARTIAL = ".partial"


def check_writable(path: Path) -> None:
    """Fail now, and with the path that the user gave, instead of after the work."""
    parent = next(folder for folder in path.resolve().parents if folder.exists())
    probe = parent / f".{uuid4().hex}{PARTIAL}"  # not tempfile, which can hang on Windows
    try:
        probe.touch()
        probe.unlink()
    except OSError as error:
        raise InputError(f"can't write {path} in {parent}: {error.strerror}") from None


def workspaces_of(path: Path) -> list[Path]:
    """The hidden folders of writes to `path` that are under way, or were killed."""
    return list(path.parent.glob(f".{escape(path.name)}.{'[0-9a-f]' * 8}{PARTIAL}"))


@contextmanager
def _workspace(path: Path) -> Iterator[Path]:
    """It is locked while in use, so a later write can tell a killed one's, and remove it."""
    from filelock import FileLock

    check_writable(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    for other in workspaces_of(path):
        with suppress(OSError):  # it is in use, or has just gone
            if any(entry.name != "lock" for entry in other.iterdir()):  # so it has been locked
                FileLock(other / "lock", blocking=False).acquire().lock.release()
                _clear(other, path)
    workspace = path.with_name(f".{path.name}.{uuid4().hex[:8]}{PARTIAL}")
    workspace.mkdir()
    try:
        with FileLock(workspace / "lock"):
            yield workspace
    finally:
        _clear(workspace, path)


def _clear(workspace: Path, path: Path) -> None:
    if (workspace / "old").exists() and not path.exists():
        (workspace / "old").rename(path)
    shutil.rmtree(workspace, ignore_errors=True)


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which becomes `path` only if the block succeeds."""
    if path.is_dir():
        raise InputError(f"{path} is a folder: give a file's name")
    path = path.resolve()
    with _workspace(path) as workspace:
        yield workspace / "new"
        (workspace / "new").replace(path)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder, which replaces `path` only if the block succeeds."""
    path = path.resolve()
    with _workspace(path) as workspace:
        (draft := workspace / "new").mkdir()
        yield draft
        if path.exists():
            path.rename(workspace / "old")
        draft.rename(path)


def json_bytes(value: Any) -> bytes:
    return (json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode()


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_file(path) as draft:
        draft.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, json_bytes(value))


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())

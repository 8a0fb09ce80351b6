"""Saved models: their folders, manifests and checksums, and the upgrade of older formats.

A model turns itself into parts, which are plain values and bytes, and only this module puts them
on a disk. docs/saved-models.md describes the format.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from os import PathLike
from pathlib import Path
from typing import Any

from srlood.atomic import (
    PARTIAL,
    atomic_file,
    atomic_folder,
    check_writable,
    json_bytes,
    read_json,
    workspaces_of,
)
from srlood.errors import InputError

FORMAT_VERSION = 2
CLASSIFIER, SCORING, SLOTS = "classifier", "scoring", "slots"
MANIFEST = "manifest.json"
CONFIG, TOKENIZER, WEIGHTS = "config.json", "tokenizer.json", "model.safetensors"
# The one file that changes in place. No manifest lists it, and it names its model instead.
CALIBRATION = "calibration.json"
READ_TRIES = 20


@dataclass(frozen=True, repr=False)
class Part:
    """A subfolder of a saved model: the fields of its manifest, and its other files."""

    fields: dict[str, Any]
    files: dict[str, bytes]
    calibration: dict[str, Any] = field(default_factory=dict)
    version: int = FORMAT_VERSION

    @cached_property
    def checksums(self) -> dict[str, str]:
        return {name: sha256(self.files[name]).hexdigest() for name in sorted(self.files)}

    @cached_property
    def checksum(self) -> str:
        return sha256(json_bytes([self.fields, self.checksums])).hexdigest()

    def following(self, classifier: "Part", **others: "Part") -> "Part":
        """Tied to the classifier whose features it was fitted on, and to any further parts."""
        links = {name: part.checksum for name, part in ({CLASSIFIER: classifier} | others).items()}
        return replace(self, fields=self.fields | links)


Parts = dict[str, Part]  # by the name of their subfolders


@dataclass(frozen=True)
class ModelKind:
    noun: str
    command: str  # that makes one
    parts: tuple[str, ...]

    def check_replaceable(self, folder: Path) -> None:
        """Only an earlier model of this kind, alone in its folder, may be overwritten."""
        check_writable(folder)
        if not folder.exists():
            return
        if not folder.is_dir():
            raise InputError(f"{folder} is a file: choose a folder to save the {self.noun} in")
        own: set[Path] = set()
        if all((folder / part / MANIFEST).is_file() for part in self.parts):
            parts = [*self.parts, *[SLOTS] * (SCORING in self.parts and _has_slots(folder))]
            own = {Path(part, name) for part in parts for name in _own_files(folder / part)}
        places = {Path(), *(file.parent for file in own)}
        found = (p / entry.name for p in sorted(places) for entry in (folder / p).glob("*"))
        others = [
            str(path)
            for path in found
            if path not in own | places
            and path.name != ".DS_Store"
            and not path.match(f"*/.*{PARTIAL}")
        ]
        if others and set(others) <= set(self.parts):
            raise InputError(f"{folder} may be a damaged {self.noun}: delete it, or choose another")
        if others:
            raise InputError(
                f"{folder} holds files that aren't part of a {self.noun} "
                f"({', '.join(others[:3])}): choose a new or empty folder"
            )

    def save(self, parts: Parts, folder: str | PathLike[str]) -> None:
        folder = Path(folder).expanduser()
        self.check_replaceable(folder)
        with _write_failure_named(folder), atomic_folder(folder) as draft:
            for name, part in parts.items():
                _write_part(part, draft / name)

    @contextmanager
    def opened(self, folder: str | PathLike[str]) -> Iterator["StoredModel"]:
        """The folder's parts. What fails on their contents in the block is reported as damage."""
        folder = Path(folder).expanduser()
        with damage_named(folder):
            yield StoredModel(folder, self._read_at_rest(folder))

    def _read_at_rest(self, folder: Path) -> Parts:
        """Read again if a save replaced the folder meanwhile."""
        for _ in range(READ_TRIES):
            before = _identity(folder)
            try:
                parts = self._read(folder)
                if _identity(folder) == before:
                    return parts
            except (InputError, FileNotFoundError):
                is_between = not before and any(
                    (workspace / "old").exists() for workspace in workspaces_of(folder.resolve())
                )
                if not is_between and _identity(folder) == before:
                    raise
            time.sleep(0.05)
        raise InputError(
            f"{folder} is being replaced: try again. If that save was killed, the earlier "
            f"{self.noun} is the folder `old` in a hidden {PARTIAL} folder beside it"
        )

    def _read(self, folder: Path) -> Parts:
        if not any((folder / name).is_dir() for name in self.parts):
            advice = f"make one with `{self.command}`"
            if any(folder.glob(f"*/{MANIFEST}")):
                advice = (
                    "slot taggers go with `srlood slots`, and detectors with the other commands"
                )
            raise InputError(f"{folder} isn't a saved {self.noun}: {advice}")
        parts = {name: read_part(folder / name) for name in self.parts}
        if SCORING in parts and SLOTS in parts[SCORING].fields:
            parts[SLOTS] = read_part(folder / SLOTS)
        if SCORING in parts and not _belong_together(parts):
            raise InputError(f"{folder} mixes the files of two models, or a manifest was edited")
        return parts


DETECTOR = ModelKind("detector", "srlood fit", (CLASSIFIER, SCORING))
SLOT_TAGGER = ModelKind("slot tagger", "srlood slots fit", (SLOTS,))


@dataclass(frozen=True, repr=False)
class StoredModel:
    folder: Path
    as_stored: Parts

    @property
    def parts(self) -> Parts:
        """In today's format."""
        return {
            name: _from_format_1(name, part) if part.version == 1 else part
            for name, part in self.as_stored.items()
        }

    def replace_calibration(self, calibration: dict[str, Any]) -> None:
        """In place, and only if the folder still holds this model."""
        scoring, path = self.as_stored[SCORING], self.folder / SCORING
        replaced = InputError(
            f"{self.folder} was replaced meanwhile, so its threshold is unchanged"
        )
        try:
            # The draft lies inside the folder, so a later replacement takes it away too.
            with atomic_file(path / CALIBRATION) as draft:
                draft.write_bytes(_calibration_file(calibration, scoring))
                if read_part(path).checksum != scoring.checksum:
                    raise replaced
        except FileNotFoundError:
            raise replaced from None


def save_part(part: Part, folder: Path) -> None:
    """For pipelines, where each part is a stage's output."""
    with _write_failure_named(folder), atomic_folder(folder) as draft:
        _write_part(part, draft)


def read_part(folder: Path) -> Part:
    """As it is stored, and checked against its manifest."""
    fields = _read_json(folder / MANIFEST)
    if (version := fields.pop("srlood_format")) > FORMAT_VERSION:
        raise InputError(f"{folder} was saved by a newer srlood: upgrade to open it")
    listed = fields.pop("checksums") if version > 1 else {}
    names = listed or [name for name in _FORMAT_1_FILES[folder.name] if (folder / name).exists()]
    calibration = _read_json(folder / CALIBRATION) if folder.name == SCORING else {}
    part = Part(fields, {n: (folder / n).read_bytes() for n in names}, calibration, version)
    for name, checksum in listed.items():
        if part.checksums[name] != checksum:
            raise InputError(f"{folder / name} is damaged: it has changed since it was saved")
    return part


@contextmanager
def damage_named(folder: object) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(f"{folder} is incomplete: {error.filename} is missing") from error
    except PermissionError as error:
        raise InputError(f"this user has no permission to read {error.filename}") from error
    except (InputError, ImportError, MemoryError):
        raise
    except Exception as error:  # tokenizers and safetensors raise nothing narrower
        cause = f"{type(error).__name__}: {error}".strip().partition("\n")[0]
        raise InputError(f"can't open {folder}, which may be damaged ({cause})") from error


def _read_json(path: Path) -> Any:
    try:
        return read_json(path)
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None


def _write_part(part: Part, folder: Path) -> None:
    manifest = {"srlood_format": FORMAT_VERSION, **part.fields, "checksums": part.checksums}
    files = part.files | {MANIFEST: json_bytes(manifest)}
    if part.calibration:
        files[CALIBRATION] = _calibration_file(part.calibration, part)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def _calibration_file(calibration: dict[str, Any], scoring: Part) -> bytes:
    return json_bytes(calibration | {SCORING: scoring.checksum})


def _belong_together(parts: Parts) -> bool:
    classifier, scoring = parts[CLASSIFIER], parts[SCORING]
    if classifier.version == scoring.version == 1:  # which has no checksums
        return scoring.calibration.get(SCORING, scoring.checksum) == scoring.checksum
    links = scoring.fields | {SCORING: scoring.calibration.get(SCORING)}
    return all(links.get(name) == part.checksum for name, part in parts.items())


def _has_slots(detector: Path) -> bool:
    try:
        return SLOTS in read_json(detector / SCORING / MANIFEST)
    except (ValueError, TypeError):
        return False


@contextmanager
def _write_failure_named(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise InputError(f"can't save in {folder}, which is unchanged: {cause}") from error


def _identity(folder: Path) -> tuple[int, int] | None:
    try:
        status = folder.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_ctime_ns


def _own_files(folder: Path) -> list[str]:
    try:
        listed = list(read_json(folder / MANIFEST)["checksums"])
    except (ValueError, KeyError, TypeError):
        listed = _FORMAT_1_FILES[folder.name]
    return [MANIFEST, CALIBRATION, *listed]


# Format 1. What follows describes folders that exist, so it never changes with the code.

_FORMAT_1_FILES = {
    CLASSIFIER: [CONFIG, TOKENIZER, "tuned.safetensors", "untuned.safetensors", "model.onnx"],
    SCORING: [
        "reference.safetensors",
        "texts.parquet",
        *(f"tagger/{name}" for name in (CONFIG, TOKENIZER, WEIGHTS, "NOTICE.md")),
    ],
    SLOTS: [CONFIG, TOKENIZER, WEIGHTS, "words.json", "vectors.safetensors"],
}
_FORMAT_1_FUSED = {
    "neighbours": 3,
    "weights": {
        "tuned neighbours": 1.0,
        "untuned neighbours": 1.0,
        "untuned residual": 0.5,
        "middle residual": 0.5,
        "doubt": 0.1,
        "style": 15.0,
    },
}


def _from_format_1(name: str, part: Part) -> Part:
    if name == SCORING:
        return _scoring_from_format_1(part)
    settings = {key: value for key, value in part.fields["settings"].items() if key != "compile"}
    fields = part.fields | {"settings": settings}
    if name == CLASSIFIER:
        settings["missing_role"] = "zeros"
        fields |= {"pooling": "mean", "tidier": None}
    return Part(fields, part.files)


def _scoring_from_format_1(part: Part) -> Part:
    """It kept all scorers' arrays in one file, and the training texts in any order of classes."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq
    from safetensors.numpy import load, save

    files, scorer = dict(part.files), part.fields["scorer"]
    arrays = load(files.pop("reference.safetensors"))
    order = arrays["labels"].argsort(stable=True)
    arrays |= {name: arrays[name][order] for name in ("labels", "tuned", "untuned")}
    texts, sink = pq.read_table(pa.BufferReader(files["texts.parquet"])), pa.BufferOutputStream()
    pq.write_table(texts.take(np.r_[order, len(order) : len(texts)]), sink)
    kept = {
        "maha": ["whitening", "whitened_means"],
        "cosine": ["validation"],
        "knn": ["untuned"],
        "fused": sorted(set(arrays) - {"whitening", "whitened_means", "validation"}),
    }
    files |= {
        "texts.parquet": sink.getvalue().to_pybytes(),
        "embeddings.safetensors": save({"embeddings": arrays["tuned"]}),
        "scorer.safetensors": save({name: arrays[name] for name in kept.get(scorer, [])}),
    }
    constants = _FORMAT_1_FUSED if scorer == "fused" else {}
    fields = {"scorer": scorer, "constants": constants, "catch_all": []}
    return Part(fields, files, {"texts": []} | part.calibration)

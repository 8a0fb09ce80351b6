"""A saved detector's folder. A pipeline run has the same one, each part from its own stage."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from srlood.errors import InputError
from srlood.storage import MANIFEST, check_writable

CLASSIFIER = Path("classifier")
SCORING = Path("scoring")
CALIBRATION = SCORING / "calibration.json"
TAGGER = SCORING / "tagger"

_CONTENTS = {
    Path(): "classifier scoring",
    CLASSIFIER: "manifest.json config.json tokenizer.json tuned.safetensors untuned.safetensors",
    SCORING: "manifest.json calibration.json reference.safetensors texts.parquet tagger",
    TAGGER: "config.json tokenizer.json model.safetensors NOTICE.md",
}


def is_detector(folder: Path) -> bool:
    return all((folder / part / MANIFEST).is_file() for part in (CLASSIFIER, SCORING))


def check_replaceable(folder: Path) -> None:
    """Only an earlier detector, with nothing else in its folder, may be overwritten."""
    check_writable(folder)
    if not folder.exists():
        return
    if not folder.is_dir():
        raise InputError(f"{folder} is a file: choose a folder to save the detector in")
    own = _CONTENTS if is_detector(folder) else {Path(): ""}
    others = [
        str(part / entry.name)
        for part, names in own.items()
        for entry in sorted((folder / part).glob("*"))
        if entry.name not in (*names.split(), ".DS_Store")
    ]
    if others:
        raise InputError(
            f"{folder} holds files that aren't part of a detector ({', '.join(others[:3])}): "
            "choose a new or empty folder"
        )


@contextmanager
def opened(folder: Path) -> Iterator[None]:
    """Read from a detector's folder, with one message for any kind of damage."""
    if not folder.is_dir() or not any((folder / part).is_dir() for part in (CLASSIFIER, SCORING)):
        raise InputError(f"{folder} isn't a saved detector: make one with `srlood fit`")
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # tokenizers and safetensors raise nothing narrower
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{folder} is damaged or incomplete: {cause}") from error

"""A saved detector's folder. A pipeline run has the same one, each part from its own stage."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from srlood.errors import InputError
from srlood.storage import MANIFEST

CLASSIFIER = Path("classifier")
SCORING = Path("scoring")
CALIBRATION = SCORING / "calibration.json"
TAGGER = SCORING / "tagger"


def is_detector(folder: Path) -> bool:
    return all((folder / part / MANIFEST).is_file() for part in (CLASSIFIER, SCORING))


def check_replaceable(folder: Path) -> None:
    """Only an earlier detector, with nothing else in its folder, may be overwritten."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise InputError(f"{folder} is a file: choose a folder to save the detector in")
    own = {CLASSIFIER.name, SCORING.name, ".DS_Store"} if is_detector(folder) else set()
    if others := sorted({entry.name for entry in folder.iterdir()} - own):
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

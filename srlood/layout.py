"""What a saved model's folder holds, so that saving never overwrites anything else."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from srlood.errors import InputError
from srlood.storage import MANIFEST, check_writable


@dataclass(frozen=True)
class Layout:
    noun: str
    command: str  # that makes one
    markers: tuple[Path, ...]  # the subfolders that have a manifest
    contents: tuple[Path, ...]  # its other files

    def check_replaceable(self, folder: Path) -> None:
        """Only an earlier model of this kind, alone in its folder, may be overwritten."""
        check_writable(folder)
        if not folder.exists():
            return
        if not folder.is_dir():
            raise InputError(f"{folder} is a file: choose a folder to save the {self.noun} in")
        is_one = all((folder / part / MANIFEST).is_file() for part in self.markers)
        files = [*self.contents, *(part / MANIFEST for part in self.markers)] if is_one else []
        parts = {Path(), *(file.parent for file in files)}
        found = (part / entry.name for part in sorted(parts) for entry in (folder / part).glob("*"))
        others = [str(p) for p in found if p not in (*files, *parts) and p.name != ".DS_Store"]
        if others:
            raise InputError(
                f"{folder} holds files that aren't part of a {self.noun} "
                f"({', '.join(others[:3])}): choose a new or empty folder"
            )

    @contextmanager
    def opened(self, folder: Path) -> Iterator[None]:
        """Read from a model's folder, with one message for any kind of damage."""
        if not any((folder / part).is_dir() for part in self.markers):
            advice = f"make one with `{self.command}`"
            if any(folder.glob(f"*/{MANIFEST}")):
                advice = (
                    "slot taggers go with `srlood slots`, and detectors with the other commands"
                )
            raise InputError(f"{folder} isn't a saved {self.noun}: {advice}")
        with damage_named(folder):
            yield


@contextmanager
def damage_named(folder: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # tokenizers and safetensors raise nothing narrower
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{folder} is damaged or incomplete: {cause}") from error

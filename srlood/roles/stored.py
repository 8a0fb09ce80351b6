"""A detector's role tagger, built on first use: most predictions need neither it nor torch."""

from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from srlood.layout import damage_named
from srlood.roles.frames import Frame

if TYPE_CHECKING:
    from srlood.roles.tagger import RoleTagger


class StoredTagger:
    """The copy in `folder` if there is one, and else the built-in tagger."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        # Read now, since the folder may be replaced or gone by the time of use.
        self._files = {file.name: file.read_bytes() for file in folder.glob("*")} if folder else {}

    @cached_property
    def _tagger(self) -> "RoleTagger":
        from srlood.roles.tagger import RoleTagger

        if not (self._folder and self._files):
            return RoleTagger.pretrained()
        with TemporaryDirectory() as scratch, damage_named(self._folder):
            self.save(copy := Path(scratch, "tagger"))
            return RoleTagger.load(copy)

    def parse(self, sentences: list[list[str]]) -> list[list[Frame]]:
        return self._tagger.parse(sentences)

    def save(self, folder: Path) -> None:
        if not self._files:
            self._tagger.save(folder)
            return
        folder.mkdir()
        for name, content in self._files.items():
            (folder / name).write_bytes(content)

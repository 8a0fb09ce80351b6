"""A detector's role tagger, opened on first use: most predictions need neither it nor torch."""

import shutil
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from srlood.layout import damage_named
from srlood.roles.frames import Frame

if TYPE_CHECKING:
    from srlood.roles.tagger import RoleTagger


class StoredTagger:
    """The copy in `folder` if there is one, and else the built-in tagger."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder.resolve() if folder else None

    def _copy(self) -> Path | None:
        return self._folder if self._folder and self._folder.exists() else None

    @cached_property
    def _tagger(self) -> "RoleTagger":
        from srlood.roles.tagger import RoleTagger

        if not (folder := self._copy()):
            return RoleTagger.pretrained()
        with damage_named(folder):
            return RoleTagger.load(folder)

    def parse(self, sentences: list[list[str]]) -> list[list[Frame]]:
        return self._tagger.parse(sentences)

    def save(self, folder: Path) -> None:
        if source := self._copy():
            shutil.copytree(source, folder, copy_function=shutil.copyfile)
        else:
            self._tagger.save(folder)

"""A detector's role tagger, built on first use: most predictions need neither it nor torch."""

import logging
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

from srlood.errors import InputError, extra_needed
from srlood.persistence import Part, damage_named
from srlood.roles.annotate import Frame

if TYPE_CHECKING:
    from srlood.roles.tagger import RoleTagger

log = logging.getLogger(__name__)

FOLDER = "tagger/"


@dataclass(frozen=True, repr=False)
class StoredTagger:
    """The copy in `files` if there is one, and else the built-in tagger."""

    files: dict[str, bytes] = field(default_factory=dict)
    device: str = "auto"

    @classmethod
    def from_part(cls, part: Part, device: str) -> Self:
        files = {n.removeprefix(FOLDER): c for n, c in part.files.items() if n.startswith(FOLDER)}
        return cls(files, device)

    def added_to(self, part: Part) -> Part:
        files = self.files or self._tagger.to_files()
        return replace(part, files=part.files | {FOLDER + n: c for n, c in files.items()})

    @cached_property
    def _tagger(self) -> "RoleTagger":
        with extra_needed("train"):
            from srlood.roles.tagger import RoleTagger

        if not self.files:
            return RoleTagger.pretrained(device=self.device)
        with damage_named("the saved role tagger"):
            return RoleTagger.from_files(self.files, self.device)

    @cached_property
    def is_available(self) -> bool:
        try:
            return self._tagger is not None
        except InputError as error:
            log.warning("phrases are left out, since they come from the role tagger: %s", error)
            return False

    def parse(self, sentences: list[list[str]]) -> list[list[Frame]]:
        return self._tagger.parse(sentences)

"""Reading downloaded files, and noticing when they are damaged."""

import io
import re
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from zipfile import BadZipFile

from srlood.errors import InputError


def tar_members(archive: bytes, pattern: str) -> list[tuple[re.Match[str], bytes]]:
    """The files whose whole name matches, in order of name. Nothing is unpacked to disk."""
    found = []
    with tarfile.open(fileobj=io.BytesIO(archive), mode="r:gz") as tar:
        for member in tar:
            match = re.fullmatch(pattern, member.name)
            if match and (file := tar.extractfile(member)):
                found.append((match, file.read()))
    return sorted(found, key=lambda pair: pair[0].string)


@contextmanager
def damage_reported(name: str) -> Iterator[None]:
    """Some files have no checksum, so damage shows only when they are parsed."""
    try:
        yield
    except InputError:
        raise
    except (
        tarfile.TarError, BadZipFile, zlib.error, EOFError, OSError, LookupError, ValueError
    ) as error:  # fmt: skip
        raise InputError(f"the download of {name} is corrupt or incomplete: {error}") from error


def check_counts(found: dict[str, int], published: dict[str, int]) -> None:
    if found != published:
        raise ValueError(f"it has {found} rows instead of {published}")

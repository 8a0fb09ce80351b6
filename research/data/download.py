"""Public files, from their addresses or from the folder that SRLOOD_MIRROR names."""

import csv
import hashlib
import io
import os
import re
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from urllib.request import Request, urlopen
from zipfile import BadZipFile

from srlood.errors import InputError


@dataclass(frozen=True)
class Source:
    file: str  # its path in a mirror
    url: str
    sha256: str  # empty where mirrors hold a repacked copy: readers check row counts instead


with Path(__file__).with_name("sources.csv").open(encoding="utf-8") as _table:
    SOURCES = {row["file"]: Source(**row) for row in csv.DictReader(_table)}


def fetch(file: str) -> bytes:
    """The verified bytes of a public file. They stay in memory, so a failure leaves nothing."""
    source, mirror = SOURCES[file], os.environ.get("SRLOOD_MIRROR")
    url = (Path(mirror).resolve() / file).as_uri() if mirror else source.url
    try:
        with urlopen(Request(url, headers={"User-Agent": "srlood"}), timeout=60) as response:
            content: bytes = response.read()
    except (OSError, HTTPException) as error:
        raise InputError(
            f"can't get {url} ({error}). Without a network, set SRLOOD_MIRROR to the absolute "
            f"path of a folder that holds {file}"
        ) from error
    if source.sha256 and hashlib.sha256(content).hexdigest() != source.sha256:
        raise InputError(f"{url} is corrupt or has changed: its SHA-256 isn't {source.sha256}")
    return content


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

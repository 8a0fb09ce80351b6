"""Public files, from their addresses or from the folder that SRLOOD_MIRROR names."""

import csv
import hashlib
import os
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from urllib.request import Request, urlopen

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

"""The detector that a folder holds at one moment, named by a checksum, and what replaces it."""

import asyncio
import ctypes
import gc
import logging
import platform
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from srlood.atomic import PARTIAL, json_bytes
from srlood.ood.detector import Detector
from srlood.persistence import DETECTOR, Parts

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5
RETRY_SECONDS = 30  # a load can fail for a passing reason, such as a lack of memory


class Snapshot(NamedTuple):
    detector: Detector
    checksum: str


def checksum_of(parts: Parts) -> str:
    """Of all that decides a verdict, the threshold included."""
    contents = [[parts[name].checksum, parts[name].calibration] for name in sorted(parts)]
    return sha256(json_bytes(contents)).hexdigest()


def load_snapshot(folder: Path, device: str) -> Snapshot:
    """It has predicted once, so it works and is warm."""
    with DETECTOR.opened(folder) as stored:
        detector = Detector.from_parts(stored.parts, device)
        detector.predict_records(["warm up"])
        return Snapshot(detector, checksum_of(stored.as_stored))


def _return_free_memory() -> None:
    """glibc keeps what old models leave behind: ten swaps would double the process's size."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


class ModelWatcher:
    """`current` is the last detector in the folder that loaded."""

    def __init__(self, folder: Path, device: str) -> None:
        self._folder, self._device = folder.expanduser(), device
        self._seen = self._stamps()  # before the load, so that a save during it is seen
        self.current = load_snapshot(self._folder, device)
        self.error: str | None = None  # why the folder's detector isn't the current one
        self._tried = time.monotonic()

    async def watch(self) -> None:
        """Polls, since file events don't cross network mounts or follow a re-pointed link."""
        while True:
            await asyncio.sleep(POLL_SECONDS)
            if await asyncio.to_thread(self.refresh):
                await asyncio.sleep(POLL_SECONDS)  # for the old model's last requests
                await asyncio.to_thread(_return_free_memory)

    def refresh(self) -> bool:
        """True if the folder called for a load."""
        stamps = self._stamps()
        is_due = self.error and time.monotonic() > self._tried + RETRY_SECONDS
        if stamps == self._seen and not is_due:
            return False
        self._seen, self._tried = stamps, time.monotonic()
        try:
            self.current, self.error = load_snapshot(self._folder, self._device), None
            log.info("loaded the model %s", self.current.checksum)
        except Exception as error:  # whatever it is, the old model must go on serving
            if (message := str(error) or repr(error)) != self.error:
                log.warning("keeping the model %s: %s", self.current.checksum, message)
            self.error = message
        return True

    def _stamps(self) -> dict[Path, tuple[int, ...]]:
        stamps: dict[Path, tuple[int, ...]] = {}
        with suppress(OSError):  # it is being replaced
            for path in self._folder.glob("*/**/*"):
                if not any(part.endswith(PARTIAL) for part in path.parts):
                    file = path.stat()
                    stamps[path] = file.st_ino, file.st_size, file.st_mtime_ns, file.st_ctime_ns
        return stamps

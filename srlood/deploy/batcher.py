"""Many callers, one model: the requests that wait while it works make up its next batch."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from srlood.ood.detector import Detector

Rows = list[dict[str, Any]]

# A text's cost is about its length. A batch holds some 90 short texts: more would gain little
# speed, and make small requests wait longer.
BATCH_COST = 6000
BASE_COST = 12  # of an empty text
STUCK_SECONDS = 10


@dataclass(eq=False)
class _Slice:
    detector: Detector
    texts: list[str]
    top_k: int | None
    cost: int
    is_whole: bool  # it is all of its request
    answer: asyncio.Future[Rows]


def _sliced(texts: list[str]) -> Iterator[tuple[list[str], int]]:
    start = total = 0
    for end, text in enumerate(texts):
        cost = min(BASE_COST + len(text), BATCH_COST)
        if total + cost > BATCH_COST:
            yield texts[start:end], total
            start, total = end, 0
        total += cost
    if texts:
        yield texts[start:], total


class MicroBatcher:
    def __init__(self) -> None:
        self._waiting: list[_Slice] = []  # oldest first
        self._arrival = asyncio.Event()
        self._oldest_was_passed = False
        self._busy_since: float | None = None

    @property
    def is_stuck(self) -> bool:
        return self._busy_since is not None and time.monotonic() > self._busy_since + STUCK_SECONDS

    async def predict(
        self, detector: Detector, texts: list[str], top_k: int | None = None
    ) -> AsyncIterator[Rows]:
        """The verdicts, a slice at a time. Only one is ever queued, so cancelling ends the work."""
        for part, cost in _sliced(texts):
            answer = asyncio.get_running_loop().create_future()
            self._waiting.append(_Slice(detector, part, top_k, cost, part == texts, answer))
            self._arrival.set()
            yield await answer

    async def work(self) -> None:
        """Runs until cancelled."""
        with ThreadPoolExecutor(1) as thread:
            while True:
                await self._arrival.wait()
                self._waiting = [part for part in self._waiting if not part.answer.cancelled()]
                if self._waiting:
                    self._busy_since = time.monotonic()
                    await self._judge(self._next_batch(), thread)
                    self._busy_since = None
                else:
                    self._arrival.clear()

    def _next_batch(self) -> list[_Slice]:
        """The smallest requests go first, but the oldest is never passed over twice in a row."""
        queue = self._waiting
        if not self._oldest_was_passed:
            queue = sorted(queue, key=lambda part: part.cost if part.is_whole else BATCH_COST)
        batch, room = [], BATCH_COST
        for part in queue:
            if part.cost > room or part.detector is not queue[0].detector:
                break
            batch.append(part)
            room -= part.cost
        taken = set(batch)
        self._oldest_was_passed = self._waiting[0] not in taken
        self._waiting = [part for part in self._waiting if part not in taken]
        return batch

    async def _judge(self, batch: list[_Slice], thread: Executor) -> None:
        texts = [text for part in batch for text in part.texts]
        top_k = max(part.top_k or 0 for part in batch) or None
        try:
            job = thread.submit(batch[0].detector.predict_records, texts, top_k)
            rows = iter(await asyncio.wrap_future(job))
        except Exception as error:
            for part in batch:
                if len(batch) > 1:  # so that only the request that caused it fails
                    await self._judge([part], thread)
                elif not part.answer.cancelled():
                    part.answer.set_exception(error)
            return
        for part in batch:
            own = [_with_top_k(next(rows), part.top_k) for _ in part.texts]
            if not part.answer.cancelled():
                part.answer.set_result(own)


def _with_top_k(row: dict[str, Any], top_k: int | None) -> dict[str, Any]:
    """A batch is ranked as far as any of its requests asks."""
    if top_k:
        del row["ranking"][top_k:]
    else:
        row.pop("ranking", None)
    return row

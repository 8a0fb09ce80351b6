"""Many callers, one model: the requests that wait while it works make up its next batch."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

Rows = list[dict[str, Any]]

TEXTS_AT_ONCE = 256  # more gains no speed, and makes small requests wait for large ones


class MicroBatcher:
    def __init__(self, predict: Callable[[list[str]], Rows]) -> None:
        self._predict = predict
        self._waiting: asyncio.Queue[tuple[list[str], asyncio.Future[Rows]]] = asyncio.Queue()

    async def predict(self, texts: list[str]) -> Rows:
        """A large request goes in parts, each at the back of the queue."""
        rows: Rows = []
        for start in range(0, len(texts), TEXTS_AT_ONCE):
            answer = asyncio.get_running_loop().create_future()
            self._waiting.put_nowait((texts[start : start + TEXTS_AT_ONCE], answer))
            rows += await answer
        return rows

    async def work(self) -> None:
        """Runs until cancelled. A failure reaches the callers of its batch, and no others."""
        with ThreadPoolExecutor(1) as thread:
            while True:
                batch = [await self._waiting.get()]
                texts = list(batch[0][0])
                while len(texts) < TEXTS_AT_ONCE and not self._waiting.empty():
                    batch.append(self._waiting.get_nowait())
                    texts += batch[-1][0]
                job = asyncio.wrap_future(thread.submit(self._predict, texts))
                await asyncio.wait([job])
                start = 0
                for asked, answer in batch:
                    if answer.cancelled():
                        pass
                    elif error := job.exception():
                        answer.set_exception(error)
                    else:
                        answer.set_result(job.result()[start : start + len(asked)])
                    start += len(asked)

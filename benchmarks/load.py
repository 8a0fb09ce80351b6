"""A server under load, from callers on the same machine.

python -m benchmarks.load EXPORT texts.csv
    The bulk rate, then single texts from 1 and from 64 callers, then 64 callers while the model is
    replaced ten times, then 200 requests of 4 MB at once beside requests of one text.
"""

import argparse
import asyncio
import json
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import cycle
from pathlib import Path
from threading import Thread

import numpy as np
import pandas as pd
import psutil
import uvloop

from srlood import Detector
from srlood.deploy.admission import MAX_BYTES, MAX_TEXTS
from srlood.persistence import DETECTOR, SCORING

HEAD = "POST /predict HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"


class Caller:
    """Bare HTTP, since a client library would take much of the CPU that is being measured."""

    @classmethod
    async def connect(cls, port):
        self = cls()
        self.reader, self.writer = await asyncio.open_connection("127.0.0.1", port)
        return self

    async def post(self, body, headers=""):
        self.writer.writelines(
            [f"{HEAD}{headers}content-length: {len(body)}\r\n\r\n".encode(), body]
        )
        await self.writer.drain()
        head = await self.reader.readuntil(b"\r\n\r\n")
        answer = await self.reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        return int(head[9:12]), head, answer


async def ask_singly(port, texts, going_on, models, pause=0):
    """The seconds that each answer took. A wrong answer's are NaN."""
    caller, seconds = await Caller.connect(port), []
    while going_on():
        start, text = time.perf_counter(), next(texts)
        status, head, answer = await caller.post(json.dumps({"text": text}).encode())
        is_right = status == 200 and json.loads(answer)["text"] == text
        seconds.append(time.perf_counter() - start if is_right else np.nan)
        models.update(re.findall(rb"srlood-model: (\w+)", head))
        if b"connection: close" in head:
            caller.writer.close()
            caller = await Caller.connect(port)
        if pause:
            await asyncio.sleep(pause)
    caller.writer.close()
    return seconds


def bulk_rate(model, texts):
    detector = Detector.load(model)
    detector.predict(texts[:100])
    start = time.perf_counter()
    for _ in range(3):
        detector.predict(texts)
    return 3 * len(texts) / (time.perf_counter() - start)


async def swap(parts, folder, count, seconds, models):
    """Save the whole model again and again with another reject rate, until each has answered."""
    start, scoring = time.perf_counter(), parts[SCORING]
    for number in range(count):
        rate = {"reject_rate": scoring.calibration["reject_rate"] + (number + 1) / 1000}
        changed = replace(scoring, calibration=scoring.calibration | rate)
        await asyncio.to_thread(DETECTOR.save, parts | {SCORING: changed}, folder)
        async with asyncio.timeout(60):
            while len(models) < number + 2 or time.perf_counter() < start + seconds * (number + 1):
                await asyncio.sleep(0.1)


async def single_texts(port, texts, callers, meanwhile, bulk):
    start, models, endless = time.perf_counter(), set(), cycle(texts)
    task = asyncio.create_task(meanwhile(models))
    asking = (ask_singly(port, endless, lambda: not task.done(), models) for _ in range(callers))
    seconds = np.concatenate(await asyncio.gather(*asking))
    await task
    rate = len(seconds) / (time.perf_counter() - start)
    median, p99 = 1000 * np.nanpercentile(seconds, [50, 99])
    print(
        f"{callers} callers, {len(models) - 1} swaps: {rate:.0f} requests a second "
        f"({rate / bulk:.0%} of bulk), median {median:.1f} ms, p99 {p99:.1f} ms, "
        f"{np.isnan(seconds).sum()} of {len(seconds)} failed"
    )


def large_body(texts, count):
    """Just under the limit, in `count` texts."""
    words = re.sub(r"[^A-Za-z ]", "", " ".join(texts))
    words *= MAX_BYTES // len(words) + 1
    length = (MAX_BYTES - 20) // count - 4
    return json.dumps({"texts": [words[n * length :][:length] for n in range(count)]}).encode()


async def flood(port, server, texts, count, texts_in_each):
    body = large_body(texts, texts_in_each)

    async def send():
        try:
            caller = await Caller.connect(port)
            status, head, _ = await caller.post(body, "connection: close\r\n")
        except (OSError, asyncio.IncompleteReadError) as error:
            return type(error).__name__
        return status if status != 503 or b"retry-after" in head else "503 without Retry-After"

    start, peak = time.perf_counter(), 0
    family = [server, *server.children(recursive=True)]
    large = asyncio.gather(*(send() for _ in range(count)))
    # In a thread, or it would time the uploads' turns on this event loop.
    asking = ask_singly(port, cycle(texts), lambda: not large.done(), set(), 0.05)
    small = asyncio.create_task(asyncio.to_thread(uvloop.run, asking))
    while not large.done():
        peak = max(peak, sum(member.memory_info().rss for member in family))
        await asyncio.sleep(0.02)
    seconds = np.array(await small)
    print(
        f"{count} requests of 4 MB ({texts_in_each} texts each) in "
        f"{time.perf_counter() - start:.0f} s: {dict(Counter(large.result()))}, peak memory "
        f"{peak / 1e9:.2f} GB. One text meanwhile: median {1000 * np.nanmedian(seconds):.0f} ms, "
        f"worst {1000 * np.nanmax(seconds):.0f} ms, "
        f"{np.isnan(seconds).sum()} of {len(seconds)} failed"
    )


@contextmanager
def serving(folder, workers):
    options = ["--host", "127.0.0.1", "--port", "0", "--workers", str(workers)]
    command = [sys.executable, "-m", "srlood", "serve", folder, *options]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            lines = []
            while sum(line.startswith("serving") for line in lines) < workers:
                lines.append(server.stderr.readline())
                if not lines[-1]:
                    raise SystemExit("".join(lines))
            Thread(target=server.stderr.read, daemon=True).start()  # a full pipe would block it
            yield server, int(re.search(r":(\d+) ", lines[-1])[1])
        finally:
            server.terminate()


async def run(options, folder):
    texts = pd.read_csv(options.texts)["text"].tolist()
    with DETECTOR.opened(options.model) as stored:
        DETECTOR.save(parts := stored.parts, folder)
    if options.callers:
        print(f"bulk, in Python: {(bulk := bulk_rate(folder, texts[:2000])):.0f} texts a second")
    with serving(folder, options.workers) as (server, port):
        for callers in options.callers:
            await single_texts(port, texts, callers, lambda _: asyncio.sleep(options.seconds), bulk)
        if options.callers and options.swaps:
            swapping = partial(swap, parts, folder, options.swaps, options.seconds)
            await single_texts(port, texts, options.callers[-1], swapping, bulk)
        if options.flood:
            await flood(port, server, texts, options.flood, options.flood_texts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("texts")
    parser.add_argument("--callers", type=int, nargs="*", default=[1, 64])
    parser.add_argument("--seconds", type=float, default=5, help="of each run, and between swaps")
    parser.add_argument("--swaps", type=int, default=10)
    parser.add_argument("--flood", type=int, default=200, help="requests of 4 MB")
    parser.add_argument("--flood-texts", type=int, default=200, help=f"in each, up to {MAX_TEXTS}")
    parser.add_argument("--workers", type=int, default=1)
    with tempfile.TemporaryDirectory() as scratch:
        uvloop.run(run(parser.parse_args(), Path(scratch, "model")))


if __name__ == "__main__":
    main()

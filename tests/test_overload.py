"""What waits, what is refused and what is dropped, with a model that works only when let."""

import asyncio
import json
import socket
import threading
from contextlib import asynccontextmanager
from types import SimpleNamespace

import httpx
import pytest
import uvicorn
from starlette.responses import Response

from srlood.deploy import admission, batcher
from srlood.deploy.admission import CHUNK_BYTES, MAX_BYTES, MAX_TEXTS
from srlood.deploy.api import create_app
from srlood.deploy.batcher import MicroBatcher
from srlood.deploy.monitor import WINDOW, Monitor
from srlood.deploy.snapshot import Snapshot

LARGEST = json.dumps({"text": "a" * (MAX_BYTES - 12)}).encode()


class HeldModel:
    classes, calibration, tagger = ["a"], SimpleNamespace(reject_rate=0.05), None

    def __init__(self, name="a"):
        self.name, self.batches, self.may_work = name, [], threading.Event()

    def predict_records(self, texts, top_k):
        self.batches.append(texts)
        self.may_work.wait(60)
        if "poison" in texts:
            raise RuntimeError("poison")
        return [{"text": text, "label": self.name, "is_ood": False} for text in texts]


async def until(condition):
    async with asyncio.timeout(30):
        while not (await found if asyncio.iscoroutine(found := condition()) else found):
            await asyncio.sleep(0.01)


class Served:
    def __init__(self, port, client, models):
        self.port, self.client, self.models = port, client, models
        self.model, self.writers = models.current.detector, []

    def post(self, **body):
        return asyncio.create_task(self.client.post("/predict", json=body))

    async def upload(self, body, declared=None, header="connection: close"):
        """Like the simplest clients, it reads nothing until it has sent everything."""
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        self.writers.append(writer)
        head = f"POST /predict HTTP/1.1\r\nhost: localhost\r\n{header}\r\n"
        head += f"content-type: application/json\r\ncontent-length: {declared or len(body)}\r\n\r\n"
        writer.writelines([head.encode(), body])
        await writer.drain()
        return reader

    async def holds(self, count):
        async def is_so():
            return (await self.client.get("/health")).json()["waiting_texts"] == count

        await until(is_so)


@asynccontextmanager
async def serving():
    model = HeldModel()
    models = SimpleNamespace(current=Snapshot(model, "0"), error=None, watch=asyncio.Event().wait)
    config = uvicorn.Config(create_app(models, Monitor()), log_config=None, access_log=False)
    server, listener = uvicorn.Server(config), socket.create_server(("127.0.0.1", 0), backlog=999)
    port, running = listener.getsockname()[1], asyncio.create_task(server.serve([listener]))
    options = {"base_url": f"http://127.0.0.1:{port}", "trust_env": False, "timeout": 60}
    async with httpx.AsyncClient(**options) as client:
        served = Served(port, client, models)
        try:
            async with asyncio.timeout(60):
                yield served
        finally:
            model.may_work.set()
            for writer in served.writers:
                writer.transport.abort()
            server.should_exit = True
    await running


def scenario(test):
    async def run(monkeypatch):
        async with serving() as served:
            await test(served, monkeypatch)

    return lambda monkeypatch: asyncio.run(run(monkeypatch))


@scenario
async def test_a_flood_of_bytes_gets_answers_or_503_and_leaves_room_for_one_text(served, _):
    readers = await asyncio.gather(*(served.upload(LARGEST) for _ in range(20)))
    await served.holds(5)
    unsent = await served.upload(b"", MAX_BYTES, "expect: 100-continue")
    assert (await unsent.readline()).startswith(b"HTTP/1.1 503")
    small = served.post(text="small")
    await served.holds(6)
    assert (await served.client.get("/ready")).status_code == 200
    served.model.may_work.set()
    answers = await asyncio.gather(*(reader.read() for reader in readers))
    assert sorted(int(answer[9:12]) for answer in answers) == [200] * 5 + [503] * 15
    assert sum(b"retry-after: 1" in answer[:300] for answer in answers) == 15
    assert (await small).status_code == 200
    assert "srlood_refused_requests_total 16" in (await served.client.get("/metrics")).text
    assert (await (await served.upload(LARGEST)).read()).startswith(b"HTTP/1.1 200")


@scenario
async def test_texts_are_bounded_too_and_a_full_server_is_alive_but_not_ready(served, _):
    admitted, held = [], 0
    for count in [MAX_TEXTS] * 4 + [5000, 2500, 1250, 625, 312, 156]:
        admitted.append(served.post(texts=[""] * count))
        await served.holds(held := held + count)
    assert (await served.post(texts=[""] * 100)).status_code == 503
    assert (await served.client.get("/ready")).status_code == 503
    health = await served.client.get("/health")
    assert (health.status_code, health.json()["status"]) == (200, "full")
    served.model.may_work.set()
    assert sum(len(answer.json()) for answer in await asyncio.gather(*admitted)) == held
    assert (await served.client.get("/ready")).status_code == 200


@scenario
async def test_a_stuck_model_is_not_ready(served, monkeypatch):
    monkeypatch.setattr(batcher, "STUCK_SECONDS", 0)
    request = served.post(text="a")
    await until(lambda: served.model.batches)
    assert (await served.client.get("/ready")).json() == {"status": "stuck"}
    served.model.may_work.set()
    await request
    assert (await served.client.get("/ready")).status_code == 200


@scenario
async def test_work_stops_when_its_caller_leaves(served, _):
    for texts in (["begun"] * 5000, ["queued"]):
        await served.upload(json.dumps({"texts": texts}).encode())
        await until(lambda: served.model.batches)
    await served.holds(5001)
    for writer in served.writers:
        writer.close()
    await served.holds(0)
    served.model.may_work.set()
    await served.post(text="next")
    assert len(served.model.batches[0]) < 500 and served.model.batches[1:] == [["next"]]


@scenario
async def test_uploads_that_stall_early_hold_no_room(served, _):
    served.model.may_work.set()
    for _ in range(50):
        await served.upload(b'{"text": "', MAX_BYTES)
    assert (await (await served.upload(LARGEST)).read()).startswith(b"HTTP/1.1 200")


@scenario
async def test_uploads_that_stall_or_trickle_time_out_and_free_their_room(served, monkeypatch):
    served.model.may_work.set()
    monkeypatch.setattr(admission, "PATIENCE_SECONDS", 0.5)
    readers = [await served.upload(LARGEST[: 2 * CHUNK_BYTES], MAX_BYTES) for _ in range(5)]
    assert (await served.post(text="small")).status_code == 200
    answers = asyncio.gather(*(reader.readline() for reader in readers))
    while not answers.done():
        served.writers[0].write(b"a")
        await asyncio.wait([answers], timeout=0.2)
    assert {line[9:12] for line in answers.result()} == {b"408"}
    monkeypatch.undo()
    assert (await (await served.upload(LARGEST)).read()).startswith(b"HTTP/1.1 200")


def test_an_answer_that_nobody_reads_is_given_up(monkeypatch):
    monkeypatch.setattr(admission, "PATIENCE_SECONDS", 0.05)
    backlog, sent = admission.Backlog(), []

    async def answer(_):
        return Response(bytes(MAX_BYTES))

    (messages := asyncio.Queue()).put_nowait({"type": "http.request", "body": b"{}"})

    async def send(message):  # as uvicorn's, which waits while its buffer is full
        if any(sent):
            assert backlog.bytes.held
            await asyncio.Event().wait()
        sent.append(len(message.get("body", b"")))

    endpoints = {"/": admission.Endpoint(admission.RequestBody, answer)}
    scope = {"method": "POST", "path": "/", "headers": [(b"content-type", b"application/json")]}
    asyncio.run(admission.Admission(None, endpoints, backlog, None)(scope, messages.get, send))
    assert sum(sent) == CHUNK_BYTES and backlog.bytes.held == 0


@scenario
async def test_a_request_is_judged_by_one_model_through_a_swap(served, _):
    before = served.post(texts=["a"] * 2000)
    await until(lambda: served.model.batches)
    served.models.current = Snapshot(new := HeldModel("new"), "1")
    new.may_work = served.model.may_work
    after = served.post(texts=["b"])
    await served.holds(2001)
    new.may_work.set()
    for answer, label, checksum in [(await before, "a", "0"), (await after, "new", "1")]:
        assert {verdict["label"] for verdict in answer.json()} == {label}
        assert answer.headers["srlood-model"] == checksum


@scenario
async def test_with_slots_a_long_text_holds_up_no_short_one_and_has_a_limit(served, _):
    network = SimpleNamespace(device_type="cpu")
    served.model.tagger = SimpleNamespace(finder=SimpleNamespace(network=network))
    long = served.post(text="a" * 10_000)
    await until(lambda: served.model.batches)
    short = served.post(text="short")
    await until(lambda: ["short"] in served.model.batches)  # while the long one is held
    served.model.may_work.set()
    assert (await long).status_code == (await short).status_code == 200
    refused = await served.post(texts=["a", "a" * 10_001])
    assert refused.status_code == 413 and "10,000 characters" in refused.json()["detail"]


async def judged(requests):
    """The batches, and each request's result, when they all arrive in order during one batch."""
    model, queue = HeldModel(), MicroBatcher()
    worker = asyncio.create_task(queue.work())

    async def ask(texts):
        return [row["text"] async for rows in queue.predict(model, texts) for row in rows]

    first = asyncio.create_task(ask(["first"]))
    await until(lambda: model.batches)
    asking = asyncio.gather(first, *map(ask, requests), return_exceptions=True)
    await asyncio.sleep(0)
    model.may_work.set()
    results = await asking
    worker.cancel()
    return model.batches[1:], results[1:]


@pytest.mark.parametrize("large", [["short"] * 3000, ["long " * 4000] * 20, ["medium"] * 200])
def test_a_small_request_goes_before_large_ones(large):
    requests = [large] * 8 + [["small"]]
    batches, results = asyncio.run(judged(requests))
    assert "small" in batches[0] and results == requests
    assert all(len(batch) <= (1 if "long" in large[0] else 500) for batch in batches)


def test_small_requests_dont_starve_a_large_one():
    batches, _ = asyncio.run(judged([["large"] * 1000] + [["small " * 100]] * 100))
    assert "large" in batches[1]


def test_a_failure_reaches_only_the_request_that_caused_it():
    _, (before, failed, after) = asyncio.run(judged([["a"], ["poison"], ["b"]]))
    assert (before, type(failed), after) == (["a"], RuntimeError, ["b"])


def test_the_rejection_rate_is_that_of_the_last_texts():
    monitor = Monitor()
    for verdicts, seconds in [([True] * (WINDOW + 7), 0.005), ([False] * (WINDOW // 4), 99)]:
        monitor.record(verdicts, seconds)
    samples = [sample for metric in monitor.metrics("0", 0.05, False) for sample in metric.samples]
    figures = {sample.labels.get("le", sample.name): sample.value for sample in samples}
    assert figures["srlood_rejection_rate"] == 0.75
    assert [figures[bound] for bound in ("0.002", "0.005", "10.0", "+Inf")] == [0, 1, 1, 2]

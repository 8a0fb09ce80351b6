import asyncio
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families

from srlood.deploy.batcher import MicroBatcher
from srlood.deploy.server import MAX_BYTES, MAX_TEXTS


@pytest.fixture(scope="module")
def client(saved):
    command = [sys.executable, "-m", "srlood", "serve", saved, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            ready = next(line for line in server.stderr if line.startswith("serving"))
            address = re.search(r"http://127\.0\.0\.1:\d+", ready)[0]
            with httpx.Client(base_url=address, timeout=60, trust_env=False) as client:
                yield client
        finally:
            server.send_signal(signal.SIGTERM)
        assert "Traceback" not in server.stderr.read()


def metrics(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {sample.name: sample.value for family in families for sample in family.samples}


def test_concurrent_callers_get_their_own_answers_and_are_counted(client, detector, far):
    texts = [*far, *detector.fitted_texts["text"]]
    bodies = [{"text": text} for text in texts[:200]] + [{"texts": texts[200:]}, {"texts": []}]
    with ThreadPoolExecutor(32) as callers:
        *single, many, none = callers.map(lambda b: client.post("/predict", json=b).json(), bodies)
    expected = detector.predict(texts)
    pd.testing.assert_frame_equal(pd.DataFrame(single + many + none), expected, atol=1e-3)
    figures = metrics(client)
    assert figures["srlood_texts_total"] == len(texts)
    assert figures["srlood_rejection_rate"] == expected["is_ood"].mean() > 0
    assert figures["srlood_expected_rejection_rate"] == 0.05


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"\xff", b"[]", b"{}", b'{"text": 3}', b'{"text": NaN}', b'{"txt": "a"}',
     b'{"texts": "a"}', b'{"texts": [null]}', b'{"text": "a", "texts": []}', b'{"\\ud83d": 1}',
     b"[" * 5000, b'{"texts": [' + b'"",' * MAX_TEXTS + b'""]}'],
    ids=lambda body: repr(body[:20]),
)  # fmt: skip
def test_bad_requests_get_4xx(client, body):
    response = client.post("/predict", content=body, headers={"content-type": "application/json"})
    assert response.status_code in (400, 422) and "detail" in response.json()


def test_size_and_host_are_limited(client):
    pieces = [b'{"text": "', b"a" * MAX_BYTES, b'"}']
    for content in (b"".join(pieces), iter(pieces)):  # with and without a declared length
        assert client.post("/predict", content=content).status_code == 413
    assert client.get("/health", headers={"host": "other.example"}).status_code == 400


def test_health_and_docs(client):
    assert client.get("/health").json() == {"status": "ok", "classes": 10, "reject_rate": 0.05}
    assert client.get("/docs").status_code == 200
    assert (
        "is_ood"
        in client.get("/openapi.json").json()["components"]["schemas"]["Verdict"]["properties"]
    )


def test_a_taken_port_is_named(srlood, client, saved):
    assert "can't listen" in srlood("serve", saved, "--port", client.base_url.port, status=2)


def test_the_batcher_outlives_a_failure_and_a_caller_who_left():
    async def scenario():
        batcher = MicroBatcher(lambda texts: [{"n": 1 / len(text)} for text in texts])
        worker = asyncio.create_task(batcher.work())
        with pytest.raises(ZeroDivisionError):
            await batcher.predict([""])
        leaving, staying = (asyncio.create_task(batcher.predict([text])) for text in ("a", "bb"))
        await asyncio.sleep(0)
        leaving.cancel()
        assert await staying == [{"n": 0.5}]
        worker.cancel()

    asyncio.run(scenario())

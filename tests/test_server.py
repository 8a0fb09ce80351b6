"""The real command, on real models. test_overload.py holds the model still to test waiting."""

import json
import re
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from zipfile import ZipFile

import httpx
import pandas as pd
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from srlood import Detector
from srlood.deploy.admission import MAX_BYTES, MAX_TEXTS
from srlood.deploy.rasa import parse_payload, parse_verdict
from srlood.deploy.snapshot import ModelWatcher

SERVE = [sys.executable, "-m", "srlood", "serve"]


@contextmanager
def serving(folder, workers=1):
    command = [*SERVE, folder, "--port", "0", "--workers", str(workers)]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            lines = (line for line in server.stderr if line.startswith("serving"))
            ready = [next(lines) for _ in range(workers)]
            address = re.search(r"http://127\.0\.0\.1:\d+", ready[0])[0]
            with httpx.Client(base_url=address, timeout=60, trust_env=False) as client:
                yield server, client
        finally:
            if server.poll() is None:
                server.terminate()
        assert "Traceback" not in server.stderr.read()


@pytest.fixture(scope="module")
def client(saved):
    with serving(saved) as (_, client):
        yield client


@pytest.fixture
def export(tmp_path):
    """A tiny one, whose server starts without importing torch."""
    ZipFile(Path(__file__).parent / "saved/version1/others.zip").extractall(tmp_path / "zip")
    Detector.load(tmp_path / "zip/fp32").save(tmp_path / "export")
    return tmp_path / "export"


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
     b'{"text": "a", "top_k": 0}', b'{"text": "a", "top_k": true}', b'{"text": "a", "top_k": "2"}',
     b'{"top_k": 1000, "texts": [' + b'"",' * 100 + b'""]}',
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


def test_json_must_be_declared_and_half_an_emoji_is_answered(client):
    body = b'{"text": "cut \\ud83d"}'
    assert "content-type" in client.post("/predict", content=body).json()["detail"][0]["msg"]
    declared = {"content-type": "application/json; charset=utf-8"}
    assert client.post("/predict", content=body, headers=declared).json()["text"] == "cut ?"


def test_each_caller_gets_the_ranking_that_it_asked_for(client, detector, far):
    wanted = [None, 1, 3, 99] * 8

    def ask(text, top_k):
        return client.post("/predict", json={"text": text, "top_k": top_k}).json()

    with ThreadPoolExecutor(32) as callers:
        verdicts = list(callers.map(ask, far, wanted))
    for verdict, top_k, (_, row) in zip(
        verdicts, wanted, detector.predict_proba(far[:32]).iterrows(), strict=True
    ):
        assert ("ranking" in verdict) == bool(top_k)
        found = [rank["confidence"] for rank in verdict.get("ranking", [])]
        assert found == pytest.approx(row.nlargest(top_k or 0).tolist(), abs=1e-3)


def test_health_and_docs(client, saved):
    health = client.get("/health").json()
    assert health.items() >= {"status": "ok", "classes": 10, "reject_rate": 0.05}.items()
    assert health["model"] == ModelWatcher(saved, "cpu").current.checksum
    assert client.get("/ready").status_code == client.get("/docs").status_code == 200
    schemas = client.get("/openapi.json").json()["components"]["schemas"]
    assert {"is_ood", "slots"} <= set(schemas["Verdict"]["properties"])
    assert "top_k" in schemas["PredictRequest"]["properties"]


def test_a_taken_port_is_named(srlood, client, saved):
    assert "can't listen" in srlood("serve", saved, "--port", client.base_url.port, status=2)


@pytest.mark.parametrize("workers", ["1", "2"])
def test_a_folder_without_a_model_ends_the_server(tmp_path, workers):
    command = [*SERVE, tmp_path, "--port", "0", "--workers", workers]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 2 and "isn't a saved detector" in done.stderr
    assert "Traceback" not in done.stderr


def test_only_a_whole_new_model_replaces_the_old_one(srlood, export, support, tmp_path):
    link, copy = tmp_path / "current", shutil.copytree(export, tmp_path / "copy")
    link.symlink_to(export)
    models = ModelWatcher(link, "cpu")
    first = models.current
    models.refresh()
    assert models.current is first

    srlood("calibrate", export, "--reject-rate", 0.2)
    models.refresh()
    second = models.current
    assert second.checksum != first.checksum and second.detector.calibration.reject_rate == 0.2

    graph = export / "classifier/model.onnx"
    for damage, message in [
        (lambda: graph.write_bytes(bytes(graph.stat().st_size)), "damaged"),
        (lambda: shutil.rmtree(export), "isn't a saved detector"),
    ]:
        damage()
        models.refresh()
        assert models.current is second and message in models.error

    link.unlink()
    link.symlink_to(copy)
    models.refresh()
    assert (models.current.checksum, models.error) == (first.checksum, None)


def test_workers_swap_models_without_a_failure_count_together_and_stop(export, far):
    detector, answers = Detector.load(export), []

    with serving(export, workers=2) as (server, client):

        def ask(text):  # on a connection of its own, so that both workers get some
            return client.post("/predict", json={"text": text}, headers={"connection": "close"})

        with ThreadPoolExecutor(8) as callers:
            for rate in (0.3, 0.6):
                detector.calibrate(reject_rate=rate).save(export)
                wanted, deadline = ModelWatcher(export, "cpu").current.checksum, time.time() + 60
                while {answer.headers["srlood-model"] for answer in answers[-24:]} != {wanted}:
                    answers += callers.map(ask, far[:24])
                    assert time.time() < deadline
                    time.sleep(0.1)
        assert {answer.status_code for answer in answers} == {200}
        rejections = [answer.json()["is_ood"] for answer in answers]
        assert rejections[-24:] == detector.predict(far[:24])["is_ood"].tolist()
        figures = metrics(client)
        assert figures["srlood_texts_total"] == len(answers)
        assert figures["srlood_predict_seconds_count"] == len(answers)
        assert figures["srlood_rejected_texts_total"] == sum(rejections)

        workers = server.children()
        with socket.create_connection(("127.0.0.1", client.base_url.port)) as stalled:
            stalled.sendall(
                b"POST /predict HTTP/1.1\r\nhost: localhost\r\ncontent-length: 9\r\n"
                b"expect: 100-continue\r\n\r\n"
            )
            assert stalled.recv(99).startswith(b"HTTP/1.1 100")
            server.terminate()
            assert stalled.recv(99).startswith(b"HTTP/1.1 503")  # and not the 408 of a timeout
            server.wait(30)
        assert sum(worker.is_running() and worker.status() != "zombie" for worker in workers) <= 1


def test_rasas_request_gets_rasas_answer(client, detector, support):
    text = support["text"][0]
    verdict = detector.predict([text]).iloc[0]
    assert not verdict["is_ood"]
    for token in (None, "secret"):  # as RasaNLUHttpInterpreter sends it
        body = {"token": token, "text": text, "message_id": "sender"}
        parse = client.post("/model/parse", json=body).json()
        intent = {
            "name": verdict["label"],
            "confidence": pytest.approx(verdict["confidence"], 1e-3),
        }
        assert (parse["text"], parse["intent"], parse["entities"]) == (text, intent, [])
        assert parse["intent_ranking"][0] == intent and len(parse["intent_ranking"]) == 10

    def intent_of(text):  # with no content type, as in Rasa's docs
        return client.post("/model/parse", content=json.dumps({"text": text})).json()["intent"]

    assert intent_of("")["name"] == "nlu_fallback"
    assert intent_of("/restart") == {"name": "restart", "confidence": 1.0}
    assert client.post("/model/parse", json={"token": None}).status_code == 422


def verdict_of(*labels, is_ood=False, **columns):
    ranking = [{"label": label, "confidence": 0.5**n} for n, label in enumerate(labels, 1)]
    basic = {"text": "to nyc", "label": labels[0], "p_value": 0.25, "is_ood": is_ood}
    return basic | {"ranking": ranking} | columns


@pytest.mark.parametrize(
    ("verdict", "ranking"),
    [
        (verdict_of(7, 2.0), {"7": 0.5, "2": 0.25}),
        (verdict_of("a", "b", is_ood=True), {"nlu_fallback": 0.75, "a": 0.5, "b": 0.25}),
        (verdict_of("a", "nlu_fallback", is_ood=True), {"nlu_fallback": 0.75, "a": 0.5}),
        (verdict_of("out_of_scope", "a", is_ood=True), {"out_of_scope": 0.5, "a": 0.25}),
        (verdict_of("faq/a", "b", "faq/c"), {"faq": 0.625, "b": 0.25}),
    ],
)
def test_verdicts_become_intents(verdict, ranking):
    parse = parse_verdict(verdict, ["out_of_scope", "nlu_fallback"])
    expected = [{"name": name, "confidence": share} for name, share in ranking.items()]
    assert (parse["intent"], parse["intent_ranking"]) == (expected[0], expected)


def test_a_retrieval_intent_selects_its_response():
    selector = parse_verdict(verdict_of("faq/hours"), [])["response_selector"]
    assert selector["all_retrieval_intents"] == ["faq"]
    assert selector["faq"]["response"]["utter_action"] == "utter_faq/hours"
    assert selector["faq"]["response"]["intent_response_key"] == "faq/hours"


def test_slots_become_entities_with_their_synonyms_values():
    slot = {"type": "city", "text": "nyc", "start": 3, "end": 6, "confidence": 0.9}
    parse = parse_verdict(verdict_of("go", slots=[slot, slot | {"value": "New York"}]), [])
    entity = {"entity": "city", "start": 3, "end": 6, "confidence_entity": 0.9}
    assert parse["entities"] == [
        entity | {"value": value, "extractor": "srlood"} for value in ("nyc", "New York")
    ]


@pytest.mark.parametrize(
    ("text", "intent", "entities"),
    [
        (" /greet ", ("greet", 1), []),
        ("/greet@0.5", ("greet", 0.5), []),
        ('/go @.5 {"n": 2}', ("go", 0.5), [("n", 2)]),
        ("/greet@12", ("greet", 1), []),
        ("/track order", ("track order", 1), []),
        ('/go{"city": ["a", "b"], "n": 2}', ("go", 1), [("city", "a"), ("city", "b"), ("n", 2)]),
        ("/go{city: a}", ("go", 1), []),
        ('/go{"n": NaN}', ("go", 1), []),
    ],
)
def test_a_buttons_payload_is_unpacked(text, intent, entities):
    parse = parse_payload(text, ["track order"])
    assert tuple(parse["intent"].values()) == intent
    assert [(entity["entity"], entity["value"]) for entity in parse["entities"]] == entities


@pytest.mark.parametrize(
    "text", ["greet", "/", "/usr is full", "a /greet", "/greet @", "/greet@1x"]
)
def test_other_texts_are_no_payloads(text):
    assert parse_payload(text, ["greet"]) is None

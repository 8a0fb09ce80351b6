"""The server's requests and answers."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from types import SimpleNamespace
from typing import Any, ClassVar, Self

from fastapi import FastAPI, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, ConfigDict, Field, model_validator
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.types import ASGIApp

from srlood.deploy import rasa
from srlood.deploy.admission import (
    JSON,
    MAX_TEXTS,
    RETRY_AFTER,
    Admission,
    Backlog,
    Endpoint,
    Refusal,
    RequestBody,
)
from srlood.deploy.batcher import MicroBatcher, Rows
from srlood.deploy.monitor import Monitor
from srlood.deploy.snapshot import ModelWatcher, Snapshot
from srlood.text import Label

RANKS_PER_TEXT = 10  # this many entries of a ranking count as a further text in the backlog
# Characters. Slots are sought in all of a text, which can take a second and can't be sliced.
LONG_WITH_SLOTS, LONGEST_WITH_SLOTS = 1000, 10_000
EXAMPLE: Any = {"examples": [{"text": "my parcel never came"}]}

_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))


class PredictRequest(RequestBody):
    model_config = ConfigDict(extra="forbid", json_schema_extra=EXAMPLE)

    text: str | None = None
    texts: list[str] | None = Field(None, max_length=MAX_TEXTS, fail_fast=True)
    top_k: int | None = Field(None, ge=1, strict=True, description="Adds `ranking`.")

    @property
    def all_texts(self) -> list[str]:
        return [self.text or ""] if self.texts is None else self.texts

    @property
    def size(self) -> int:
        return len(self.all_texts) * max(self.top_k or 0, RANKS_PER_TEXT) // RANKS_PER_TEXT

    @model_validator(mode="after")
    def _is_answerable(self) -> Self:
        if (self.text is None) == (self.texts is None):
            raise ValueError("give either text or texts")
        if self.size > MAX_TEXTS:
            raise ValueError(f"top_k times the texts may be at most {RANKS_PER_TEXT * MAX_TEXTS:,}")
        return self


class ParseRequest(RequestBody):
    """Further keys are ignored, such as the `token` and `message_id` that Rasa sends."""

    model_config = ConfigDict(json_schema_extra=EXAMPLE)
    needs_content_type: ClassVar[bool] = False  # the curl command in Rasa's docs sends none

    text: str


class Rank(BaseModel):
    label: Label
    confidence: float


class Slot(BaseModel):
    type: str
    text: str
    start: int = Field(description="In characters of the verdict's text.")
    end: int
    confidence: float
    value: str = Field("", description="From a model with synonyms: the canonical value.")


class Verdict(BaseModel):
    text: str
    label: Label = Field(description="The likeliest known class, on rejected texts too.")
    confidence: float
    score: float = Field(description="Higher means less like the training texts.")
    p_value: float
    is_ood: bool
    ranking: list[Rank] = Field([], description="With `top_k`: the likeliest classes.")
    slots: list[Slot] = Field([], description="From a model with slots.")


def _json(value: Any) -> bytes:
    return _ENCODER.encode(value).encode(errors="replace")


def _answer(body: bytes, model: Snapshot) -> Response:
    return Response(body, headers={"srlood-model": model.checksum}, media_type=JSON)


def create_app(
    models: ModelWatcher, monitor: Monitor, host_names: Sequence[str] = ("*",)
) -> ASGIApp:
    """`host_names` are those that a request's Host header may have."""
    batcher, long_batcher, backlog = MicroBatcher(), MicroBatcher(), Backlog()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        tasks = list(
            map(asyncio.create_task, (batcher.work(), long_batcher.work(), models.watch()))
        )
        yield
        for task in tasks:
            task.cancel()

    app = FastAPI(title="srlood", version="1", lifespan=lifespan, redoc_url=None)

    def verdicts(model: Snapshot, texts: list[str], top_k: int | None) -> AsyncIterator[Rows]:
        tagger, longest = model.detector.tagger, max(map(len, texts), default=0)
        if tagger and longest > LONGEST_WITH_SLOTS:
            limit = f"{LONGEST_WITH_SLOTS:,} characters"
            raise Refusal(413, f"this model finds slots, so a text may have at most {limit}")
        # Only on a CPU, since not every GPU back end takes work from two threads.
        if tagger and longest > LONG_WITH_SLOTS and tagger.finder.network.device_type == "cpu":
            return long_batcher.predict(model.detector, texts, top_k)
        return batcher.predict(model.detector, texts, top_k)

    # FastAPI only documents these two. Admission calls them.
    @app.post("/predict", response_model=Verdict | list[Verdict])
    async def predict(request: PredictRequest) -> Response:
        """One verdict for `text`, or a list of them, in order, for `texts`."""
        start, model = time.perf_counter(), models.current  # one model judges a whole request
        pieces, rejections = [], []
        async for rows in verdicts(model, request.all_texts, request.top_k):
            pieces.append(_json(rows)[1:-1])
            rejections += [row["is_ood"] for row in rows]
        monitor.record(rejections, time.perf_counter() - start)
        body = b",".join(pieces)
        return _answer(body if request.texts is None else b"[%b]" % body, model)

    @app.post("/model/parse", response_model=rasa.Parse)
    async def parse(request: ParseRequest) -> Response:
        """The intent and entities of a message, as a Rasa NLU server gives them."""
        start, model = time.perf_counter(), models.current
        classes = model.detector.classes
        if not (parsed := rasa.parse_payload(request.text, classes)):
            slices = verdicts(model, [request.text], rasa.RANKING_LENGTH)
            [[verdict]] = [rows async for rows in slices]
            monitor.record([verdict["is_ood"]], time.perf_counter() - start)
            catch_all = [classes[number] for number in model.detector.decider.catch_all]
            parsed = rasa.parse_verdict(verdict, catch_all)
        return _answer(_json(parsed), model)

    def status() -> str:
        is_stuck = batcher.is_stuck or long_batcher.is_stuck
        return "stuck" if is_stuck else "full" if backlog.is_full else "ok"

    @app.get("/health")
    async def health() -> dict[str, Any]:
        """Liveness: 200 for as long as the server runs."""
        detector, checksum = models.current
        return {
            "status": status(),
            "model": checksum,
            "classes": len(detector.classes),
            "reject_rate": detector.calibration.reject_rate,
            "waiting_texts": backlog.texts.held,
            "reload_error": models.error,
        }

    @app.get("/ready")
    async def ready() -> Response:
        """Readiness: 503 while even a small request would be refused, or the model is stuck."""
        if (found := status()) == "ok":
            return JSONResponse({"status": found})
        return JSONResponse({"status": found}, 503, RETRY_AFTER)

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """For Prometheus. Alert when the rejection rate stays well above the expected one."""
        detector, checksum = models.current
        found = monitor.metrics(checksum, detector.calibration.reject_rate, bool(models.error))
        page = generate_latest(SimpleNamespace(collect=lambda: found))
        return Response(page, media_type=CONTENT_TYPE_LATEST)

    endpoints = {
        "/predict": Endpoint(PredictRequest, predict),
        "/model/parse": Endpoint(ParseRequest, parse),
    }
    admitted = Admission(app, endpoints, backlog, monitor.record_refusal)
    return TrustedHostMiddleware(admitted, host_names)

"""A detector over HTTP."""

import asyncio
import json
import logging
import socket
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from ipaddress import ip_address
from typing import Any, Self

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, ConfigDict, Field, model_validator
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from threadpoolctl import threadpool_limits

from srlood.deploy.batcher import MicroBatcher
from srlood.deploy.monitor import Monitor
from srlood.errors import InputError
from srlood.files.output import records
from srlood.ood.detector import Detector
from srlood.text import Label

log = logging.getLogger(__name__)

MAX_BYTES = 4 * 2**20  # of a request
MAX_TEXTS = 10_000
LOOPBACK_NAMES = ("localhost", "127.0.0.1", "[::1]")


class PredictRequest(BaseModel):
    model_config = ConfigDict(
        extra="forbid", json_schema_extra={"examples": [{"text": "my parcel never came"}]}
    )

    text: str | None = None
    texts: list[str] | None = Field(None, max_length=MAX_TEXTS, fail_fast=True)

    @model_validator(mode="after")
    def _has_one_of_them(self) -> Self:
        if (self.text is None) == (self.texts is None):
            raise ValueError("give either text or texts")
        return self


class Verdict(BaseModel):
    text: str
    label: Label = Field(description="The likeliest known class, on rejected texts too.")
    confidence: float
    score: float = Field(description="Higher means less like the training texts.")
    p_value: float
    is_ood: bool


def create_app(detector: Detector, host_names: Sequence[str] = ("*",)) -> FastAPI:
    """`host_names` are those that a request's Host header may have."""
    batcher = MicroBatcher(lambda texts: records(detector.predict(texts)))
    monitor = Monitor(detector.calibration.reject_rate)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        worker = asyncio.create_task(batcher.work())
        await batcher.predict(["warm up"])
        yield
        worker.cancel()

    app = FastAPI(title="srlood", version="1", lifespan=lifespan, redoc_url=None)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_BYTES)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=host_names)

    @app.exception_handler(RequestValidationError)
    async def refuse(request: Request, error: RequestValidationError) -> Response:
        # FastAPI's own answer repeats the input, and fails on what JSON can't hold, such as NaN.
        problems = [{key: p[key] for key in ("type", "loc", "msg")} for p in error.errors()[:10]]
        if "json" not in request.headers.get("content-type", ""):
            problems[0]["msg"] = "send the header content-type: application/json"
        return Response(json.dumps({"detail": problems}), 422, media_type="application/json")

    @app.post("/predict", response_model=Verdict | list[Verdict])
    async def predict(request: PredictRequest) -> Response:
        """One verdict for `text`, or a list of them, in order, for `texts`."""
        start = time.perf_counter()
        rows = await batcher.predict(
            [request.text or ""] if request.texts is None else request.texts
        )
        monitor.record([row["is_ood"] for row in rows], time.perf_counter() - start)
        return JSONResponse(rows[0] if request.texts is None else rows)

    @app.get("/health")
    async def health() -> dict[str, Any]:
        rate = detector.calibration.reject_rate
        return {"status": "ok", "classes": len(detector.classes), "reject_rate": rate}

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """For Prometheus. Alert when the rejection rate stays well above the expected one."""
        return Response(generate_latest(monitor.registry), media_type=CONTENT_TYPE_LATEST)

    return app


def serve(detector: Detector, host: str, port: int, host_names: Sequence[str] = ()) -> None:
    """Until interrupted. Requests that are under way by then are answered first."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=4096)
    except OSError as error:
        raise InputError(f"can't listen on {host} port {port}: {error}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    address, port = listener.getsockname()[:2]
    name = f"[{address}]" if ":" in address else address
    # Or a web page could reach a loopback server through a name of its own (DNS rebinding).
    is_open = not (ip_address(address).is_loopback or host_names)
    app = create_app(detector, ["*"] if is_open else [*LOOPBACK_NAMES, name, *host_names])
    log.info("serving on http://%s:%d (see /docs)", name, port)
    # The scorers' products are tiny, and idle BLAS threads spin on the cores that the model needs.
    with threadpool_limits(1, "blas"):
        uvicorn.Server(uvicorn.Config(app, log_level="warning", backlog=4096)).run([listener])

"""Bounded work in the server: which requests get in, and how long a slow caller may hold room.

These requests bypass FastAPI, which would read a whole body before anything could refuse it.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from typing import Any, ClassVar, NamedTuple

from pydantic import BaseModel, ValidationError
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

MAX_BYTES, MAX_TEXTS = 4 * 2**20, 10_000  # of one request
BACKLOG_BYTES, BACKLOG_TEXTS = 6 * MAX_BYTES, 5 * MAX_TEXTS
REQUEST_BYTES = 2**13  # what any request takes beside its body
# What uvicorn buffers for a connection in any case. It is read without taking room, so a caller
# who sends little and then stalls holds none.
CHUNK_BYTES = 2**16
PATIENCE_SECONDS, SLOWEST_BYTES_PER_SECOND = 10, 2**16
DISCARDED_BYTES_PER_SECOND = 2**28  # faster would keep the event loop from other requests
RETRY_AFTER = {"retry-after": "1"}
JSON = "application/json"


class RequestBody(BaseModel):
    needs_content_type: ClassVar[bool] = True

    @property
    def size(self) -> int:
        """In texts."""
        return 1


class Endpoint(NamedTuple):
    body: type[RequestBody]
    answer: Callable[[Any], Awaitable[Response]]


class Refusal(Exception):
    def __init__(self, status: int, detail: Any, headers: dict[str, str] | None = None) -> None:
        self.status, self.detail, self.headers = status, detail, headers

    def response(self) -> Response:
        return Response(json.dumps({"detail": self.detail}), self.status, self.headers, JSON)


class Allowance:
    """A request may take half of what is free, so large ones always leave room for smaller ones."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.held = capacity, 0

    def has_room(self, amount: int) -> bool:
        return self.held + 2 * amount <= self.capacity

    def check(self, amount: int) -> None:
        if not self.has_room(amount):
            raise Refusal(503, "too much work is waiting: try again", RETRY_AFTER)

    @contextmanager
    def taken(self, amount: int) -> Iterator[None]:
        self.check(amount)
        self.held += amount
        try:
            yield
        finally:
            self.held -= amount


class Backlog:
    """The requests between their upload's start and their answer's end."""

    def __init__(self) -> None:
        self.bytes, self.texts = Allowance(BACKLOG_BYTES), Allowance(BACKLOG_TEXTS)

    @property
    def is_full(self) -> bool:
        """Even for small requests."""
        return not (self.bytes.has_room(CHUNK_BYTES) and self.texts.has_room(100))


class _Transfer:
    """A connection's traffic. It times out after a long pause, or when it only trickles."""

    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive, self._send = receive, send
        self._patience: float = PATIENCE_SECONDS
        self.has_more = True

    async def _in_time(self, step: Awaitable[Any]) -> Any:
        clock = asyncio.get_running_loop().time
        async with asyncio.timeout_at(deadline := clock() + self._patience):
            result = await step
        self._patience = deadline - clock()
        return result

    def _earn(self, count: int) -> None:
        self._patience = min(self._patience + count / SLOWEST_BYTES_PER_SECOND, PATIENCE_SECONDS)

    async def read(self) -> bytes:
        try:
            message = await self._in_time(self._receive())
        except TimeoutError:
            self.has_more = False
            raise Refusal(408, "the upload was too slow", {"connection": "close"}) from None
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        self.has_more = message.get("more_body", False)
        self._earn(len(chunk := message.get("body", b"")))
        return chunk

    @asynccontextmanager
    async def while_connected(self) -> AsyncIterator[None]:
        """Cancels its block if the caller leaves."""

        async def watch() -> None:
            while (await self._receive())["type"] != "http.disconnect":
                pass
            block.reschedule(0)

        watcher = asyncio.create_task(watch())
        try:
            async with asyncio.timeout(None) as block:
                yield
        except TimeoutError:
            if block.expired():
                raise ClientDisconnect from None
            raise
        finally:
            watcher.cancel()

    async def write(self, response: Response) -> None:
        """In chunks, or an answer that nobody reads would sit in a buffer that nothing counts."""
        head = {"status": response.status_code, "headers": response.raw_headers}
        body, self._patience = response.body, PATIENCE_SECONDS
        with suppress(TimeoutError):
            await self._in_time(self._send({"type": "http.response.start", **head}))
            for start in range(0, len(body), CHUNK_BYTES):
                end = start + CHUNK_BYTES
                chunk = {"body": body[start:end], "more_body": end < len(body)}
                await self._in_time(self._send({"type": "http.response.body", **chunk}))
                self._earn(CHUNK_BYTES)


class Admission:
    """Middleware that answers POST requests to `endpoints`, within the backlog's limits."""

    def __init__(
        self,
        app: ASGIApp,
        endpoints: dict[str, Endpoint],
        backlog: Backlog,
        on_overload: Callable[[], None],
    ) -> None:
        self._app, self._endpoints = app, endpoints
        self._backlog, self._on_overload = backlog, on_overload
        self._discarding_until = 0.0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or scope["path"] not in self._endpoints:
            return await self._app(scope, receive, send)
        transfer, endpoint = _Transfer(receive, send), self._endpoints[scope["path"]]
        # uvicorn cancels what outlasts its shutdown, and would log that as a failure.
        with suppress(ClientDisconnect, asyncio.CancelledError), ExitStack() as room:
            try:
                response = await self._answer(endpoint, Headers(scope=scope), transfer, room)
            except Refusal as refusal:
                response = refusal.response()
                if refusal.status == 503:
                    self._on_overload()
            except asyncio.CancelledError:
                response = Refusal(503, "the server is stopping", RETRY_AFTER).response()
                transfer.has_more = False
            if response.status_code != 200:
                room.close()
                await self._discard_rest(transfer)
            await transfer.write(response)
        return None

    async def _answer(
        self, endpoint: Endpoint, headers: Headers, transfer: _Transfer, room: ExitStack
    ) -> Response:
        request = _parsed(await self._body(headers, transfer, room), endpoint.body, headers)
        room.enter_context(self._backlog.texts.taken(request.size))
        async with transfer.while_connected():
            return await endpoint.answer(request)

    async def _body(self, headers: Headers, transfer: _Transfer, room: ExitStack) -> bytearray:
        declared, body = int(headers.get("content-length", 0)), bytearray()
        transfer.has_more = "expect" not in headers  # such a caller sends nothing until we read
        _check_size(declared)
        self._backlog.bytes.check(max(declared, REQUEST_BYTES))
        transfer.has_more = True
        while transfer.has_more and len(body) <= CHUNK_BYTES:
            body += await transfer.read()
        expected = (declared or MAX_BYTES) if transfer.has_more else len(body)
        room.enter_context(self._backlog.bytes.taken(max(expected, REQUEST_BYTES)))
        while transfer.has_more and len(body) <= MAX_BYTES:
            body += await transfer.read()
        _check_size(len(body))
        return body

    async def _discard_rest(self, transfer: _Transfer) -> None:
        """Closing on unread bytes resets the connection, and the caller never sees the answer."""
        clock, total = asyncio.get_running_loop().time, 0
        with suppress(Refusal):
            while transfer.has_more and total < 16 * MAX_BYTES:
                total += (count := len(await transfer.read()))
                start = max(self._discarding_until, clock())
                self._discarding_until = start + count / DISCARDED_BYTES_PER_SECOND
                await asyncio.sleep(start - clock())


def _check_size(count: int) -> None:
    if count > MAX_BYTES:
        raise Refusal(413, f"a request may hold {MAX_BYTES // 2**20} MB")


def _parsed(body: bytearray, shape: type[RequestBody], headers: Headers) -> RequestBody:
    def problem(kind: str, message: str, *place: str | int) -> dict[str, Any]:
        return {"type": kind, "loc": ["body", *place], "msg": message}

    media_type = headers.get("content-type", "").partition(";")[0].strip().lower()
    if shape.needs_content_type and not media_type.endswith("json"):
        raise Refusal(422, [problem("json_type", f"send the header content-type: {JSON}")])
    try:  # not pydantic's parser, which refuses the half emoji that a cut text can end in
        return shape.model_validate(json.loads(body))
    except ValidationError as error:
        problems = [problem(p["type"], p["msg"], *p["loc"]) for p in error.errors()[:10]]
    except (ValueError, RecursionError) as error:
        problems = [problem("json_invalid", f"the body isn't JSON: {error}")]
    raise Refusal(422, problems)

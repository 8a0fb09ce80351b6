"""A detector over HTTP: the socket, and the processes that answer on it."""

import gc
import logging
import os
import socket
from collections.abc import Sequence
from functools import partial
from ipaddress import ip_address
from pathlib import Path

import joblib
import uvicorn
from starlette.types import ASGIApp
from threadpoolctl import threadpool_limits
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from srlood.deploy.monitor import Monitor
from srlood.errors import InputError, extra_needed

log = logging.getLogger(__name__)

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "[::1]")
BACKLOG = 4096  # connections
GRACE_SECONDS = 5  # for requests under way at a signal. Docker kills after 10
CONNECTION_SECONDS = 10
IDLE_SECONDS = 75  # longer than clients and load balancers keep a connection, or they would race


def serve(
    folder: Path,
    host: str,
    port: int,
    host_names: Sequence[str] = (),
    device: str = "auto",
    workers: int = 1,
) -> None:
    """Until interrupted. Each worker is a process with its own copy of the model."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        raise InputError(f"can't listen on {host} port {port}: {error}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    address, port = listener.getsockname()[:2]
    name = f"[{address}]" if ":" in address else address
    # Or a web page could reach a loopback server through a name of its own (DNS rebinding).
    is_open = not (ip_address(address).is_loopback or host_names)
    names = ["*"] if is_open else [*LOOPBACK_NAMES, name, *host_names]
    # joblib heeds a container's quota, which ONNX Runtime and torch don't.
    cores = joblib.cpu_count(only_physical_cores=True)
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, cores // workers)))

    start = partial(_start, folder, device, Monitor(workers), names, f"http://{name}:{port}")
    config = uvicorn.Config(
        start if workers == 1 else partial(_start_worker, start),
        factory=True,
        workers=workers,
        backlog=BACKLOG,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        ws="none",
        timeout_keep_alive=IDLE_SECONDS,
        # A burst of connections can all land on one worker, so they are dealt again now and then.
        limit_connection_max_age=CONNECTION_SECONDS if workers > 1 else None,
        timeout_graceful_shutdown=GRACE_SECONDS,
        timeout_worker_healthcheck=30,  # loading a large model can hold the interpreter's lock
    )
    if workers == 1:
        config.load()
        uvicorn.Server(config).run([listener])
        return
    supervisor = Multiprocess(config, [listener])
    supervisor.run()
    if any(worker.exitcode == STARTUP_FAILURE for worker in supervisor.processes):
        raise InputError(f"a worker couldn't load {folder}")


def _start(folder: Path, device: str, monitor: Monitor, names: list[str], url: str) -> ASGIApp:
    # Imported here, since a process that only supervises workers needs none of it.
    with extra_needed("serve"):
        from srlood.deploy.api import create_app
    from srlood.deploy.snapshot import ModelWatcher

    gc.freeze()  # the imports stay, so the collection after a swap need not walk them
    models = ModelWatcher(folder, device)
    # The scorers' products are tiny, and idle BLAS threads spin on the cores that the model needs.
    threadpool_limits(1, "blas")
    log.info("serving on %s (see /docs) with the model %s", url, models.current.checksum)
    return create_app(models, monitor, names)


def _start_worker(start: partial[ASGIApp]) -> ASGIApp:
    messages = logging.getLogger("srlood")
    messages.setLevel(logging.INFO)
    messages.addHandler(logging.StreamHandler())
    try:
        return start()
    except InputError as error:
        log.error("error: %s", error)
        # This status stops the other workers. A slower exit would pass for a hang.
        os._exit(STARTUP_FAILURE)

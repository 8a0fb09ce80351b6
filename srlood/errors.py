"""Errors that users can act on, and how programs report them."""

import io
import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Bad data or settings. The message names the cause and, where there is one, the fix."""


@contextmanager
def extra_needed(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        message = (
            f"this needs {error.name}: install srlood with its extra, pip install '.[{extra}]'"
        )
        raise InputError(message) from None


@contextmanager
def plain_messages() -> Iterator[None]:
    """Run a program: progress goes to standard error, and bad input exits with status 2."""
    log = logging.getLogger("srlood")
    log.setLevel(logging.INFO)
    log.handlers = [logging.StreamHandler()]
    log.propagate = False
    if isinstance(sys.stdout, io.TextIOWrapper):  # redirected on Windows, it can't hold emoji
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so drafts are removed
    try:
        yield
    except BrokenPipeError:  # the reader, such as `head`, has all it wants
        sys.stdout = None
        raise SystemExit(0) from None
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(2) from None

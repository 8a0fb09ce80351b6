"""AllenNLP's role predictor as a back end. It needs an older Python, so it runs in a subprocess."""

import json
import subprocess
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from tqdm import tqdm

from srlood.errors import InputError
from srlood.roles.annotate import Frame

PUBLISHED_ARCHIVE = (
    "https://storage.googleapis.com/allennlp-public-models/"
    "structured-prediction-srl-bert.2020.12.15.tar.gz"
)
PYTHON = Path(".venv-allennlp/bin/python")
SENTENCES_AT_ONCE = 512  # enough to batch by length, and few enough to show progress

_WORKER = Path(__file__).with_name("allennlp_worker.py")


class AllenNLPParser:
    """A `Parser`. `archive` is the path or URL of a SrlBert model, which is loaded at once.

    The subprocess lasts until `close`, the end of a `with` block, or this object's own end.
    """

    def __init__(self, archive: str, python: Path = PYTHON) -> None:
        if not python.is_file():
            raise InputError(f"AllenNLP's environment is missing ({python}): run `make allennlp`")
        # Without -I, the worker's `import allennlp` would find this file, its neighbour.
        self._worker = subprocess.Popen(
            [python.absolute(), "-I", "-W", "ignore", _WORKER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._stop = weakref.finalize(self, _stop, self._worker)
        self._ask(str(archive))

    def __call__(self, sentences: list[list[str]]) -> list[list[Frame]]:
        frames: list[list[Frame]] = []
        starts = range(0, len(sentences), SENTENCES_AT_ONCE)
        for start in tqdm(starts, "roles", leave=False, disable=None, delay=2):
            for verbs in self._ask(sentences[start : start + SENTENCES_AT_ONCE]):
                frames.append([Frame.from_tags(verb, tags) for verb, tags in verbs])
        return frames

    def close(self) -> None:
        self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _ask(self, request: object) -> Any:
        requests, replies = self._worker.stdin, self._worker.stdout
        if not (requests and replies and self._stop.alive):
            raise InputError("this AllenNLPParser is closed: make a new one")
        try:
            with suppress(BrokenPipeError):  # a worker that has quit may have said why
                requests.write(json.dumps(request).encode() + b"\n")
                requests.flush()
            line = replies.readline()
            if not line.endswith(b"\n"):
                raise InputError(
                    f"AllenNLP stopped with exit status {self._worker.wait()}. Unless memory ran "
                    "out, delete its environment and run `make allennlp`"
                )
            reply = json.loads(line)
            if "error" in reply:
                raise InputError(reply["error"])
            return reply["result"]
        except BaseException:  # Ctrl-C too: a late reply would pass for the next request's
            self.close()
            raise


def _stop(worker: subprocess.Popen[bytes]) -> None:
    with suppress(BrokenPipeError), worker:  # closes the pipes and waits
        worker.terminate()

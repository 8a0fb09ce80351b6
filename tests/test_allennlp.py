"""The AllenNLP back end. Marked tests run the real library, with a tiny random model, offline."""

import json
import os
import string
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest

from research.roles import allennlp
from research.roles.allennlp import AllenNLPParser
from srlood.errors import InputError
from srlood.roles.annotate import ROLES, Frame, annotate

ROOT = Path(__file__).parents[1]
PYTHON = ROOT / allennlp.PYTHON
TEXTS = [
    "The bank declined my card. I called them, but nobody answered.",
    "",
    "She can’t pay because it’s late",
    " \n\n ",
    "Good morning!",
    "Zoë 🙂 wrote 你好 and \x00 left \ud83d",
    "The children opened the window and " * 300,
]

_LETTERS = string.ascii_lowercase + string.digits + string.punctuation
_PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *_LETTERS, *(f"##{c}" for c in _LETTERS)]
HUB_FILES = {"vocab.txt": "\n".join(_PIECES).encode(), "config.json": b'{"model_type": "bert"}'}


class Hub(BaseHTTPRequestHandler):
    """Serves a tokenizer with a piece per letter. Like Hugging Face, it redirects to bare paths."""

    def do_GET(self):
        name = self.path.rpartition("/")[2]
        if name not in HUB_FILES:
            self.send_response(404)
            self.send_header("X-Error-Code", "EntryNotFound")
        elif "/resolve/" in self.path:
            self.send_response(307)
            self.send_header("Location", f"/cache/{name}")
        else:
            self.send_response(200)
        self.send_header("ETag", name)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(HUB_FILES.get(name, b""))

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    if not PYTHON.is_file():
        pytest.fail("run `make allennlp` first")
    folder = tmp_path_factory.mktemp("allennlp")
    builder = ROOT / "benchmarks/random_srl_archive.py"
    subprocess.run([PYTHON, "-I", builder, folder / "tiny.tar.gz", "--size=tiny"], check=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub, pytest.MonkeyPatch.context() as patch:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        patch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        patch.setenv("TRANSFORMERS_CACHE", str(folder / "cache"))
        patch.setenv("ALLENNLP_CACHE_ROOT", str(folder / "cache"))
        patch.setenv("no_proxy", "127.0.0.1")
        patch.delenv("TRANSFORMERS_OFFLINE", raising=False)
        yield str(folder / "tiny.tar.gz")
        hub.shutdown()


@pytest.fixture(scope="module")
def parser(archive):
    with AllenNLPParser(archive, PYTHON) as parser:
        yield parser


def verbs(parser, text):
    return [text[start:end] for start, end in annotate([text], parser)["v"][0]]


def test_a_missing_environment_names_the_fix(tmp_path):
    with pytest.raises(InputError, match="missing.*`make allennlp`"):
        AllenNLPParser(allennlp.PUBLISHED_ARCHIVE, tmp_path / "python")


def test_an_environment_without_allennlp_names_the_fix(tmp_path, capfd):
    with pytest.raises(InputError, match="incomplete.*`make allennlp`"):
        AllenNLPParser(str(tmp_path / "model.tar.gz"), Path(sys.executable))
    assert "Traceback" not in capfd.readouterr().err


def test_a_worker_that_dies_is_reported(tmp_path):
    python = tmp_path / "python"
    python.write_text("#!/bin/sh\nexit 7\n")
    python.chmod(0o755)
    with pytest.raises(InputError, match="exit status 7"):
        AllenNLPParser(str(tmp_path / "model.tar.gz"), python)


def test_importing_the_back_end_leaves_torch_alone():
    code = "import sys, research.roles.allennlp; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)


@pytest.mark.allennlp
def test_the_table_has_the_schema_of_any_back_end(parser, tmp_path):
    def stand_in(sentences):
        return [[Frame(0, (0, 1), (0, 1))] for _ in sentences]

    found, expected = annotate(TEXTS, parser), annotate(TEXTS, stand_in)
    pd.testing.assert_series_equal(found.dtypes, expected.dtypes)
    pd.testing.assert_index_equal(found.index, expected.index)
    found.to_parquet(tmp_path / "found")
    expected.to_parquet(tmp_path / "expected")
    schemas = pq.read_schema(tmp_path / "found"), pq.read_schema(tmp_path / "expected")
    assert schemas[0].equals(schemas[1], check_metadata=True)


@pytest.mark.allennlp
@pytest.mark.parametrize("role", ROLES)
def test_spans_are_sorted_disjoint_and_inside_their_text(parser, role):
    column = annotate(TEXTS, parser)[role]
    assert any(column)
    for text, spans in zip(TEXTS, column, strict=True):
        edges = [0, *(edge for span in spans for edge in span), len(text)]
        assert edges == sorted(edges)
        assert all(text[start:end].strip() for start, end in spans)


@pytest.mark.allennlp
def test_verbs_are_found_and_modals_are_not(parser):
    assert verbs(parser, TEXTS[0]) == ["declined", "called", "answered"]
    assert verbs(parser, "They will have paid, and we should go.") == ["have", "paid", "go"]
    assert verbs(parser, TEXTS[2]) == ["pay", "’s"]


@pytest.mark.allennlp
def test_empty_input(parser):
    assert parser([]) == []
    assert parser([[], [""], ["Good", "morning"]]) == [[], [], []]
    assert annotate(["", " \n"], parser).to_numpy().tolist() == [[[], [], []]] * 2


@pytest.mark.allennlp
def test_a_sentence_past_512_pieces_keeps_every_verb(parser):
    words = ["The", "children", "opened", "the", "window", "and"] * 60  # 1,740 pieces
    [frames] = parser([words])
    assert [frame.verb for frame in frames] == list(range(2, len(words), 6))
    spans = [(frame.verb, span) for frame in frames for span in frame[1:] if span]
    assert max(end for _, (_, end) in spans) > 300
    for verb, (start, end) in spans:  # each lies in its verb's own stretch
        assert len("".join(words[min(verb, start) : max(verb + 1, end)])) <= 510


@pytest.mark.allennlp
@pytest.mark.parametrize("pieces", [510, 511])
def test_sentences_at_the_limit(parser, pieces):
    [frames] = parser([["We", "paid", *["."] * (pieces - 6)]])
    assert [frame.verb for frame in frames] == [1]


@pytest.mark.allennlp
def test_batch_mates_change_nothing(parser, monkeypatch):
    together = annotate(TEXTS[:-1], parser)
    monkeypatch.setattr(allennlp, "SENTENCES_AT_ONCE", 1)
    pd.testing.assert_frame_equal(annotate(TEXTS[:-1], parser), together)


@pytest.mark.allennlp
def test_frames_are_those_of_the_plain_predictor(parser, archive):
    sentences = [
        ["The", "bank", "declined", "my", "card", ",", "so", "I", "called", "them", "."],
        ["Who", "won", "?"],
    ]
    code = """
import json, sys
import allennlp_models.structured_prediction
from allennlp.predictors import Predictor
predictor = Predictor.from_path(sys.argv[1], import_plugins=False)
print(json.dumps([predictor.predict_tokenized(words) for words in json.loads(sys.argv[2])]))
"""
    # The plain predictor can't follow the hub's redirects, so it reads the cache.
    output = subprocess.check_output(
        [PYTHON, "-I", "-c", code, archive, json.dumps(sentences)],
        env={**os.environ, "TRANSFORMERS_OFFLINE": "1"},
    )
    expected = [
        [Frame.from_tags(one["words"].index(verb["verb"]), verb["tags"]) for verb in one["verbs"]]
        for one in json.loads(output)
    ]
    assert all(expected)
    assert parser(sentences) == expected


@pytest.mark.allennlp
def test_a_cached_model_loads_quietly_with_no_hub(parser, archive, monkeypatch, capfd):
    monkeypatch.setenv("TRANSFORMERS_OFFLINE", "1")
    with AllenNLPParser(archive, PYTHON) as offline:
        assert offline([["We", "paid"]]) == parser([["We", "paid"]])
    assert capfd.readouterr() == ("", "")  # NLTK reports any download, and any failure of one
    with pytest.raises(InputError, match="closed"):
        offline([["We", "paid"]])


@pytest.mark.allennlp
def test_an_archive_loads_from_a_url(parser, archive, monkeypatch):
    monkeypatch.setitem(HUB_FILES, "tiny.tar.gz", Path(archive).read_bytes())
    with AllenNLPParser(f"{os.environ['HF_ENDPOINT']}/tiny.tar.gz", PYTHON) as fetched:
        assert fetched([["We", "paid"]]) == parser([["We", "paid"]])


@pytest.mark.allennlp
@pytest.mark.parametrize("content", [None, b"not an archive"])
def test_a_bad_archive_gets_a_plain_message(tmp_path, capfd, content):
    path = tmp_path / "model.tar.gz"
    if content:
        path.write_bytes(content)
    with pytest.raises(InputError, match="can't load the AllenNLP archive.*model.tar.gz"):
        AllenNLPParser(str(path), PYTHON)
    assert "Traceback" not in capfd.readouterr().err

import hashlib
import io
import os
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pandas as pd
import pytest
from conftest import SAMPLE
from srlood.data import corpora

from research.data.benchmark import Benchmark, Caps, build_benchmark
from research.data.download import SOURCES, Source, fetch
from research.data.ewt import load_ewt
from srlood import InputError
from srlood.splits import hold_out
from srlood.text import duplicate_key

NEWS = "wmt16/newstest2016.eng"
BODY = b"A line of news.\n" * 2999
needs_mirror = pytest.mark.skipif("SRLOOD_MIRROR" not in os.environ, reason="needs SRLOOD_MIRROR")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(404 if self.path == "/missing" else 200)
        self.send_header("Content-Length", str(len(BODY)))
        self.end_headers()
        self.wfile.write({"/cut": BODY[:99], "/corrupt": BODY.upper()}.get(self.path, BODY))

    def log_message(self, *arguments):
        pass


@pytest.fixture
def serve(monkeypatch):
    monkeypatch.delenv("SRLOOD_MIRROR", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()

        def serve(path):
            url = f"http://127.0.0.1:{server.server_port}/{path}"
            monkeypatch.setitem(SOURCES, NEWS, Source(NEWS, url, hashlib.sha256(BODY).hexdigest()))

        yield serve
        server.shutdown()


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    monkeypatch.setenv("SRLOOD_MIRROR", str(tmp_path))

    def put(file, content):
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_bytes(content)

    return put


def test_a_corpus_comes_over_the_network(serve):
    serve("whole")
    assert corpora.load_corpus("wmt16")["text"].tolist() == ["A line of news."] * 2999


@pytest.mark.parametrize(
    ("path", "message"),
    [("cut", "SRLOOD_MIRROR"), ("missing", "SRLOOD_MIRROR"), ("corrupt", "SHA-256")],
)
def test_a_bad_download_is_refused(serve, path, message):
    serve(path)
    with pytest.raises(InputError, match=message):
        fetch(NEWS)


def test_a_mirror_is_verified_too(mirror):
    with pytest.raises(InputError, match="SRLOOD_MIRROR"):
        fetch(NEWS)
    mirror(NEWS, BODY)
    with pytest.raises(InputError, match="SHA-256"):
        fetch(NEWS)


def test_files_without_a_checksum_are_checked_by_their_rows(mirror):
    mirror("trec/train_5500.label", b"LOC:city Where is Troms\xf8 ?\n" * 5452)
    mirror("trec/TREC_10.label", b"NUM:count How many ?\n" * 500)
    assert corpora.load_corpus("trec").iloc[0].tolist() == ["Where is Tromsø ?", "LOC", "train"]
    mirror("trec/TREC_10.label", b"NUM:count How many ?\n" * 499)
    with pytest.raises(InputError, match="corrupt or incomplete.*499"):
        corpora.load_corpus("trec")

    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.add(SAMPLE / "support.csv", "aclImdb/train/pos/1.txt")
    mirror("imdb/aclImdb_v1.tar.gz", archive.getvalue()[:2000])
    with pytest.raises(InputError, match="corrupt or incomplete"):
        corpora.load_corpus("imdb")


@needs_mirror
@pytest.mark.parametrize("name", corpora.CORPORA)
def test_real_corpora_read_whole(name):
    corpus = corpora.load_corpus(name)
    assert corpus["text"].str.strip().str.len().min() > 0 and "test" in set(corpus["split"])


@needs_mirror
def test_ewt_has_its_published_frames():
    frames = load_ewt().groupby("split")["verbs"].agg(lambda verbs: verbs.map(len).sum())
    assert (frames["train"], frames["test"]) == (30_762, 3_619)


def test_holding_out_is_proportional_and_spares_tiny_classes():
    labels = ["big"] * 900 + ["small"] * 99 + ["single"]
    kept, held = hold_out(pd.DataFrame({"text": map(str, range(1000)), "label": labels}), 100, 0)
    assert len(held) == 100 and len(kept) == 900 and "single" in set(kept["label"])
    assert (held["label"] == "small").sum() == pytest.approx(10, abs=1)


@pytest.mark.parametrize("held_out_classes", [None, 3])
def test_test_and_ood_texts_reach_no_other_split(support, tmp_path, held_out_classes):
    copies = support.assign(text=support["text"].str.upper())
    leaked = pd.read_csv(SAMPLE / "far.csv")[:20].assign(label="track_order")
    pd.concat([support, copies, leaked]).to_csv(tmp_path / "mine.csv")
    sources = {"source": str(tmp_path / "mine.csv"), "ood": [str(SAMPLE / "far.csv")]}
    tables = build_benchmark(Benchmark(**sources, held_out_classes=held_out_classes), Caps())
    keys = {split: set(table["text"].map(duplicate_key)) for split, table in tables.items()}
    assert not keys["train"] & keys["validation"]
    assert not (keys["train"] | keys["validation"]) & (keys["test"] | keys["ood"])
    assert tables["train"]["label"].nunique() == 10 - (held_out_classes or 0)

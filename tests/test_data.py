import hashlib
import io
import json
import os
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest
from conftest import SAMPLE

from research.data import corpora
from research.data.benchmark import Benchmark, Caps, build_benchmark, training_table
from research.data.download import SOURCES, Source, fetch
from research.data.ewt import load_ewt
from research.data.logs import DRAWN_LOGS, build_pool, draw_trials
from research.data.published_systems import published_predictions
from research.reports.results import measure_verdicts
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
    assert corpus["text"].str.strip().str.len().min() > 0
    assert ("test" in set(corpus["split"])) == (name != "clinc150_oos_train")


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


def build(caps=None, **settings):
    defaults = {"source": str(SAMPLE / "support.csv"), "ood": [str(SAMPLE / "far.csv")]}
    return build_benchmark(Benchmark.parse(defaults | settings), caps)


def rows(table):
    return sorted(zip(table["text"], table["label"], strict=True))


def test_shots_are_exact_and_only_the_draw_changes_them(support, tmp_path):
    pd.concat([support, support.assign(text=support["text"] + "!")]).to_csv(tmp_path / "twice.csv")
    source = str(tmp_path / "twice.csv")
    full, ten = build(source=source), build(source=source, shots=10)
    drawn = training_table(ten)
    assert drawn["label"].value_counts().to_dict() == dict.fromkeys(set(support["label"]), 10)
    assert drawn["text"].map(duplicate_key).is_unique
    assert set(rows(drawn)) < set(rows(training_table(full)))

    capped = build(Caps(max_train=30, max_held_out=5), source=source, shots=10)
    assert rows(training_table(capped)) == rows(drawn) and len(capped["test"]) == 5
    assert set(rows(training_table(build(source=source, shots=2)))) < set(rows(drawn))
    other = build(source=source, shots=10, draw=1)
    assert rows(training_table(other)) != rows(drawn)
    assert other["test"].equals(full["test"]) and ten["test"].equals(full["test"])


def test_unknown_examples_change_no_split_and_hold_no_test_text(far, tmp_path):
    plain = build()
    assert plain["unknown"].empty and list(plain["unknown"]) == ["text", "label"]
    texts = ["Sing to me", far[0].upper(), plain["test"]["text"][0], " "]
    pd.DataFrame({"text": texts}).to_csv(tmp_path / "spam.csv")
    tables = build(unknown=[str(tmp_path / "spam.csv")])
    assert rows(tables.pop("unknown")) == [("Sing to me", "spam")]
    assert all(table.equals(plain[split]) for split, table in tables.items())


@pytest.fixture
def publish(mirror, monkeypatch):
    """Put a small stand-in for a public file in the mirror, and waive its published size."""
    monkeypatch.setattr(corpora, "check_counts", lambda found, published: None)

    def put(file, text):
        monkeypatch.setitem(SOURCES, file, Source(file, "", ""))
        mirror(file, text.encode())

    return put


def test_live_traffic_costs_no_training_text(publish):
    makers = [(f"{label} {number}", label) for label in "ab" for number in range(5)]
    customers = [("A 0!", "a"), ("hello, b", "b"), ("hello, b", "b"), ("b 1", "NO_NODES_DETECTED")]
    for split, pairs in (("train", makers), ("test", customers)):
        table = pd.DataFrame(pairs, columns=["sentence", "label"])
        publish(f"hint3/sofmattress_{split}.csv", table.to_csv(index=False))
    bot = {"source": "sofmattress", "ood": ["sofmattress_oos"]}
    tables = build(**bot, live_traffic=True)
    assert rows(training_table(tables)) == makers
    assert rows(tables["test"]) == customers[:3]
    assert rows(tables["ood"]) == [("b 1", "sofmattress_oos")]
    assert set(makers) - set(rows(training_table(build(**bot)))) == {("a 0", "a"), ("b 1", "b")}


def test_every_fourth_intent_of_clinc_is_held_out(publish):
    content = {
        split: [[f"{split} {intent} {number}", intent] for intent in "hgfedcba" for number in "123"]
        for split in ("train", "val", "test")
    }
    oos = {"oos_train": [["huh", "oos"]], "oos_test": [["eh", "oos"]]}
    publish("clinc150/data_full.json", json.dumps(content | oos))
    tables = build(source="clinc113", ood=["clinc37"], unknown=["clinc150_oos_train"], shots=3)
    assert rows(training_table(tables)) == sorted(
        (text, intent) for text, intent in content["train"] if intent in "abcefg"
    )
    assert set(tables["test"]["label"]) == set("abcefg")
    assert set(tables["ood"]["text"]) == {f"test {i} {n}" for i in "dh" for n in "123"}
    assert rows(tables["unknown"]) == [("huh", "clinc150_oos_train")]
    with pytest.raises(InputError, match="only test texts, which mustn't be learnt"):
        build(unknown=["clinc150_oos"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"shots": 50}, r"shots is 50, but the class '\w+' has only 3\d distinct"),
        ({"draw": 1}, "picks the texts of `shots`"),
        ({"live_traffic": True}, "needs a `test` table"),
        ({"unknown": [str(SAMPLE / "far.csv")]}, "copies of test and OOD texts"),
    ],
)
def test_a_protocol_that_cannot_be_followed_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        build(**settings)


def pooled(**settings):
    benchmark = Benchmark.parse(settings)
    return build_pool(benchmark, Caps()), benchmark


def keys(table):
    return set(table["text"].map(duplicate_key))


@pytest.fixture(scope="module")
def copied(tmp_path_factory):
    """Every text is there twice, and some are under an unknown class too."""
    table = pd.DataFrame({"text": [f"text {n}" for n in range(2400)], "label": [*range(12)] * 200})
    strays = table[:300].assign(label=table["label"][:300].to_numpy()[::-1])
    file = tmp_path_factory.mktemp("copied") / "mine.csv"
    pd.concat([table, table.assign(text=table["text"].str.upper()), strays]).to_csv(file)
    return pooled(source=str(file), held_out_classes=4, shots=5)


@pytest.mark.parametrize("kind", DRAWN_LOGS)
def test_a_log_has_its_share_of_unknown_texts_and_no_test_or_training_text(copied, kind):
    ((table, log, test),) = draw_trials(*copied, kind, 0)
    assert not keys(log) & (keys(test) | keys(table)) and not keys(table) & keys(test)
    share = {"few_unknown": 0.05, "no_unknown": 0}.get(kind, 0.25)
    assert (~log["is_known"]).mean() == pytest.approx(share, abs=0.002)
    assert log["is_known"].equals(log["label"].isin(table["label"]))
    assert not log["is_labelled"].any() and (len(log) == 1000) == (kind == "small")
    logged, tested = (set(part.query("not is_known")["label"]) for part in (log, test))
    assert bool(logged & tested) == (kind not in ("no_unknown", "other_unknown")) and tested

    again, other = (draw_trials(*copied, kind, draw)[0] for draw in (0, 1))
    assert again.log.equals(log) and not other.log.equals(log) and not other.table.equals(table)
    shots = training_table(build_benchmark(copied[1]))
    assert sorted(table["text"]) == sorted(shots["text"])


def test_a_skewed_log_follows_one_over_the_rank(copied):
    log = draw_trials(*copied, "skewed", 0)[0].log
    shares, law = log.query("is_known")["label"].value_counts(normalize=True), 1 / np.arange(1, 9)
    assert shares.tolist() == pytest.approx(law / law.sum(), abs=0.03)


def test_each_half_of_live_traffic_is_scored_by_a_model_that_had_the_other(support, tmp_path):
    support[::2].to_csv(tmp_path / "train.csv")
    pd.concat([support[1::2]] * 2).to_csv(tmp_path / "test.csv")
    files = {"source": str(tmp_path / "train.csv"), "test": str(tmp_path / "test.csv")}
    live = pooled(**files, ood=[str(SAMPLE / "far.csv")], live_traffic=True)
    first, second = draw_trials(*live, "labelled", 0)
    assert len(first.table) == 200 and len(first.test) + len(second.test) == 500
    for trial, other in ((first, second), (second, first)):
        assert not keys(trial.log) & keys(trial.test) and trial.log.index.equals(other.test.index)
        assert trial.log["is_labelled"].sum() == 150
    assert not draw_trials(*live, "unlabelled", 0)[0].log["is_labelled"].any()
    with pytest.raises(InputError, match="choose from unlabelled, labelled"):
        draw_trials(*live, "standard", 0)


@needs_mirror
def test_the_standard_log_of_banking_is_whole_and_leaves_the_test_set_whole():
    _, log, test = draw_trials(
        *pooled(source="banking50", ood=["banking27"], shots=50), "standard", 0
    )[0]
    assert log["is_known"].value_counts().tolist() == [4000, 1333] and log.index.is_unique
    assert test["is_known"].value_counts().tolist() == [2000, 1080]


@needs_mirror
@pytest.mark.parametrize(
    ("bot", "best"), [("sofmattress", [73.6, 86.9, 71.5]), ("powerplay11", [67.3, 76.6, 75.0])]
)
def test_the_published_systems_are_joined_to_their_texts(bot, best):
    pool, benchmark = pooled(source=bot, ood=[f"{bot}_oos"], live_traffic=True)
    systems = published_predictions(benchmark, pool).groupby("system")
    figures = pd.DataFrame(measure_verdicts(pool[pool["is_test"]], rows) for _, rows in systems)
    assert len(figures) == 5
    assert figures[["accuracy", "auroc", "best_overall"]].max().round(1).tolist() == best

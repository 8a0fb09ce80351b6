"""The public corpora, each read into the columns text, label and split."""

import csv
import gzip
import io
import json
import re
from collections.abc import Callable, Iterable
from zipfile import ZipFile

import pandas as pd

from research.data.download import check_counts, damage_reported, fetch, tar_members
from srlood.splits import hold_out

HINT3_BOTS = ("sofmattress", "powerplay11")
HINT3_UNKNOWN = "NO_NODES_DETECTED"
_CLINC_SPLITS = {"train": "train", "val": "validation", "test": "test"}


def _table(rows: Iterable[Iterable[str]], split: str) -> pd.DataFrame:
    return pd.DataFrame(list(rows), columns=["text", "label"]).assign(split=split)


def _unlabelled(texts: Iterable[str]) -> list[pd.DataFrame]:
    return [_table(((text, "") for text in texts), "test")]


def decoded_lines(content: bytes, encoding: str = "utf-8") -> list[str]:
    return [line.decode(encoding) for line in content.splitlines()]


def _trec() -> list[pd.DataFrame]:
    def read(file: str, split: str) -> pd.DataFrame:
        pairs = (line.split(" ", 1) for line in decoded_lines(fetch(f"trec/{file}"), "latin-1"))
        return _table(((text, label.split(":")[0]) for label, text in pairs), split)

    return [read("train_5500.label", "train"), read("TREC_10.label", "test")]


def _sst2() -> list[pd.DataFrame]:
    with ZipFile(io.BytesIO(fetch("sst2/SST-2.zip"))) as archive:
        parts = [
            _table((line.split("\t") for line in decoded_lines(archive.read(file))[1:]), split)
            for file, split in (("SST-2/train.tsv", "train"), ("SST-2/dev.tsv", "validation"))
        ]
    # Only the test file has these escapes: left in, they would make its texts look unfamiliar.
    test = fetch("sst2/stsa.binary.test").replace(b"-lrb-", b"(").replace(b"-rrb-", b")")
    lines = decoded_lines(re.sub(rb"\\(?=[/*])", b"", test))
    return [*parts, _table((line.split(" ", 1)[::-1] for line in lines), "test")]


def _newsgroups() -> list[pd.DataFrame]:
    members = tar_members(fetch("20ng/20news-18828.tar.gz"), r"20news-18828/([^/]+)/\d+")
    posts = _table(((post.decode("latin-1"), name[1]) for name, post in members), "train")
    check_counts({"all": len(posts)}, {"all": 18_828})
    rest, test = hold_out(posts, len(posts) // 10, seed=0)
    train, validation = hold_out(rest, len(posts) // 10, seed=0)
    return [train, validation.assign(split="validation"), test.assign(split="test")]


def _imdb() -> list[pd.DataFrame]:
    members = tar_members(fetch("imdb/aclImdb_v1.tar.gz"), r"aclImdb/(train|test)/(neg|pos)/.*txt")
    return [
        _table(((review.decode(), name[2]) for name, review in members if name[1] == split), split)
        for split in ("train", "test")
    ]


def _sentence_pairs(files: list[str], first: str, second: str) -> list[pd.DataFrame]:
    pairs = pd.concat(pd.read_parquet(io.BytesIO(fetch(file))) for file in files)
    return _unlabelled(pairs[first] + " " + pairs[second])


def _rte() -> list[pd.DataFrame]:
    return _sentence_pairs(["rte/test-00000-of-00001.parquet"], "sentence1", "sentence2")


def _mnli() -> list[pd.DataFrame]:
    files = [f"mnli/test_{part}-00000-of-00001.parquet" for part in ("matched", "mismatched")]
    return _sentence_pairs(files, "premise", "hypothesis")


def _wmt16() -> list[pd.DataFrame]:
    return _unlabelled(decoded_lines(fetch("wmt16/newstest2016.eng")))


def _multi30k() -> list[pd.DataFrame]:
    parts = ("2016_flickr", "2017_mscoco", "2018_flickr")
    files = (gzip.decompress(fetch(f"multi30k/test_{part}.en.gz")) for part in parts)
    return _unlabelled(line for file in files for line in decoded_lines(file))


def _clinc(splits: dict[str, str]) -> list[pd.DataFrame]:
    content = json.loads(fetch("clinc150/data_full.json"))
    return [_table(content[key], split) for key, split in splits.items()]


def _clinc_part(in_scope: bool, splits: dict[str, str]) -> list[pd.DataFrame]:
    """Every fourth intent, in alphabetical order, is out of scope."""
    tables = _clinc(splits)
    held_out = sorted(set(tables[0]["label"]))[3::4]
    return [table[table["label"].isin(held_out) != in_scope] for table in tables]


def _csv(file: str, split: str) -> pd.DataFrame:
    return _table(list(csv.reader(io.StringIO(fetch(file).decode(), newline="")))[1:], split)


def _banking(in_scope: bool) -> list[pd.DataFrame]:
    intents = decoded_lines(fetch("banking77/in_scope/label"))
    tables = (_csv(f"banking77/{split}.csv", split) for split in ("train", "test"))
    return [table[table["label"].isin(intents) == in_scope] for table in tables]


def _hint3(bot: str, in_scope: bool) -> list[pd.DataFrame]:
    """Its makers wrote the training texts, and its customers typed the test texts."""
    tables = (_csv(f"hint3/{bot}_{split}.csv", split) for split in ("train", "test"))
    return [table[(table["label"] != HINT3_UNKNOWN) == in_scope] for table in tables]


# Each corpus's reader and its published size. 20 Newsgroups has no splits, and checks its own.
CORPORA: dict[str, tuple[Callable[[], list[pd.DataFrame]], dict[str, int] | None]] = {
    "trec": (_trec, {"train": 5_452, "test": 500}),
    "sst2": (_sst2, {"train": 67_349, "validation": 872, "test": 1_821}),
    "20ng": (_newsgroups, None),
    "imdb": (_imdb, {"train": 25_000, "test": 25_000}),
    "rte": (_rte, {"test": 3_000}),
    "mnli": (_mnli, {"test": 19_643}),
    "wmt16": (_wmt16, {"test": 2_999}),
    "multi30k": (_multi30k, {"test": 2_532}),
    "clinc150": (
        lambda: _clinc(_CLINC_SPLITS),
        {"train": 15_000, "validation": 3_000, "test": 4_500},
    ),
    "clinc150_oos": (lambda: _clinc({"oos_test": "test"}), {"test": 1_000}),
    "clinc150_oos_train": (lambda: _clinc({"oos_train": "train"}), {"train": 100}),
    "clinc113": (
        lambda: _clinc_part(True, _CLINC_SPLITS),
        {"train": 11_300, "validation": 2_260, "test": 3_390},
    ),
    "clinc37": (
        lambda: _clinc_part(False, {"train": "train", "test": "test"}),
        {"train": 3_700, "test": 1_110},
    ),
    "banking50": (lambda: _banking(True), {"train": 7_411, "test": 2_000}),
    "banking27": (lambda: _banking(False), {"train": 2_592, "test": 1_080}),
    "sofmattress": (lambda: _hint3("sofmattress", True), {"train": 328, "test": 231}),
    "sofmattress_oos": (lambda: _hint3("sofmattress", False), {"test": 166}),
    "powerplay11": (lambda: _hint3("powerplay11", True), {"train": 471, "test": 275}),
    "powerplay11_oos": (lambda: _hint3("powerplay11", False), {"test": 708}),
}


def load_corpus(name: str) -> pd.DataFrame:
    read, published = CORPORA[name]
    with damage_reported(name):
        corpus = pd.concat(read(), ignore_index=True)
        if published:
            check_counts(corpus["split"].value_counts().to_dict(), published)
    return corpus

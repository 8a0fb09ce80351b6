"""The public data of slot filling: Snips, MIT Restaurant, tweets, and GloVe."""

import io
import re
from itertools import groupby
from zipfile import ZipFile

from research.data.corpora import decoded_lines
from research.data.download import SOURCES, damage_reported, fetch
from srlood.bio import Sentence, reopened
from srlood.text import is_blank

# Their folders, by split. MIT Restaurant has no validation set.
SLOT_CORPORA = {
    "snips": {"train": "train", "validation": "valid", "test": "test"},
    "mit_restaurant": {"train": "train", "test": "test"},
}
_CLUTTER = re.compile(r"RT|@.*|https?:.*|[#:_]")


def load_slot_corpus(name: str) -> dict[str, list[Sentence]]:
    def split(folder: str) -> list[Sentence]:
        words, tags = (decoded_lines(fetch(f"{name}/{folder}/seq.{end}")) for end in ("in", "out"))
        return [Sentence(w.split(), t.split()) for w, t in zip(words, tags, strict=True)]

    return {key: split(folder) for key, folder in SLOT_CORPORA[name].items()}


def load_tweets() -> list[Sentence]:
    """Twitter-2015 and -2017 with their entities, without user names, addresses and RT."""
    tweets = []
    for file in (file for file in SOURCES if file.startswith("twitter/")):
        rows = [line.split("\t") for line in decoded_lines(fetch(file))]
        for is_tweet, group in groupby(rows, lambda row: len(row) == 2):
            pairs = list(group) if is_tweet else []
            kept = [
                (word.lower(), tag)
                for (word, tag), before in zip(pairs, [[""], *pairs], strict=False)
                if not (is_blank(word) or _CLUTTER.fullmatch(word) or before[0] == "@")
            ]
            if len(kept) > 2:
                words, tags = zip(*kept, strict=True)
                tweets.append(Sentence(list(words), reopened(tags)))
    return tweets


def load_glove() -> bytes:
    """The 50-wide vectors, as text: a word and its numbers on each line."""
    with damage_reported("glove"), ZipFile(io.BytesIO(fetch("glove/glove.6B.zip"))) as archive:
        return archive.read("glove.6B.50d.txt")

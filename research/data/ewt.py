"""The English Web Treebank: PropBank's roles joined to Universal Dependencies' words."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pandas as pd

from research.data.download import check_counts, damage_reported, fetch, tar_members

PROPBANK = "ewt/4abade0b53ce4a181e1d98b3518101c1a44d395a.tar.gz"
DEPENDENCIES = "ewt/6e064999a75b9c941c515ce1be98352e6f9831e0.tar.gz"
SENTENCES = {"train": 12_421, "dev": 1_953, "test": 2_049}


@damage_reported("ewt")
def load_ewt() -> pd.DataFrame:
    """A row per sentence: split, words, pos, verbs (word numbers) and BIO tags for each verb."""
    propbank = fetch(PROPBANK)
    split_of = {
        line.replace("/00/", "/").removesuffix(".conllu"): match[1]
        for match, listing in tar_members(propbank, r".*/evaluation/ewt\.(train|dev|test)\.txt")
        for line in listing.decode().split()
    }
    treebank = {
        match[1]: content
        for match, content in tar_members(
            fetch(DEPENDENCIES), r".*/not-to-release/sources/(\w+/.*)\.conllu"
        )
    }
    rows = []
    for match, skeleton in tar_members(propbank, r".*/data/google/ewt/(\w+)/00/(.*)\.gold_skel"):
        document = f"{match[1]}/{match[2]}"
        if document in split_of and document in treebank:
            pairs = zip(
                _sentences(skeleton, None), _sentences(treebank[document], "\t"), strict=False
            )
            joined = (_join(roles, words) for roles, words in pairs)
            rows += [{"split": split_of[document], **row} for row in joined if row]
    check_counts(dict(Counter(row["split"] for row in rows)), SENTENCES)
    return pd.DataFrame(rows)


def _sentences(content: bytes, separator: str | None) -> Iterator[list[list[str]]]:
    for block in re.split(r"\n\s*\n", content.decode().strip()):
        yield [line.split(separator) for line in block.split("\n") if not line.startswith("#")]


def _join(roles: list[list[str]], tokens: list[list[str]]) -> dict[str, Any] | None:
    """None where the two halves disagree on a sentence's words or predicates."""
    tokens = [token for token in tokens if token[0].isdigit()]  # not ranges or empty nodes
    pos = [line[4] for line in roles]
    if pos != [token[4] for token in tokens]:
        return None
    predicates = [number for number, line in enumerate(roles) if line[7] != "-"]
    columns = [_bio(column) for column in zip(*(line[8:] for line in roles), strict=True)]
    frames = list(zip(predicates, columns, strict=False))
    if any(tags[predicate].endswith("C-V") for predicate, tags in frames):
        return None
    frames = [(predicate, tags) for predicate, tags in frames if pos[predicate].startswith("VB")]
    return {
        "words": [token[1] for token in tokens],
        "pos": pos,
        "verbs": [verb for verb, _ in frames],
        "tags": [tags for _, tags in frames],
    }


def _bio(brackets: tuple[str, ...]) -> list[str]:
    tags, inside = [], "O"
    for cell in brackets:
        if cell.startswith("("):
            role = cell[1:].split("*")[0]
            tags.append(f"B-{role}")
            inside = f"I-{role}"
        else:
            tags.append(inside)
        if cell.endswith(")"):
            inside = "O"
    return tags

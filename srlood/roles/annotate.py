"""Texts to A0, V and A1 as character spans, with any back end."""

from collections.abc import Sequence

import pandas as pd
import pyarrow as pa

from srlood.roles.frames import Parser, Span
from srlood.roles.sentences import split_sentences

ROLES = ("a0", "v", "a1")
SCHEMA = pa.schema({"text": pa.string()} | dict.fromkeys(ROLES, pa.list_(pa.list_(pa.int64()))))


def annotate(texts: Sequence[str], parse: Parser) -> pd.DataFrame:
    """A row per text. Each role is the union over all its verbs: sorted, disjoint spans."""
    sentences = [(row, words) for row, text in enumerate(texts) for words in split_sentences(text)]
    parsed = parse([[texts[row][start:end] for start, end in words] for row, words in sentences])
    spans: dict[str, list[list[Span]]] = {role: [[] for _ in texts] for role in ROLES}
    for (row, words), frames in zip(sentences, parsed, strict=True):
        for verb, arg0, arg1 in frames:
            for role, span in zip(ROLES, (arg0, (verb, verb + 1), arg1), strict=True):
                if span:
                    spans[role][row].append((words[span[0]][0], words[span[1] - 1][1]))
    return pd.DataFrame({role: [_union(found) for found in spans[role]] for role in ROLES})


def _union(spans: list[Span]) -> list[list[int]]:
    union: list[list[int]] = []
    for start, end in sorted(spans):
        if union and start < union[-1][1]:
            union[-1][1] = max(union[-1][1], end)
        else:
            union.append([start, end])
    return union

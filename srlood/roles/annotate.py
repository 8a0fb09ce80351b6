"""Texts to A0, V and A1 as character spans, with any back end."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import pandas as pd
import pyarrow as pa

ARGUMENTS = ("ARG0", "ARG1")
Span = tuple[int, int]  # [start, end)


class Frame(NamedTuple):
    """A verb and its arguments, counted in words."""

    verb: int
    arg0: Span | None
    arg1: Span | None

    @classmethod
    def from_tags(cls, verb: int, tags: Sequence[str]) -> "Frame":
        """Read each argument's first run of BIO tags. A run may open with I-, as AllenNLP's can."""
        roles = [tag[2:] for tag in tags]
        spans: list[Span | None] = []
        for argument in ARGUMENTS:
            if argument not in roles:
                spans.append(None)
                continue
            start = roles.index(argument)
            end = start + 1
            while end < len(tags) and tags[end] == f"I-{argument}":
                end += 1
            spans.append((start, end))
        return cls(verb, *spans)


# A back end: sentences, as lists of words, to the frames of each.
Parser = Callable[[list[list[str]]], list[list[Frame]]]


MAX_WORDS = 100  # a longer run with no full stop is cut: work per sentence grows as its cube

_ABBREVIATIONS = "mr|mrs|ms|dr|prof|st|jr|sr|inc|corp|ltd|co|vs|gen|sen|rep|gov|lt|col|sgt"
_WORD = re.compile(
    rf"""
      (?P<stop> \n[^\S\n]*\n | <br\s?/?> )       # a paragraph break
    | (?:https?://|www\.)\S{{0,200}}\w           # an address
    | (?:[a-z]\.){{2,}} | (?:{_ABBREVIATIONS})\.(?=\s) | (?-i:[A-HJ-Z])\.(?=\s)
    | \d+(?:[.,:]\d+)+                           # 1,000.50
    | can(?=not\b) | \w+?(?=n['’]t\b) | n['’]t\b # do|n't
    | ['’](?:s|re|ve|ll|d|m)\b
    | \w+
    | (?P<end> [.!?]+ )
    | -+ | \S
    """,
    re.VERBOSE | re.IGNORECASE,
)
_CLOSERS = "\"'”’)]"


def split_sentences(text: str) -> list[list[Span]]:
    """The spans of each sentence's words."""
    sentences: list[list[Span]] = []
    ended_at: int | None = -1  # where the last sentence ended; None inside a sentence
    for word in _WORD.finditer(text):
        if word["stop"]:
            ended_at = -1
        elif word.start() == ended_at and word[0] in _CLOSERS and len(sentences[-1]) < MAX_WORDS:
            sentences[-1].append(word.span())
            ended_at = word.end()
        else:
            # A stop with no space after it, as in example.com, ends nothing.
            if ended_at not in (None, word.start()) or len(sentences[-1]) >= MAX_WORDS:
                sentences.append([])
            sentences[-1].append(word.span())
            ended_at = word.end() if word["end"] else None
    return sentences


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

"""Sentences and words as character spans, split as in the treebank that the tagger learnt from."""

import re

from srlood.roles.annotate import Span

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

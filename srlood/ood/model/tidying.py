"""What is done to a text before it is encoded, so that a slip or a greeting doesn't reject it."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from tokenizers import Tokenizer

from srlood.ood.model.settings import METHODS, ModelSettings

MAX_WORDS = 50_000  # the commonest of the table
LONG_TEXT = 600  # characters; one word hardly moves a longer text

_WORD = re.compile(r"(?<![\w'’@/])[A-Za-z]{3,20}(?![\w'’@/])")
_SEPARATOR = r"(?:[\s,.!:;–—]|-(?!\w))"  # not that of "hi-fi""
_NAME = r"(?-i:[A-Z][a-z]*\.?(?: [A-Z][a-z]*\.?){0,2})"
_ADDRESSEE = r"(?:there|team|all|everyone|guys|folks|support(?: team)?|sir(?: or madam)?|madam)"
_HELLO = r"(?:hi+|hello|hey|hiya|greetings|good (?:morning|afternoon|evening|day))"
_GREETING = re.compile(
    rf"\A\s*(?:(?:(?:{_HELLO}|dear) {_ADDRESSEE}|(?:{_HELLO}|dear) {_NAME}(?=[,!\n])|{_HELLO}"
    rf"|(?:i )?hope (?:you(?:'re| are)|all is) (?:doing )?well|sorry to bother you|quick question)"
    rf"{_SEPARATOR}+)+",
    re.IGNORECASE,
)
_THANKS = (
    r"(?:(?:many )?thanks|thank you|thx)(?: (?:so|very) much| a lot)?"
    r"(?: in advance| for (?:your|the) help)?"
)
_REGARDS = r"(?:(?:best|kind|warm) )?regards|best wishes|(?:yours )?sincerely|cheers"
# A bare "thanks" must follow a mark: "how do I say thank you" ends in no signature.
_SIGNATURE = re.compile(
    rf"(?:(?<=[,.!?\n])\s*(?:{_THANKS}|{_REGARDS}|best(?=,)|have a (?:nice|good|great) day)"
    rf"(?:{_SEPARATOR}+{_NAME})?|\s(?:{_THANKS}|{_REGARDS}),\s*{_NAME}"
    rf"|\ssent from my \w+(?: \w+)?){_SEPARATOR}*\Z",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Tidier:
    """Apply it alike to the table's texts and to new ones. Its fields are JSON."""

    words: list[str]  # the table's, commonest first
    stripped: list[str]  # patterns, which ignore case

    @classmethod
    def fit(cls, texts: Sequence[str], labels: np.ndarray) -> Self:
        counts = Counter(w for text in texts for w in _WORD.findall(text[:LONG_TEXT].lower()))
        words = [word for word, _ in counts.most_common(MAX_WORDS)]
        return cls(
            words, [p.pattern for p in (_GREETING, _SIGNATURE) if _is_idle(p, texts, labels)]
        )

    def tidy(self, text: str, tokenizer: Tokenizer) -> str:
        """Words of the table, and those that the encoder has one token for, are never respelt."""
        if len(text) > LONG_TEXT:
            return text
        for pattern in self._patterns:
            text = _strip(pattern, text)
        if self._ranks.keys() >= set(map(str.lower, _WORD.findall(text))):
            return text
        return _WORD.sub(lambda match: self._respell(match[0], tokenizer), text)

    def _respell(self, word: str, tokenizer: Tokenizer) -> str:
        lower = word.lower()
        if lower in self._ranks or _is_one_token(lower, tokenizer):
            return word
        return min(self._ranks.keys() & _edits(lower), key=self._ranks.__getitem__, default=word)

    @cached_property
    def _patterns(self) -> list[re.Pattern[str]]:
        return [re.compile(pattern, re.IGNORECASE) for pattern in self.stripped]

    @cached_property
    def _ranks(self) -> dict[str, int]:
        return {word: rank for rank, word in enumerate(self.words)}


def tidier_for(table: pd.DataFrame, settings: ModelSettings) -> Tidier | None:
    if METHODS[settings.method].is_published or not settings.ignore_spelling:
        return None
    return Tidier.fit(table["text"].tolist(), pd.factorize(table["label"])[0])


def _is_one_token(word: str, tokenizer: Tokenizer) -> bool:
    """Tokenizers mark a word's start in three ways."""
    return any(tokenizer.token_to_id(mark + word) is not None for mark in ("", "Ġ", "▁"))


def _strip(part: re.Pattern[str], text: str) -> str:
    """The text without that part, unless fewer than two words would be left."""
    for _ in range(3):  # "Thanks! Regards, Ann. Sent from my phone"
        rest = part.sub("", text, count=1)
        if rest == text or len(rest.split()) < 2:
            break
        text = rest.strip(" \r\n,")
    return text


def _is_idle(part: re.Pattern[str], texts: Sequence[str], labels: np.ndarray) -> bool:
    """False if a class rests on that part: stripping would leave it with a text's mere tail."""
    marked = [len(text) <= LONG_TEXT and _strip(part, text) != text for text in texts]
    counts, sizes = np.bincount(labels, marked), np.bincount(labels)
    others = (counts.sum() - counts) / np.maximum(len(labels) - sizes, 1)
    return not ((counts >= 2) & (counts > 0.5 * sizes) & (others < 0.25)).any()


def _edits(word: str) -> Iterator[str]:
    """Every word that one slip of the finger could have turned into this one."""
    for place in range(len(word) + 1):
        head, tail = word[:place], word[place:]
        yield head + tail[1:]
        yield head + tail[1:2] + tail[:1] + tail[2:]
        for letter in "abcdefghijklmnopqrstuvwxyz":
            yield head + letter + tail
            yield head + letter + tail[1:]

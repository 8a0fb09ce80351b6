"""Text as a slot model reads it: plain words, split the way the training sentences were."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from srlood.bio import Sentence, reopened

WINDOW = 64  # words that a model reads at once
MAX_CHARACTERS = 32  # read of a word
PUNCTUATION = ".,!?;:\"'()[]{}<>*`|“”‘’«»…¿¡—"
CLITICS = ("'s", "n't", "'re", "'ve", "'ll", "'d", "'m")
SYMBOLS = "$€£%#@&+-/"
# Between words: spaces, invisible marks, and emoji with their joiners.
_GAPS = r"\s\x00\u200b\u200d\ufeff\ufe0f\u2600-\u27bf\u2b50\U0001f000-\U0001faff"
_QUOTES = str.maketrans("‘’“”", "''\"\"")


def plain(word: str) -> str:
    """A word as the model reads it, without the spelling that carries no meaning."""
    folded = unicodedata.normalize("NFKC", word[:MAX_CHARACTERS]).lower()
    return folded.translate(_QUOTES)


def without_last_marks(words: list[str]) -> list[str]:
    """People leave out the full stop, and whole corpora do, so the model never reads it."""
    end = len(words)
    while end and not words[end - 1].strip(".?!"):
        end -= 1
    return words[:end]


def as_learnt(sentences: list[Sentence]) -> list[Sentence]:
    """In plain spelling, and in parts that fit the model's window."""

    def parts(words: list[str], tags: list[str]) -> Iterator[Sentence]:
        start, words = 0, without_last_marks(words)
        tags = tags[: len(words)]
        while start < len(words):
            ends = range(start + WINDOW, start, -1)
            end = next((n for n in ends if n >= len(tags) or tags[n][0] != "I"), ends[0])
            yield Sentence(list(map(plain, words[start:end])), reopened(tags[start:end]))
            start = end

    return [part for sentence in sentences for part in parts(*sentence)]


@dataclass(frozen=True)
class Splitter:
    """`marks` are the punctuation, clitics and symbols that training had as words of their own.

    Other punctuation is skipped, since the model can't know that it lies outside a slot. Other
    clitics and symbols stay on their word, as in "john's" and "$5".
    """

    marks: list[str]

    @classmethod
    def like(cls, sentences: list[Sentence]) -> Self:
        outside: Counter[str] = Counter()
        words: Counter[str] = Counter()
        for sentence in sentences:
            words.update(map(plain, sentence.words))
            outside.update(plain(w) for w, tag in zip(*sentence, strict=True) if tag == "O")

        def stands_alone(mark: str) -> bool:
            return 2 * words[mark] > sum(count for word, count in words.items() if mark in word)

        joined = [mark for mark in (*CLITICS, *SYMBOLS) if stands_alone(mark)]
        return cls([mark for mark in PUNCTUATION if outside[mark] > 1] + joined)

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        alone = re.escape(PUNCTUATION + "".join(m for m in self.marks if m in tuple(SYMBOLS)))
        clitics = "|".join(m.replace("'", "['’]") for m in self.marks if m in CLITICS) or "(?!)"
        clitic, letter = rf"(?:{clitics})\b", rf"[^{_GAPS}{alone}]"
        # Inside a word, as in o'clock, 9:30, a.m and 1,000.
        inner = rf"['’.](?={letter})|(?<=\d)[,:](?=\d)"
        word = rf"{letter}(?:(?!{clitic})(?:{letter}|{inner}))*"
        return re.compile(rf"{clitic}|{word}|[{alone}]", re.IGNORECASE)

    def spans(self, text: str) -> list[tuple[int, int]]:
        """The [start, end) of each word."""
        found = [
            word
            for word in self._pattern.finditer(text)
            if word[0] not in PUNCTUATION or plain(word[0]) in self.marks
        ]
        return [word.span() for word in found]

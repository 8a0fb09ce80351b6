"""How taggers of format 1 split a text. They were trained with it, so it never changes."""

import re
from dataclasses import dataclass
from functools import cached_property

from srlood.slots.text import Span, limited, plain

PUNCTUATION = ".,!?;:\"'()[]{}<>*`|“”‘’«»…¿¡—"
CLITICS = ("'s", "n't", "'re", "'ve", "'ll", "'d", "'m")
SYMBOLS = "$€£%#@&+-/"
# Between words: spaces, invisible marks, and emoji with their joiners.
_GAPS = r"\s\x00\u200b\u200d\ufeff\ufe0f\u2600-\u27bf\u2b50\U0001f000-\U0001faff"


@dataclass(frozen=True)
class Format1Splitter:
    marks: list[str]  # the punctuation, clitics and symbols that are words of their own

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        alone = re.escape(PUNCTUATION + "".join(m for m in self.marks if m in tuple(SYMBOLS)))
        clitics = "|".join(m.replace("'", "['’]") for m in self.marks if m in CLITICS) or "(?!)"
        clitic, letter = rf"(?:{clitics})\b", rf"[^{_GAPS}{alone}]"
        # Inside a word, as in o'clock, 9:30, a.m and 1,000.
        inner = rf"['’.](?={letter})|(?<=\d)[,:](?=\d)"
        word = rf"{letter}(?:(?!{clitic})(?:{letter}|{inner}))*"
        return re.compile(rf"{clitic}|{word}|[{alone}]", re.IGNORECASE)

    def spans(self, text: str) -> list[Span]:
        found = (
            word.span()
            for word in self._pattern.finditer(text)
            if word[0] not in PUNCTUATION or plain(word[0]) in self.marks
        )
        return without_last_marks(text, limited(found))


def without_last_marks(text: str, spans: list[Span]) -> list[Span]:
    end = len(spans)
    while end and not text[slice(*spans[end - 1])].strip(".?!"):
        end -= 1
    return spans[:end]

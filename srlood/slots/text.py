"""Text as a slot model reads it. Training, evaluation and prediction all split it here."""

import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice, pairwise
from typing import Self

from srlood.bio import Example, Sentence, reopened, tags_of
from srlood.errors import InputError

log = logging.getLogger(__name__)

Span = tuple[int, int]  # [start, end) in characters

WINDOW = 64  # words that a model reads at once
MAX_WORDS = 100_000  # of one text
MAX_CHARACTERS = 32  # read of a word
COMMAS = frozenset(",;，；、،")
LAST_MARKS = frozenset(".?!…。？！؟")
PUNCTUATION = COMMAS | LAST_MARKS | frozenset(":\"'()[]{}<>*`|“”‘’«»¿¡—：（）「」")
AFFIXES = ("'s", *"$€£%#@&+-/")  # which some corpora write apart
BRACKETS = dict(zip("([{“«（「", ")]}”»）」", strict=True))
_QUOTES = str.maketrans("‘’“”", "''\"\"")

_GAPS = r"\s\x00\u200b\u200d\ufeff\ufe0f"
_MARKS = re.escape("".join(sorted(PUNCTUATION))) + r"\u2600-\u27bf\u2b50\U0001f000-\U0001faff"
_LETTER = f"[^{_GAPS}{_MARKS}]"
# Inside a word, as in o'clock, a.m, 9:30, 1,000 and https://example.org/a?id=7.
_INNER = rf"['’.](?={_LETTER})|(?<=\d):(?=\d)|(?<=\d),(?=\d{{3}}(?!\d))|:(?=//)|\?(?=\w+=)"
_WORD = re.compile(rf"{_LETTER}++(?:(?:{_INNER}){_LETTER}++)*+|(?P<mark>[{_MARKS}])\ufe0f?")


def folded(text: str) -> str:
    """Without the spelling that carries no meaning."""
    return unicodedata.normalize("NFKC", text).lower().translate(_QUOTES)


def plain(word: str) -> str:
    """A word as the model reads it."""
    return folded(word[:MAX_CHARACTERS])


def limited(spans: Iterator[Span]) -> list[Span]:
    kept = list(islice(spans, MAX_WORDS))
    if next(spans, None):
        log.warning("a text is too long: slots are found in its first %s words", f"{MAX_WORDS:,}")
    return kept


def _kind(character: str) -> str:
    """0 for a digit, a for a letter, x for one of a script without case, and a mark for itself."""
    if character.isdigit():
        return "0"
    if unicodedata.category(character)[0] in "LM":
        return "x" if unicodedata.category(character) in ("Lo", "Mn", "Mc") else "a"
    return character.translate(_QUOTES)


@dataclass(frozen=True)
class Splitter:
    """Cuts a text into words and marks, such that each training slot is a run of them.

    A word stays whole, as "john's", "$5" and an address do, unless training shows it apart.
    """

    # Punctuation and emoji that training has. The model can't place others, so they are skipped.
    marks: list[str] = field(default_factory=list)
    # Where words come apart: around a mark, or between two kinds of character, as "0a" in "5pm".
    cuts: list[str] = field(default_factory=list)
    # Words that come apart where no rule can say, as "pizzas" if "pizza" is the slot.
    compounds: dict[str, list[int]] = field(default_factory=dict)
    # A text's last full stop is never read, unless it ends one of these values, as in "inc.".
    endings: list[str] = field(default_factory=list)

    @classmethod
    def like(cls, examples: list[Example]) -> Self:
        cuts, compounds = _cuts_in(examples)
        marks = {plain(m[0]) for e in examples for m in _WORD.finditer(e.text) if m["mark"]}
        marks |= {cut for cut in cuts if len(cut) == 1}
        splitter, endings = cls(sorted(marks), cuts, compounds), set()
        for text, slots in examples:
            for slot in slots:
                if text[slot.end - 1] in LAST_MARKS:
                    words = [text[a:b] for a, b in splitter._all_spans(text) if a < slot.end]
                    endings.add(_ending(words, _last_word(words), len(words)))
        return cls(splitter.marks, cuts, compounds, sorted(endings))

    def spans(self, text: str) -> list[Span]:
        """Of the words that the model reads."""
        spans = limited(self._all_spans(text))
        words = [text[start:end] for start, end in spans]
        end = _last_word(words)
        longest = min(len(words), end + MAX_CHARACTERS)
        kept = (n for n in range(longest, end, -1) if _ending(words, end, n) in self.endings)
        return spans[: next(kept, end)]

    def balanced(self, text: str, start: int, end: int) -> Span:
        """A value's span, with any skipped bracket beside it that closes one inside it."""
        for opening, closing in BRACKETS.items():
            surplus = text.count(opening, start, end) - text.count(closing, start, end)
            if surplus > 0 and text.startswith(closing, end) and plain(closing) not in self.marks:
                end += 1
            if (
                surplus < 0
                and text.endswith(opening, 0, start)
                and plain(opening) not in self.marks
            ):
                start -= 1
        return start, end

    def _all_spans(self, text: str) -> Iterator[Span]:
        for match in _WORD.finditer(text):
            word, (start, end) = match[0], match.span()
            if match["mark"]:
                if word in COMMAS or plain(word) in self.marks:
                    yield start, end
            elif places := self._places_to_cut(word):
                yield from pairwise([start, *(start + place for place in places), end])
            else:
                yield start, end

    def _places_to_cut(self, word: str) -> list[int]:
        places = {place for place in self.compounds.get(word.lower(), ()) if place < len(word)}
        if self.cuts and not (word.isascii() and word.isalpha()):
            for place, (left, right) in enumerate(pairwise(map(_kind, word)), 1):
                if left in self.cuts or right in self.cuts or left + right in self.cuts:
                    places.add(place)
        return sorted(places)


def _last_word(words: list[str]) -> int:
    """How many are left without the last marks, which people and whole corpora leave out."""
    end = len(words)
    while end and words[end - 1] in LAST_MARKS:
        end -= 1
    return end


def _ending(words: list[str], last_word: int, end: int) -> str:
    return "".join(map(plain, words[max(0, last_word - 1) : end]))


def _cuts_in(examples: list[Example]) -> tuple[list[str], dict[str, list[int]]]:
    written = Counter(word for example in examples for word in folded(example.text).split())
    cuts = {
        affix[0]
        for affix in AFFIXES
        if 2 * written[affix] > sum(count for word, count in written.items() if affix in word)
    }
    compounds: dict[str, set[int]] = defaultdict(set)
    for text, slots in examples:
        # For each end of a slot, the character outside it and the one inside.
        ends = {s.start: (s.start - 1, s.start) for s in slots}
        ends |= {s.end: (s.end, s.end - 1) for s in slots}
        for word in _WORD.finditer(text):
            for end in range(word.start() + 1, word.end()):
                if end not in ends or word["mark"]:
                    continue
                kinds = _kind(text[end - 1]) + _kind(text[end])
                marks = [kind for n in ends[end] if (kind := _kind(text[n])) not in "0ax"]
                if marks or kinds not in ("aa", "00"):
                    cuts.add(marks[0] if marks else kinds)
                else:
                    compounds[word[0].lower()].add(end - word.start())
    if compounds:
        shown = [f"{w[: min(p)]}|{w[min(p) :]}" for w, p in islice(compounds.items(), 5)]
        log.warning("slots begin or end inside these words, so check their offsets: %s", shown)
    return sorted(cuts), {word: sorted(places) for word, places in sorted(compounds.items())}


def comma_types(sentences: list[Sentence]) -> list[str]:
    """The slot types whose values hold commas. For the others, a comma ends a value."""
    pairs = (pair for sentence in sentences for pair in zip(*sentence, strict=True))
    return sorted({tag[2:] for word, tag in pairs if word in COMMAS and tag != "O"})


def is_mark(word: str) -> bool:
    return bool((match := _WORD.fullmatch(word)) and match["mark"])


def as_learnt(examples: list[Example]) -> tuple[Splitter, list[Sentence]]:
    """Their splitter, and their words: in plain spelling, in parts that fit the model's window."""
    splitter = Splitter.like(examples)

    def parts(text: str, spans: list[Span], tags: list[str]) -> Iterator[Sentence]:
        start, words = 0, [plain(text[first:last]) for first, last in spans]
        while start < len(words):
            ends = range(start + WINDOW, start, -1)
            end = next((n for n in ends if n >= len(tags) or tags[n][0] != "I"), ends[0])
            yield Sentence(words[start:end], reopened(tags[start:end]))
            start = end

    sentences: list[Sentence] = []
    for text, slots in examples:
        if len(spans := splitter.spans(text)) == MAX_WORDS:
            raise InputError(f"a training text reaches the limit of {MAX_WORDS:,} words: split it")
        sentences += parts(text, spans, tags_of(spans, slots))
    return splitter, sentences

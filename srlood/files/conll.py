"""CoNLL columns as people save them: a word and its tag on each line."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from srlood.bio import TAG, Sentence, checked_sentence
from srlood.errors import InputError
from srlood.files.header import HEADER_WITHIN, column_name

log = logging.getLogger(__name__)

SEPARATORS = "\t;, "  # of two that do equally well, the earlier
LINES_SAMPLED = 2000
_WORD_NAME = re.compile(r"(word|token)s?|text|form")
_TAG_NAME = re.compile(r"(ner[ _]?)?(tag|label|slot)s?")
_SENTENCE_NAME = re.compile(r"(sent|sentence|utterance)[ _-]?(id|idx|index|no|number|#)?")
_REMARK = re.compile(r"#+( |$)")
_TABBED_REMARK = re.compile(r"#\t")  # as in GermEval
_CHUNK = re.compile(r"O|[BIES]-(NP|VP|PP|ADJP|ADVP|SBAR|PRT|CONJP|INTJ|LST|UCP|NC|VC|PC)")


class Line(NamedTuple):
    number: int
    text: str
    cells: list[str]  # none on an empty line


class Columns(NamedTuple):
    width: int
    word: int
    tag: int
    sentence: int | None = None  # an identifier, which a file may have instead of empty lines

    def fit(self, cells: list[str]) -> bool:
        return len(cells) == self.width and bool(TAG.fullmatch(cells[self.tag]))


def read_conll(path: Path) -> Iterator[Sentence]:
    lines, columns = _below_header(_lines(path.read_text(encoding="utf-8-sig").split("\n")))
    columns = columns or _guess_columns(lines, path)

    def sentence(part: list[Line]) -> Sentence:
        words, tags = ([line.cells[n] for line in part] for n in (columns.word, columns.tag))
        return checked_sentence(words, tags, lambda place: f"{path}, line {part[place].number}")

    part: list[Line] = []
    for line in [*lines, Line(0, "", [])]:
        if not part and _is_remark(line, columns):
            continue
        if line.cells and len(line.cells) != columns.width:
            raise InputError(
                f"{path}, line {line.number} should have {columns.width} columns, not "
                f"{len(line.cells)}: a word and its tag, or nothing after a sentence"
            )
        if part and (not line.cells or _opens_another(line, part[0], columns.sentence)):
            yield sentence(part)
            part = []
        part += [line] if line.cells else []


def _is_remark(line: Line, columns: Columns) -> bool:
    """`# O` is the word #, and so is `#<tab>city`, whose tag is malformed."""
    if _TABBED_REMARK.match(line.text) and (columns.word or len(line.cells) != columns.width):
        return not columns.fit(line.cells)
    return bool(_REMARK.match(line.text)) and not columns.fit(line.cells)


def _opens_another(line: Line, first: Line, column: int | None) -> bool:
    return column is not None and line.cells[column] not in ("", first.cells[column])


def _has_tag(cells: list[str]) -> bool:
    return len(cells) > 1 and any(TAG.fullmatch(cell.strip()) for cell in cells)


def _usual_width(rows: Sequence[list[str]]) -> int:
    widths = Counter(len(cells) for cells in rows if _has_tag(cells))
    return widths.most_common(1)[0][0] if widths else 2


def _lines(texts: list[str]) -> list[Line]:
    sample = texts[:LINES_SAMPLED]
    separator = max(SEPARATORS, key=lambda s: sum(_has_tag(text.split(s)) for text in sample))
    width = _usual_width([text.strip().split(separator) for text in sample])

    def cells(text: str) -> list[str]:
        if separator in "\t " and "\t" not in text:  # typed files mix tabs and spaces
            return text.split()
        found = text.rstrip().split("\t" if separator == " " else separator)
        # Spreadsheets quote a cell that holds a separator or a quote. To CoNLL, " is a word.
        paired = '"' in text and not text.count('"') % 2
        if paired and len(quoted := next(csv.reader([text], delimiter=separator))) == width:
            found = quoted
        return [cell.strip() for cell in found] if any(map(str.strip, found)) else []

    numbered = enumerate(texts, 1)
    return [Line(n, text, cells(text)) for n, text in numbered if not text.startswith("-DOCSTART-")]


def _below_header(lines: list[Line]) -> tuple[list[Line], Columns | None]:
    """Without a header row such as `word tag` and the titles above it; and what it names."""
    for place, (_, text, header) in enumerate(lines[:HEADER_WITHIN]):
        words, tags, sentences = (
            [n for n, cell in enumerate(header) if name.fullmatch(column_name(cell))]
            for name in (_WORD_NAME, _TAG_NAME, _SENTENCE_NAME)
        )
        if words and tags and not _REMARK.match(text):
            columns = Columns(len(header), words[-1], tags[-1], next(iter(sentences), None))
            return [line for line in lines[place + 1 :] if line.cells != header], columns
        if _has_tag(header):
            break
    return lines, None


def _guess_columns(lines: list[Line], path: Path) -> Columns:
    """A column of tags, and the first of words. Some corpora put the tag first."""
    rows = [line.cells for line in lines[:LINES_SAMPLED] if not line.text.startswith("#")]
    width = _usual_width(rows)
    columns = [[cells[n] for cells in rows if len(cells) == width] for n in range(width)]
    tagged = [n for n in range(width) if _share([TAG.fullmatch(c) for c in columns[n]]) > 0.5]
    tag = _tag_column(tagged, lines, width, path) if tagged else width - 1

    def holds_words(cells: list[str]) -> bool:
        """Not a count of them, nor what a whole sentence shares, such as its intent."""
        repeats = [a == b for a, b in zip(cells, cells[1:], strict=False)]
        return _share([cell.isdigit() for cell in cells]) < 0.9 and _share(repeats) < 0.3

    others = [n for n in range(width) if n != tag]
    return Columns(width, next((n for n in others if holds_words(columns[n])), others[0]), tag)


def _tag_column(tagged: list[int], lines: list[Line], width: int, path: Path) -> int:
    """The outer one where slots nest, and otherwise the last. Phrases, as in CoNLL-2003, aren't."""
    rows = [line.cells for line in lines if len(line.cells) == width and line.text[0] != "#"]
    marked = {
        n: {row for row, cells in enumerate(rows) if cells[n].upper() != "O"}
        for n in tagged
        if n == tagged[-1] or not all(_CHUNK.fullmatch(cells[n]) for cells in rows)
    }
    outer = [n for n in marked if all(marked[n] >= other for other in marked.values())]
    tag = max(outer or marked)
    if len(marked) > 1:
        log.warning(
            "%s has %d columns of tags: reading column %d, the %s one. To read another, add a "
            "header in which it is `tag`, and the words are `word`",
            *(path, len(marked), tag + 1, "outer" if outer else "last"),
        )
    return tag


def _share(flags: Sequence[object]) -> float:
    return sum(map(bool, flags)) / max(1, len(flags))

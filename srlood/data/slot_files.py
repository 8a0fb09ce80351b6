"""Users' tagged sentences: CoNLL columns, or JSON Lines with words and tags."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from srlood.data.bio import TAG, Sentence, checked_sentence
from srlood.data.header import HEADER_WITHIN, column_name
from srlood.data.tables import json_objects, reading
from srlood.errors import InputError
from srlood.storage import write_text

EXAMPLE = '{"words": ["play", "jazz"], "tags": ["O", "B-genre"]}'
WORD_COLUMNS = {"word", "words", "token", "tokens", "text", "form"}
TAG_COLUMNS = {"tag", "tags", "label", "labels", "slot", "slots"}
SEPARATORS = "\t;, "  # of two that do equally well, the earlier
LINES_SAMPLED = 2000
_REMARK = re.compile(r"-DOCSTART-|#")

Line = tuple[int, list[str]]  # its number, and its cells


def read_sentences(path: Path) -> list[Sentence]:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    with reading(path):
        reader = _json_lines if path.suffix.lower() in (".jsonl", ".ndjson", ".json") else _conll
        sentences = [sentence for sentence in reader(path) if sentence.words]
    if not sentences:
        raise InputError(f"{path} has no sentences")
    return sentences


def read_words_and_tags(path: Path) -> tuple[list[list[str]], list[list[str]]]:
    sentences = read_sentences(path)
    return [s.words for s in sentences], [s.tags for s in sentences]


def write_sentences(path: Path, sentences: list[Sentence]) -> None:
    write_text(path, "".join(json.dumps(sentence._asdict()) + "\n" for sentence in sentences))


def _json_lines(path: Path) -> Iterator[Sentence]:
    def sentence(where: str, record: dict[str, object]) -> Sentence:
        cells = {column_name(key): value for key, value in record.items()}
        if not {"words", "tags"} <= set(cells):
            raise InputError(f"{where} has the keys {list(record)}, but should be like {EXAMPLE}")
        return checked_sentence(cells["words"], cells["tags"], lambda _: where)

    return (sentence(*line) for line in json_objects(path, EXAMPLE))


def _cells(line: str, separator: str) -> list[str]:
    if separator == " " or not line.strip():
        return line.split()
    # Spreadsheets quote a cell that holds a separator or a quote. To CoNLL, a lone " is a word.
    quoted = line.count('"') > 1 and not line.count('"') % 2
    cells = next(csv.reader([line], delimiter=separator)) if quoted else line.split(separator)
    return [cell.strip() for cell in cells] if any(map(str.strip, cells)) else []


def _has_tag(cells: list[str]) -> bool:
    return len(cells) > 1 and any(map(TAG.fullmatch, cells))


def _conll(path: Path) -> Iterator[Sentence]:
    texts = path.read_text(encoding="utf-8-sig").split("\n")
    sample = texts[:LINES_SAMPLED]
    separator = max(SEPARATORS, key=lambda s: sum(_has_tag(_cells(text, s)) for text in sample))
    # Typed files mix tabs and spaces.
    mixed = separator in "\t " and any(text.strip() and "\t" not in text for text in texts)
    lines = [
        (number, _cells(text, " " if mixed and "\t" not in text else separator))
        for number, text in enumerate(texts, 1)
    ]
    lines = _below_header([line for line in lines if not _is_remark(line[1])])
    filled = [line for line in lines if line[1]]
    if not filled:
        return
    word, tag = _columns(path, filled)

    def sentence(part: list[Line]) -> Sentence:
        words, tags = ([cells[column] for _, cells in part] for column in (word, tag))
        return checked_sentence(words, tags, lambda place: f"{path}, line {part[place][0]}")

    for has_cells, part in groupby(lines, lambda line: bool(line[1])):
        if has_cells:
            yield sentence(list(part))


def _is_remark(cells: list[str]) -> bool:
    """ "# O" is the word #, and "#tag B-topic" a hashtag."""
    mark = _REMARK.match(cells[0]) if cells else None
    return bool(mark and (mark[0] != "#" or not any(map(TAG.fullmatch, cells[1:]))))


def _below_header(lines: list[Line]) -> list[Line]:
    """Without a header row such as `word tag`, and the titles above it."""
    for place, (_, cells) in enumerate(lines[:HEADER_WITHIN]):
        names = set(map(column_name, cells))
        if names & WORD_COLUMNS and names & TAG_COLUMNS:
            return [line for line in lines[place + 1 :] if line[1] != cells]
        if _has_tag(cells):
            break
    return lines


def _columns(path: Path, lines: list[Line]) -> tuple[int, int]:
    """The first column of words, and the last of tags. Some corpora put the tag first."""
    width = Counter(len(cells) for _, cells in lines).most_common(1)[0][0]
    for number, cells in lines:
        if len(cells) != width or width < 2:
            raise InputError(
                f"{path}, line {number} has {len(cells)} columns, not {max(width, 2)}: a line "
                "holds one word and its tag, and an empty line ends a sentence"
            )
    columns = list(zip(*(cells for _, cells in lines[:LINES_SAMPLED]), strict=True))
    tagged = [n for n in range(width) if _mostly([TAG.fullmatch(cell) for cell in columns[n]])]
    tag = max(tagged, default=width - 1)
    others = [n for n in range(width) if n != tag]
    # Skips a column that numbers the words or the sentences.
    wordy = [n for n in others if not _mostly([cell.isdigit() for cell in columns[n]])]
    return (wordy or others)[0], tag


def _mostly(flags: Sequence[object]) -> bool:
    return sum(map(bool, flags)) > 0.9 * len(flags)

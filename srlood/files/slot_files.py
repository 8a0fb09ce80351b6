"""Users' tagged sentences: CoNLL columns, or JSON Lines with words and tags."""

import json
from collections.abc import Iterator
from pathlib import Path

from srlood.atomic import write_text
from srlood.bio import Sentence, checked_sentence
from srlood.errors import InputError
from srlood.files.conll import read_conll
from srlood.files.header import column_name
from srlood.files.json_files import ENDINGS, json_records
from srlood.files.tables import reading

LONGEST_LONE_SENTENCE = 100  # words; beyond it, a file has lost its sentence breaks
KEYS = ("words", "tokens"), ("tags", "ner_tags")  # the second of each is Hugging Face's
EXAMPLE = '{"words": ["play", "jazz"], "tags": ["O", "B-genre"]}'


def read_sentences(path: Path) -> list[Sentence]:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if path.suffix.lower() in (".xlsx", ".parquet"):
        raise InputError(
            f"{path}: save it as CSV with a word and its tag in each row, or as .jsonl"
        )
    with reading(path):
        reader = _json_lines if path.suffix.lower() in ENDINGS else read_conll
        sentences = [sentence for sentence in reader(path) if sentence.words]
    if not sentences:
        raise InputError(f"{path} has no sentences")
    if len(sentences) == 1 and (count := len(sentences[0].words)) > LONGEST_LONE_SENTENCE:
        raise InputError(
            f"{path} is one sentence of {count:,} words: put an empty line after each sentence, "
            "or name the columns in a header such as `sentence_id word tag`"
        )
    return sentences


def read_words_and_tags(path: Path) -> tuple[list[list[str]], list[list[str]]]:
    sentences = read_sentences(path)
    return [s.words for s in sentences], [s.tags for s in sentences]


def write_sentences(path: Path, sentences: list[Sentence]) -> None:
    write_text(path, "".join(json.dumps(sentence._asdict()) + "\n" for sentence in sentences))


def _json_lines(path: Path) -> Iterator[Sentence]:
    def sentence(where: str, record: dict[str, object]) -> Sentence:
        cells = {column_name(key): value for key, value in record.items()}
        words, tags = ([cells[key] for key in keys if key in cells] for keys in KEYS)
        if not (words and tags):
            raise InputError(f"{where} has the keys {list(record)}, but should be like {EXAMPLE}")
        return checked_sentence(words[0], tags[0], lambda _: where)

    return (sentence(*line) for line in json_records(path, EXAMPLE))


def has_words_and_tags(path: Path) -> bool:
    """Whether a JSON file's first record has them, where other files have a text and spans."""
    with reading(path):
        _, record = next(json_records(path, EXAMPLE), ("", {}))
    names = set(map(column_name, record))
    return bool(names & set(KEYS[0]) and (names & set(KEYS[1]) or "text" not in names))

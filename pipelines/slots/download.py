"""A data set's training, validation and test sentences, with no sentence in two of them."""

from collections import Counter
from pathlib import Path

import pandas as pd

from pipelines.slots.params import Params, run_stage, split_file
from research.data.slot_corpora import SLOT_CORPORA, load_slot_corpus
from research.params import KNOWN_SPLITS, check_watched
from srlood.bio import Sentence
from srlood.errors import InputError
from srlood.files.slot_files import read_sentences, write_sentences
from srlood.slots.splits import fresh_validation, not_among
from srlood.splits import hold_out

MAX_HELD_OUT = 1000


def read_folder(folder: Path) -> dict[str, list[Sentence]]:
    check_watched([folder])
    files = [file for file in sorted(folder.glob("*")) if file.stem.lower() in KNOWN_SPLITS]
    splits = {file.stem.lower(): read_sentences(file) for file in files}
    if len(splits) < len(files) or not {"train", "test"} <= set(splits):
        raise InputError(f"{folder} must hold one train.*, one test.* and at most one validation.*")
    return splits


def split_validation(
    sentences: list[Sentence], validation: list[Sentence] | None, seed: int
) -> tuple[list[Sentence], list[Sentence]]:
    """(training, validation): the given validation sentences, or else a tenth of the others."""
    if validation is None:
        # A sentence's class is its rarest tag, so that training keeps every slot type.
        counts = Counter(tag for sentence in sentences for tag in sentence.tags if tag[0] == "B")
        labels = [
            min((t for t in s.tags if t in counts), key=counts.__getitem__, default="O")
            for s in sentences
        ]
        table = pd.DataFrame({"text": [s.text for s in sentences], "label": labels})
        kept, held = hold_out(table, min(len(sentences) // 10, MAX_HELD_OUT), seed)
        sentences, validation = ([sentences[row] for row in part.index] for part in (kept, held))
    return sentences, fresh_validation(validation, sentences)


def main(params: Params, dataset: str) -> None:
    source = params.datasets[dataset].source
    given = load_slot_corpus(source) if source in SLOT_CORPORA else read_folder(Path(source))
    test = given.pop("test")
    fresh = {split: not_among(sentences, test) for split, sentences in given.items()}
    parts = (*split_validation(fresh["train"], fresh.get("validation"), seed=0), test)
    for split, sentences in zip(KNOWN_SPLITS, parts, strict=True):
        write_sentences(split_file(dataset, split), sentences)


if __name__ == "__main__":
    run_stage(main)

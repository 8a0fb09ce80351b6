"""A data set's training, validation and test sentences, with no sentence in two of them."""

from pathlib import Path

from pipelines.slots.params import Params, run_stage, split_file
from research.data.slot_corpora import SLOT_CORPORA, load_slot_corpus
from research.params import KNOWN_SPLITS, check_watched
from srlood.bio import Sentence
from srlood.errors import InputError
from srlood.files.slot_files import read_sentences, write_sentences
from srlood.slots.splits import not_among, split_validation


def read_folder(folder: Path) -> dict[str, list[Sentence]]:
    check_watched([folder])
    files = [file for file in sorted(folder.glob("*")) if file.stem.lower() in KNOWN_SPLITS]
    splits = {file.stem.lower(): read_sentences(file) for file in files}
    if len(splits) < len(files) or not {"train", "test"} <= set(splits):
        raise InputError(f"{folder} must hold one train.*, one test.* and at most one validation.*")
    return splits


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

"""The corpus that BART adapts to. A stage of its own, so that other data's changes spare BART."""

from pathlib import Path
from random import Random

from pipelines.slots.params import CORPUS, Params, run_stage
from research.data.slot_corpora import load_tweets
from research.params import check_watched
from srlood.files.slot_files import read_sentences, write_sentences


def main(params: Params) -> None:
    text = []
    if settings := params.run.adapt:
        if settings.text == "twitter":
            text = load_tweets()
        else:
            check_watched([Path(settings.text)])
            text = read_sentences(Path(settings.text))
        text = Random(0).sample(text, min(len(text), settings.max_texts or len(text)))
    write_sentences(CORPUS, text)


if __name__ == "__main__":
    run_stage(main)

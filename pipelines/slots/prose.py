"""The text that BART adapts to. A stage of its own, so that other data's changes spare BART."""

from pathlib import Path
from random import Random

from pipelines.slots.params import PROSE, Params, run_stage
from research.data.slot_corpora import load_tweets
from srlood.files.slot_files import read_sentences, write_sentences


def main(params: Params) -> None:
    text = []
    if settings := params.run.adapt:
        text = load_tweets() if settings.text == "twitter" else read_sentences(Path(settings.text))
        text = Random(0).sample(text, min(len(text), settings.max_texts or len(text)))
    write_sentences(PROSE, text)


if __name__ == "__main__":
    run_stage(main)

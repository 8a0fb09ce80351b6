"""BART, trained further to restore the entities of informal text."""

from pathlib import Path
from random import Random

from pipelines.slots.params import INFILLER, Params, run_stage
from srlood.data.slot_corpora import load_tweets
from srlood.data.slot_files import read_sentences
from srlood.slots.infill import Infiller
from srlood.storage import atomic_folder


def main(params: Params) -> None:
    settings = params.run.adapt
    text = load_tweets() if settings.text == "twitter" else read_sentences(Path(settings.text))
    text = Random(0).sample(text, min(len(text), settings.max_texts or len(text)))
    infiller = Infiller.load(settings.model)
    infiller.adapt(text, settings)
    with atomic_folder(INFILLER) as draft:
        infiller.save(draft)


if __name__ == "__main__":
    run_stage(main)

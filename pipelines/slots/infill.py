"""A slot-level variant of each training sentence, written once for all runs."""

from pipelines.slots.params import INFILLER, Params, run_stage, sentences, split_file
from srlood.data.slot_files import write_sentences
from srlood.slots.infill import Infiller
from srlood.slots.settings import SlotSettings
from srlood.slots.variants import as_learnt


def main(params: Params, dataset: str) -> None:
    settings = SlotSettings(open_types=params.datasets[dataset].open_types)
    training = as_learnt(sentences(dataset, "train"))
    refilled = Infiller.load(str(INFILLER)).refill(training, settings)
    write_sentences(split_file(dataset, "train", "fillings"), refilled)


if __name__ == "__main__":
    run_stage(main)

"""A slot-level variant of each training sentence, written once for all runs."""

from pipelines.slots.params import INFILLER, Params, leave_unused, run_stage, sentences, split_file
from srlood.data.slot_files import write_sentences
from srlood.slots.bart import Bart
from srlood.slots.infill import refill
from srlood.slots.variants import as_learnt


def main(params: Params, dataset: str) -> None:
    output = split_file(dataset, "train", "fillings")
    if not params.run.adapt:
        leave_unused(output.parent)
        return
    training = as_learnt(sentences(dataset, "train"))
    options = params.datasets[dataset].open_types, params.infill.teach_on
    write_sentences(output, refill(Bart.load(str(INFILLER)), training, *options, seed=0))


if __name__ == "__main__":
    run_stage(main)

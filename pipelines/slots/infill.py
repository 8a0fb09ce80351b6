"""A slot-level variant of each training sentence, written once for all runs."""

from pipelines.slots.params import INFILLER, Params, leave_unused, run_stage, sentences, split_file
from srlood.bio import as_example
from srlood.files.slot_files import write_sentences
from srlood.slots.infilling.bart import Bart, refill
from srlood.slots.text import as_learnt


def main(params: Params, dataset: str) -> None:
    output = split_file(dataset, "train", "fillings")
    if not params.run.adapt:
        leave_unused(output.parent)
        return
    _, training = as_learnt(list(map(as_example, sentences(dataset, "train"))))
    bart = Bart.load(str(INFILLER), params.run.adapt.device)
    open_types = params.datasets[dataset].open_types
    refilled = refill(bart, training, open_types, typed_examples=params.infill.lesson_size)
    write_sentences(output, refilled)


if __name__ == "__main__":
    run_stage(main)

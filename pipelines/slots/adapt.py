"""BART, trained further to restore the entities of informal text."""

from pipelines.slots.params import CORPUS, INFILLER, Params, leave_unused, run_stage
from srlood.atomic import atomic_folder
from srlood.files.slot_files import read_sentences
from srlood.slots.infilling.bart import Bart, adapt


def main(params: Params) -> None:
    if not (settings := params.run.adapt):
        leave_unused(INFILLER)
        return
    bart = Bart.load(settings.model, settings.device)
    adapt(bart, read_sentences(CORPUS), settings)
    with atomic_folder(INFILLER) as draft:
        bart.save(draft)


if __name__ == "__main__":
    run_stage(main)

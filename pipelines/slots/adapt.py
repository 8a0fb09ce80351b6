"""BART, trained further to restore the entities of informal text."""

from pipelines.slots.params import INFILLER, PROSE, Params, leave_unused, run_stage
from srlood.files.slot_files import read_sentences
from srlood.atomic import atomic_folder
from srlood.slots.adapt import adapt
from srlood.slots.bart import Bart


def main(params: Params) -> None:
    if not (settings := params.run.adapt):
        leave_unused(INFILLER)
        return
    bart = Bart.load(settings.model)
    adapt(bart, read_sentences(PROSE), settings)
    with atomic_folder(INFILLER) as draft:
        bart.save(draft)


if __name__ == "__main__":
    run_stage(main)

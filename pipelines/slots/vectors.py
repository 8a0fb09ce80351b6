"""GloVe, if the backbone is the BiLSTM. The transformer needs no such download."""

from pipelines.slots.params import GLOVE, Params, leave_unused, run_stage
from research.data.slot_corpora import load_glove
from srlood.atomic import atomic_folder


def main(params: Params) -> None:
    if params.run.train.backbone != "bilstm":
        leave_unused(GLOVE.parent)
        return
    with atomic_folder(GLOVE.parent) as draft:
        (draft / GLOVE.name).write_bytes(load_glove())


if __name__ == "__main__":
    run_stage(main)

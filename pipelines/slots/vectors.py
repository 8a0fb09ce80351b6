"""GloVe, if the backbone is the BiLSTM. The transformer needs no such download."""

from pipelines.slots.params import GLOVE, Params, run_stage
from srlood.data.slot_corpora import load_glove
from srlood.storage import atomic_folder


def main(params: Params) -> None:
    with atomic_folder(GLOVE.parent) as draft:
        if params.run.train.backbone == "bilstm":
            (draft / GLOVE.name).write_bytes(load_glove())
        else:  # DVC warns of an empty folder at every stage
            (draft / "none.txt").write_text("This backbone needs no word vectors.\n")


if __name__ == "__main__":
    run_stage(main)

"""One run's tagger. A killed run goes on from its last whole epoch."""

from pipelines.slots.params import HERE, Params, Run, run_stage, sentences
from srlood.atomic import atomic_folder
from srlood.slots.folder import SLOTS
from srlood.slots.settings import METHODS
from srlood.slots.train import train_slots
from stages.running import checkpoint_for


def main(params: Params, run: Run) -> None:
    settings, infill = params.train_settings(run), METHODS[run.method].infill
    item = {"dataset": run.dataset, "run.reads": "fillings" if infill else "texts"}
    checkpoint = checkpoint_for(HERE / "dvc.yaml", run.name, settings, **item)
    training, validation = (sentences(run.dataset, split) for split in ("train", "validation"))
    refilled = sentences(run.dataset, "train", "fillings") if infill else None
    model = train_slots(training, validation, settings, refilled, checkpoint)
    with atomic_folder(run.model) as draft:
        model.save(draft / SLOTS)
    checkpoint.unlink(missing_ok=True)


if __name__ == "__main__":
    run_stage(main)

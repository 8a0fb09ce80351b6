"""One run's tagger. A killed run goes on from its last whole epoch."""

from pipelines.slots.params import Params, Run, run_stage, sentences
from srlood.bio import as_example
from srlood.persistence import SLOT_TAGGER, SLOTS
from srlood.slots.model.training import TrainingData, train_slots
from srlood.slots.settings import METHODS


def main(params: Params, run: Run) -> None:
    training, validation = (
        list(map(as_example, sentences(run.dataset, split))) for split in ("train", "validation")
    )
    refilled = sentences(run.dataset, "train", "fillings") if METHODS[run.method].infill else None
    data, checkpoint = TrainingData(training, validation, refilled), params.checkpoint(run)
    model = train_slots(data, params.train_settings(run), checkpoint)
    SLOT_TAGGER.save({SLOTS: model.to_part()}, run.model)
    checkpoint.unlink(missing_ok=True)


if __name__ == "__main__":
    run_stage(main)

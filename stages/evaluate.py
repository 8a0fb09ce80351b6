"""One run's figures, for each scorer and each OOD set."""

from research.reports.results import Splits, measure_run
from srlood.atomic import write_json
from srlood.ood.model.features import Features
from srlood.ood.scoring.decider import Decider, ScoringSettings
from srlood.persistence import SCORING, read_part
from stages.fit import examples
from stages.params import Params, Run, run_stage


def main(params: Params, run: Run) -> None:
    training, validation, test = (examples(run, split) for split in ("train", "validation", "test"))
    ood, ood_sets = Features.load(run.features("ood")), run.texts("ood")["label"].to_numpy()
    splits = Splits(training, validation, test, ood, ood_sets)
    decider = Decider.from_part(read_part(run.model / SCORING))
    write_json(run.result, measure_run(decider, splits, ScoringSettings.parse(params.fit)))


if __name__ == "__main__":
    run_stage(main)

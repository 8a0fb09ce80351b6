"""One run's figures, for each scorer and each OOD set."""

from research.reports.results import TestData, measure_run
from srlood.atomic import write_json
from srlood.ood.model.features import Features
from srlood.ood.scoring.decider import Decider
from srlood.persistence import SCORING, read_part
from stages.fit import examples, scoring_data
from stages.params import Params, Run, run_stage


def main(params: Params, run: Run) -> None:
    ood, ood_sets = Features.load(run.features("ood")), run.texts("ood")["label"].to_numpy()
    test = TestData(examples(run, "test"), ood, ood_sets)
    decider = Decider.from_part(read_part(run.model / SCORING))
    write_json(run.result, measure_run(run.method, decider, scoring_data(run), test))


if __name__ == "__main__":
    run_stage(main)

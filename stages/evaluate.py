"""One run's figures, for each scorer and each OOD set."""

from research.reports.results import measure_run
from srlood.ood.folder import CLASSIFIER, SCORING
from srlood.ood.model.features import Features
from srlood.ood.scoring.decider import Decider
from srlood.atomic import write_json
from srlood.persistence import read_manifest
from stages.params import Params, Run, run_stage


def main(params: Params, run: Run) -> None:
    test, ood = (
        (run.texts(split), Features.load(run.features(split))) for split in ("test", "ood")
    )
    classes = read_manifest(run.model / CLASSIFIER)["classes"]
    scoring = Decider.load(run.model / SCORING)
    write_json(run.result, measure_run(scoring, classes, run.texts("train"), test, ood))


if __name__ == "__main__":
    run_stage(main)

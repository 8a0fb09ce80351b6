"""One run's figures, for each scorer and each OOD set."""

from srlood.ood.features import Features
from srlood.ood.folder import CLASSIFIER, SCORING
from srlood.ood.results import measure_run
from srlood.ood.scoring import Scoring
from srlood.storage import read_manifest, write_json
from stages.params import Params, Run, run_stage


def main(params: Params, run: Run) -> None:
    test, ood = (
        (run.texts(split), Features.load(run.features(split))) for split in ("test", "ood")
    )
    classes = read_manifest(run.model / CLASSIFIER)["classes"]
    scoring = Scoring.load(run.model / SCORING)
    write_json(run.result, measure_run(scoring, classes, run.texts("train"), test, ood))


if __name__ == "__main__":
    run_stage(main)

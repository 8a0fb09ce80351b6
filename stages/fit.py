"""The scorers and the threshold, which make a run's folder a whole detector."""

from srlood.data.splits import classes_of
from srlood.ood.features import Features
from srlood.ood.folder import SCORING, TAGGER
from srlood.ood.scoring import Scoring
from srlood.roles.tagger import RoleTagger
from srlood.storage import atomic_folder
from stages.params import Params, Run, run_stage


def main(params: Params, run: Run) -> None:
    training, validation = (
        (run.texts(split), Features.load(run.features(split))) for split in ("train", "validation")
    )
    scoring = Scoring.fit(training, validation, classes_of(training[0]), params.fit)
    with atomic_folder(run.model / SCORING) as draft:
        scoring.save(draft)
        # A model that learnt from another back end's roles would score wrongly with ours.
        if params.annotate.backend == "builtin" or not params.train_settings(run).uses_roles:
            RoleTagger.pretrained().save(draft / TAGGER.name)


if __name__ == "__main__":
    run_stage(main)

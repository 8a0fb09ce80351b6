"""The scorers and the threshold, which make a run's folder a whole detector."""

from srlood.ood.folder import SCORING, TAGGER
from srlood.ood.model.features import Features
from srlood.ood.scoring.decider import Decider
from srlood.atomic import atomic_folder
from srlood.roles.tagger import RoleTagger
from srlood.splits import classes_of
from stages.params import Params, Run, run_stage


def main(params: Params, run: Run) -> None:
    training, validation = (
        (run.texts(split), Features.load(run.features(split))) for split in ("train", "validation")
    )
    scoring = Decider.fit(training, validation, classes_of(training[0]), params.fit)
    with atomic_folder(run.model / SCORING) as draft:
        scoring.save(draft)
        # A model that learnt from another back end's roles would score wrongly with ours.
        if params.annotate.backend == "builtin" or not params.train_settings(run).uses_roles:
            RoleTagger.pretrained().save(draft / TAGGER.name)


if __name__ == "__main__":
    run_stage(main)

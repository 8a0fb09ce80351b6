"""The deciding scorer and its threshold, which make a run's folder a whole detector."""

from research.params import parse_section
from srlood.ood.model.features import Features
from srlood.ood.scoring.decider import Decider, ScoringSettings
from srlood.ood.scoring.scorers import Examples
from srlood.persistence import CLASSIFIER, SCORING, read_part, save_part
from srlood.roles.stored import StoredTagger
from srlood.splits import class_numbers, classes_of
from stages.params import Params, Run, run_stage


def examples(run: Run, split: str) -> Examples:
    labels = class_numbers(run.texts(split)["label"], classes_of(run.texts("train")))
    return Examples(Features.load(run.features(split)), labels)


def main(params: Params, run: Run) -> None:
    settings = parse_section(ScoringSettings, params.fit, "fit")
    part = Decider.fit(examples(run, "train"), examples(run, "validation"), settings).to_part()
    # A model that learnt from another back end's roles would score wrongly with ours.
    if params.train_settings(run).uses_roles and params.annotate.backend == "builtin":
        part = StoredTagger(device="cpu").added_to(part)
    save_part(part.following(read_part(run.model / CLASSIFIER)), run.model / SCORING)


if __name__ == "__main__":
    run_stage(main)

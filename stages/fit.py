"""The deciding scorer and its threshold, which make a run's folder a whole detector."""

from research.params import parse_section
from srlood.ood.model.class_names import class_names
from srlood.ood.model.features import Features
from srlood.ood.scoring.decider import Decider, ScoringSettings
from srlood.ood.scoring.held_out import ScoringData
from srlood.ood.scoring.scorers import Examples
from srlood.persistence import CLASSIFIER, SCORING, read_part, save_part
from srlood.roles.stored import StoredTagger
from srlood.splits import class_numbers, classes_of
from stages.params import Params, Run, run_stage


def examples(run: Run, split: str) -> Examples:
    classes = classes_of(run.texts("train"))
    table = class_names(classes) if split == "names" else run.texts(split)
    return Examples(Features.load(run.features(split)), class_numbers(table["label"], classes))


def scoring_data(run: Run) -> ScoringData:
    """The instant model holds nothing out: to it, train and validation are one table."""
    training, validation, names = (examples(run, s) for s in ("train", "validation", "names"))
    unknown = Features.load(run.features("unknown"))
    return ScoringData(training, validation, names, unknown, [], run.method != "instant")


def main(params: Params, run: Run) -> None:
    settings = parse_section(ScoringSettings, params.fit, "fit")
    part = Decider.fit(scoring_data(run), settings)[0].to_part()
    # A model that learnt from another back end's roles would score wrongly with ours.
    if params.train_settings(run).uses_roles and params.annotate.backend == "builtin":
        part = StoredTagger(device="cpu").added_to(part)
    save_part(part.following(read_part(run.model / CLASSIFIER)), run.model / SCORING)


if __name__ == "__main__":
    run_stage(main)

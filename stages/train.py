"""One run's classifier. A killed run goes on from its last whole epoch."""

from srlood.ood.model.train import train_classifier
from srlood.persistence import CLASSIFIER, save_part
from srlood.splits import TrainingData
from stages.params import Params, Run, run_stage


def main(params: Params, run: Run) -> None:
    data = TrainingData(run.annotated("train"), run.annotated("validation"))
    checkpoint = params.checkpoint(run)
    classifier = train_classifier(data, params.train_settings(run), checkpoint)
    save_part(classifier.to_part(), run.model / CLASSIFIER)
    checkpoint.unlink(missing_ok=True)


if __name__ == "__main__":
    run_stage(main)

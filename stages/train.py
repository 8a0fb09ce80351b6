"""One run's classifier. A killed run goes on from its last whole epoch."""

import pandas as pd

from srlood.ood.model.instant import instant_classifier
from srlood.persistence import CLASSIFIER, save_part
from srlood.splits import TrainingData
from stages.params import Params, Run, run_stage


def main(params: Params, run: Run) -> None:
    data = TrainingData(run.annotated("train"), run.annotated("validation"))
    settings, checkpoint = params.train_settings(run), params.checkpoint(run)
    if run.method == "instant":
        classifier = instant_classifier(pd.concat(data), settings)
    else:
        from srlood.ood.model.train import train_classifier  # here, since torch is slow to import

        classifier = train_classifier(data, settings, checkpoint)
    save_part(classifier.to_part(), run.model / CLASSIFIER)
    checkpoint.unlink(missing_ok=True)


if __name__ == "__main__":
    run_stage(main)

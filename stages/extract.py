"""Logits and features of every split."""

from srlood.data.benchmark import SPLITS
from srlood.ood.classifier import Classifier
from srlood.ood.folder import CLASSIFIER
from stages.params import Params, Run, run_stage


def main(params: Params, run: Run) -> None:
    classifier = Classifier.load(run.model / CLASSIFIER)
    for split in SPLITS:
        classifier.extract(classifier.inputs(run.annotated(split))).save(run.features(split))


if __name__ == "__main__":
    run_stage(main)

"""Logits and features of every split."""

from research.params import SPLITS
from srlood.ood.model.classifier import load_classifier
from srlood.persistence import CLASSIFIER, read_part
from stages.params import Params, Run, run_stage


def main(params: Params, run: Run) -> None:
    classifier = load_classifier(read_part(run.model / CLASSIFIER), params.run.train.device)
    for split in SPLITS:
        classifier.extract(classifier.inputs(run.annotated(split))).save(run.features(split))


if __name__ == "__main__":
    run_stage(main)

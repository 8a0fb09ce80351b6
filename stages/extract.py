"""Logits and features of every split."""

from research.data.benchmark import SPLITS
from srlood.ood.folder import CLASSIFIER
from srlood.ood.model.torch_classifier import TorchClassifier
from stages.params import Params, Run, run_stage


def main(params: Params, run: Run) -> None:
    classifier = TorchClassifier.load(run.model / CLASSIFIER)
    for split in SPLITS:
        classifier.extract(classifier.inputs(run.annotated(split))).save(run.features(split))


if __name__ == "__main__":
    run_stage(main)

"""Logits and features of every split, of the unknown examples and of the classes' names."""

from research.params import SPLITS
from srlood.ood.model.class_names import class_names
from srlood.ood.model.classifier import load_classifier
from srlood.persistence import CLASSIFIER, read_part
from stages.params import Params, Run, run_stage


def main(params: Params, run: Run) -> None:
    classifier = load_classifier(read_part(run.model / CLASSIFIER), params.run.train.device)
    tables = {split: run.annotated(split) for split in SPLITS}
    tables |= {"unknown": run.texts("unknown"), "names": class_names(classifier.classes)}
    for name, table in tables.items():
        classifier.features_of(table).save(run.features(name))


if __name__ == "__main__":
    run_stage(main)

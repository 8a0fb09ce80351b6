"""srlood's own commands, with their defaults."""

import sys

from srlood import Detector
from srlood.cli import main


def command(*arguments):
    sys.argv = ["srlood", *map(str, arguments)]
    main()


def fit(folder):
    command("fit", folder / "train.csv", "--out", folder / "model")


def export(folder):
    command("export", folder / "model", "--out", folder / "export")


def load(model):
    detector = Detector.load(model)
    return lambda texts: [
        (row["label"], row["score"], row["is_ood"]) for row in detector.predict_records(texts)
    ]

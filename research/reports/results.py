"""What one run of a study achieved, as plain values that can be stored and averaged."""

from typing import Any

import numpy as np
import pandas as pd

from research.reports.habits import habit_scores
from srlood.ood.model.features import Features
from srlood.ood.reference import Reference
from srlood.ood.scoring import metrics
from srlood.ood.scoring.decider import Decider
from srlood.ood.scoring.scorers import SCORERS, in_parts, similarities
from srlood.splits import class_numbers
from srlood.text import Label

ROC_POINTS = np.array([0, 0.5, 1, 2, 3, 5, 7.5, 10, 15, 20, 30, 40, 50, 75, 100])  # percent


def _nearest_label(reference: Reference, texts: Features) -> np.ndarray:
    return reference["labels"][similarities(reference, texts, "untuned").argmax(1)]


def measure_run(
    scoring: Decider,
    classes: list[Label],
    training: pd.DataFrame,
    test: tuple[pd.DataFrame, Features],
    ood: tuple[pd.DataFrame, Features],
) -> dict[str, Any]:
    """The OOD table's label is the name of each text's set. Figures are in percent."""
    truth, set_names = class_numbers(test[0]["label"], classes), ood[0]["label"].to_numpy()
    nearest = in_parts(_nearest_label, scoring.reference, test[1])
    result: dict[str, Any] = {
        "accuracy": 100 * np.mean(test[1].logits.argmax(1) == truth),
        "untuned_accuracy": 100 * np.mean(nearest == truth),
        "pairs": [],
        "roc": {},
    }
    scored = {name: [scoring.score(split[1], name) for split in (test, ood)] for name in SCORERS}
    habits = [habit_scores(training["text"], split[0]["text"]) for split in (test, ood)]
    for scorer, (known, unknown) in (*scored.items(), ("habits", habits)):
        sets = {name: unknown[set_names == name] for name in pd.unique(set_names)}
        for name, scores in sets.items():
            figures = {"auroc": metrics.auroc(known, scores), "far95": metrics.far95(known, scores)}
            result["pairs"].append({"scorer": scorer, "ood_set": name, **figures})
        curves = [metrics.roc(known, scores, ROC_POINTS) for scores in sets.values()]
        result["roc"][scorer] = dict(zip(map(str, ROC_POINTS), np.mean(curves, 0), strict=True))
        if scorer == scoring.scorer:
            result["known_rejected"] = 100 * scoring.calibration.rejects(known).mean()
            result["histograms"] = metrics.histograms({"known": known, **sets})
    return result

"""What one run of a study achieved, as plain values that can be stored and averaged."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from research.reports.habits import habit_scores
from srlood.ood.model.features import Features, unit
from srlood.ood.model.settings import METHODS, MethodName
from srlood.ood.scoring import metrics
from srlood.ood.scoring.decider import Decider
from srlood.ood.scoring.held_out import ScoringData, fit_scorer
from srlood.ood.scoring.neighbours import nearest
from srlood.ood.scoring.scorers import SCORERS, Examples

ROC_POINTS = np.array([0, 0.5, 1, 2, 3, 5, 7.5, 10, 15, 20, 30, 40, 50, 75, 100])  # percent


class TestData(NamedTuple):
    known: Examples
    ood: Features
    ood_sets: np.ndarray  # the name of each OOD text's set


def measure_run(
    method: MethodName, decider: Decider, data: ScoringData, test_data: TestData
) -> dict[str, Any]:
    """Figures in percent, for the run's own scorer and for every other on the same features."""
    (test, truth), ood, set_names = test_data
    training, own = data.training, decider.scorer
    scorers = {own.name: own}
    if test.is_tuned:
        others = (kind for kind in SCORERS.values() if not isinstance(own, kind))
        scorers |= {kind.name: fit_scorer(kind, data, type(own))[0] for kind in others}
    else:
        scorers["knn"] = SCORERS["knn"].fit(training)
    scored = {name: [s.score(t).astype(float) for t in (test, ood)] for name, s in scorers.items()}
    judgement = decider.judge(test)
    # A published method is judged by its own classifier, whichever scorer decides.
    outputs = test.logits if METHODS[method].is_published else judgement.probabilities
    scored["habits"] = [habit_scores(training.features.texts, texts.texts) for texts in (test, ood)]
    closest = nearest(unit(test.untuned), unit(training.features.untuned)).rows[:, 0]
    result: dict[str, Any] = {
        "accuracy": 100 * np.mean(outputs.argmax(1) == truth),
        "untuned_accuracy": 100 * np.mean(training.labels[closest] == truth),
        "pairs": [],
        "roc": {},
    }
    for scorer_name, (known, unknown) in scored.items():
        sets = {name: unknown[set_names == name] for name in pd.unique(set_names)}
        for name, scores in sets.items():
            figures = {"auroc": metrics.auroc(known, scores), "far95": metrics.far95(known, scores)}
            result["pairs"].append({"scorer": scorer_name, "ood_set": name, **figures})
        curves = [metrics.roc(known, scores, ROC_POINTS) for scores in sets.values()]
        result["roc"][scorer_name] = dict(
            zip(map(str, ROC_POINTS), np.mean(curves, 0), strict=True)
        )
        if scorer_name == own.name:
            result["known_rejected"] = 100 * decider.calibration.rejects(known).mean()
            result["histograms"] = metrics.histograms({"known": known, **sets})
    return result


def measure_verdicts(truth: pd.DataFrame, verdicts: pd.DataFrame) -> dict[str, Any]:
    """`truth` has label and is_known. `verdicts` has label, score and, given a threshold, is_ood.

    Overall, a known text is right if it is accepted with its label, and an unknown one if rejected.
    """
    is_known, scores = truth["is_known"].to_numpy(), verdicts["score"].to_numpy(float)
    is_right = is_known & (truth["label"] == verdicts["label"]).to_numpy()
    known, unknown = scores[is_known], scores[~is_known]
    # Each step up of the threshold accepts all the texts with the next score.
    gains = pd.Series(is_right.astype(int) - ~is_known).groupby(scores).sum().cumsum()
    figures = {
        "accuracy": 100 * is_right.sum() / len(known),
        "auroc": metrics.auroc(known, unknown),
        "far95": metrics.far95(known, unknown),
        "best_overall": 100 * (len(unknown) + max(0, gains.max())) / len(scores),
        "roc": dict(
            zip(map(str, ROC_POINTS), metrics.roc(known, unknown, ROC_POINTS), strict=True)
        ),
    }
    if "is_ood" in verdicts:
        is_ood = verdicts["is_ood"].to_numpy()
        figures["known_rejected"] = 100 * is_ood[is_known].mean()
        figures["histograms"] = metrics.histograms({"known": known, "unknown": unknown})
        figures["overall"] = 100 * np.where(is_ood, ~is_known, is_right).mean()
    return figures

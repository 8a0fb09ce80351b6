"""The texts of a log that are most worth labelling."""

import logging

import numpy as np
import pandas as pd

from srlood.errors import InputError
from srlood.files.candidates import REVIEW_SCHEMA
from srlood.ood.detector import Detector
from srlood.ood.fit_data import UNKNOWN_LABEL
from srlood.ood.logs import Log, sample_log
from srlood.ood.model.features import Features, unit
from srlood.ood.scoring.calibration import USUAL_RATE, texts_needed
from srlood.ood.scoring.decider import ENOUGH_TRAFFIC
from srlood.ood.scoring.neighbours import nearest
from srlood.ood.scoring.scorers import Judgement
from srlood.splits import without
from srlood.text import label_key

log = logging.getLogger(__name__)

MOST_REVIEWED = 2000
LEAST_FAIR, MOST_FAIR = 1 / 3, 3 / 4  # of a review
NEIGHBOURS = 30  # that a label teaches something about


def review(detector: Detector, texts: Log, count: int = 150, seed: int = 0) -> pd.DataFrame:
    """A table to label: text, a blank label, the detector's suggestion, and sample.

    Rows whose sample is "random" are a fair sample, which can set the threshold. Those that are
    "chosen" teach the most. Give the labelled table to `fit` as traffic.
    """
    if not isinstance(count, int | np.integer) or not 1 <= count <= MOST_REVIEWED:
        raise InputError(f"count must be a whole number from 1 to {MOST_REVIEWED:,}, not {count!r}")
    table = _unlabelled_wordings(detector, texts, seed)
    if table.empty:
        raise InputError("the log has no text that isn't labelled or learnt already")
    features = detector.classifier.features_of(
        detector.roles_of(table["text"].tolist()) if detector.settings.uses_roles else table
    )
    judgement = detector.decider.judge(features)
    rejected, counts = detector.decider.rejects(judgement), table["count"].to_numpy()

    # The order in which a random draw of the log's rows would first meet each wording.
    order = (np.random.default_rng(seed).exponential(size=len(table)) / counts).argsort()
    fair = order[: len(table) if count >= len(table) else _fair_count(detector, rejected, count)]
    chosen = _most_instructive(detector, features, judgement, fair, count - len(fair))
    rows = np.r_[fair, chosen].astype(int)
    names = list(map(label_key, detector.classes))
    unknown = names[detector.decider.catch_all[0]] if detector.decider.catch_all else UNKNOWN_LABEL
    suggestions = np.where(rejected, unknown, np.take(names, judgement.probabilities.argmax(1)))
    samples = ["random"] * len(fair) + ["chosen"] * len(chosen)
    columns = table["text"].to_numpy()[rows], None, suggestions[rows], samples
    return pd.DataFrame(dict(zip(REVIEW_SCHEMA.names, columns, strict=True)))


def _unlabelled_wordings(detector: Detector, texts: Log, seed: int) -> pd.DataFrame:
    """Those that still lack a label, with their counts."""
    sample = sample_log(texts, "log", seed)
    table = without(sample.unlabelled, sample.labelled)
    return table[~detector.has_learnt(table["text"].tolist())].reset_index(drop=True)


def _fair_count(detector: Detector, rejected: np.ndarray, count: int) -> int:
    """As many as should hold enough known texts to set the threshold."""
    rate = min(detector.calibration.reject_rate, USUAL_RATE)
    wanted = 1.5 * ENOUGH_TRAFFIC * texts_needed(rate) / max(1 - rejected.mean(), 0.01)
    fair = max(1, round(np.clip(wanted, LEAST_FAIR * count, MOST_FAIR * count)))
    if fair * (1 - rejected.mean()) < texts_needed(rate):
        log.warning("these may be too few to set the threshold by: %d would do", wanted)
    return fair


def _most_instructive(
    detector: Detector, features: Features, judgement: Judgement, taken: np.ndarray, count: int
) -> list[int]:
    """Each pick stands for the most doubtful texts that no earlier one stands for."""
    probabilities, scores = judgement
    doubt = np.maximum(_closeness(detector, judgement), 1 - probabilities.max(1))
    points = unit(features.untuned - features.untuned.mean(0))
    rows, cosines = nearest(points, points, NEIGHBOURS)
    reach, covered = np.exp(4 * (cosines - 1)), np.zeros(len(points))
    np.maximum.at(covered, rows[taken], reach[taken])
    is_free, picks = ~np.isin(np.arange(len(points)), taken), []
    for _ in range(min(count, is_free.sum())):
        gains = (doubt[rows] * (reach - covered[rows]).clip(0)).sum(1)
        picks.append(best := int(np.where(is_free, gains, -1).argmax()))
        is_free[best], covered[rows[best]] = False, np.maximum(covered[rows[best]], reach[best])
    return picks


def _closeness(detector: Detector, judgement: Judgement) -> np.ndarray:
    """1 at the threshold, and less with the distance from it."""
    calibration = detector.calibration
    distances = (judgement.scores - calibration.threshold) / (calibration.scores.std() + 1e-9)
    return np.exp(-(distances**2) / 2)

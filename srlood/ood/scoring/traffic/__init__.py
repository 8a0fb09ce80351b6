"""Learning from a log of what users wrote, in which few texts or none have a label."""

from typing import NamedTuple

import numpy as np

from srlood.ood.model.features import Features

UNKNOWN, UNLABELLED = -1, -2


class Traffic(NamedTuple):
    features: Features
    labels: np.ndarray  # class numbers, UNKNOWN or UNLABELLED
    is_fair: np.ndarray  # false for a text that was picked for what it says
    counts: np.ndarray  # how many of the log's rows each stands for


class Judged(NamedTuple):
    """Texts, each with the verdict of a scorer that hadn't seen it."""

    vectors: np.ndarray  # the untuned encoder's
    predicted: np.ndarray
    scores: np.ndarray

    @classmethod
    def joined(cls, *parts: "Judged") -> "Judged":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: np.ndarray | slice) -> "Judged":
        return Judged(*(column[rows] for column in self))

"""A baseline that reads no word: how much of a benchmark is case and punctuation?"""

import re
from collections.abc import Iterable

import numpy as np

HABITS = [
    re.compile(pattern)
    for pattern in (
        r"\A\s*[A-Z]",
        r"\S.*[A-Z]",
        r"\s[,.;:!?]",
        r"\S[,.;:!?]",
        *(rf"{re.escape(mark)}\s*\Z" for mark in ".?!"),
        *map(re.escape, ",.;:!?'\"`-(<>@\n"),
    )
]


def _habits(texts: Iterable[str]) -> np.ndarray:
    return np.array([[bool(habit.search(text)) for habit in HABITS] for text in texts])


def habit_scores(training: Iterable[str], texts: Iterable[str]) -> np.ndarray:
    """The negative log-likelihood of each text's habits, taken as independent coin flips."""
    seen = _habits(training)
    rates = (seen.sum(0) + 1) / (len(seen) + 2)
    return -np.log(np.where(_habits(texts), rates, 1 - rates)).sum(1)

"""Evidence for a verdict: the nearest training texts, and the least familiar phrase."""

import re
from collections import Counter
from typing import Any

import pandas as pd
import pyarrow as pa

from srlood.ood.model.features import Features, unit
from srlood.ood.scoring.decider import Decider
from srlood.ood.scoring.neighbours import nearest
from srlood.roles.annotate import ROLES
from srlood.text import Label

NEIGHBOURS = 3


def explanation_types(label: pa.DataType) -> dict[str, pa.DataType]:
    text, place = pa.string(), pa.int64()
    return {
        "nearest": pa.list_(pa.struct({"text": text, "label": label, "similarity": pa.float64()})),
        "least_familiar": pa.struct({"role": text, "text": text, "start": place, "end": place}),
    }


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


class Explainer:
    def __init__(self, decider: Decider, classes: list[Label]) -> None:
        self.embeddings, self.classes = decider.embeddings, classes
        known = decider.texts[decider.texts["class"] >= 0]
        self.texts, self.labels = known["text"].tolist(), known["class"].tolist()
        self.uses: Counter[str] = Counter()
        self.uses_by_class: list[Counter[str]] = [Counter() for _ in classes]
        for text, label in zip(self.texts, self.labels, strict=True):
            words = set(_words(text))
            self.uses.update(words)
            self.uses_by_class[label].update(words)

    def nearest(self, features: Features) -> list[list[dict[str, Any]]]:
        """For each text, its nearest training texts."""
        neighbours, cosines = nearest(unit(features.embeddings), self.embeddings, NEIGHBOURS)
        return [
            [
                {
                    "text": self.texts[n],
                    "label": self.classes[self.labels[n]],
                    "similarity": round(c, 3),
                }
                for n, c in zip(rows, similarity, strict=True)
            ]
            for rows, similarity in zip(neighbours.tolist(), cosines.tolist(), strict=True)
        ]

    def least_familiar(self, table: pd.DataFrame, predicted: list[int]) -> list[Any]:
        """For each text, the role phrase that holds the word rarest in its likeliest class."""
        return [
            self._phrase(*pair) for pair in zip(table.to_dict("records"), predicted, strict=True)
        ]

    def _phrase(self, row: dict[str, Any], label: int) -> dict[str, Any] | None:
        def familiarity(phrase: dict[str, Any]) -> tuple[tuple[int, int], int, int]:
            counts = [(self.uses_by_class[label][w], self.uses[w]) for w in _words(phrase["text"])]
            # On a tie, the phrase with more such words, and then the shorter.
            return min(counts), -counts.count(min(counts)), len(counts)

        phrases = [
            {"role": role, "text": row["text"][start:end], "start": start, "end": end}
            for role in ROLES
            for start, end in row[role]
            if _words(row["text"][start:end])
        ]
        return min(phrases, key=familiarity, default=None)

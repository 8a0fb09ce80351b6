"""How well predicted frames match EWT's."""

from collections.abc import Iterable

import pandas as pd

from srlood.bio import span_f1
from srlood.roles.annotate import Frame


def gold_frames(sentences: pd.DataFrame) -> list[list[Frame]]:
    return [
        [Frame.from_tags(int(verb), tags) for verb, tags in zip(verbs, all_tags, strict=True)]
        for verbs, all_tags in zip(sentences["verbs"], sentences["tags"], strict=True)
    ]


def span_scores(predicted: list[list[Frame]], gold: list[list[Frame]]) -> dict[str, float]:
    """F1 in percent. An argument counts only if its verb, role and both ends are right."""

    def f1(roles: Iterable[str]) -> float:
        found, wanted = (
            {
                (sentence, frame.verb, role, span)
                for role in roles
                for sentence, frames in enumerate(side)
                for frame in frames
                if (span := getattr(frame, role)) is not None
            }
            for side in (predicted, gold)
        )
        return round(span_f1(found, wanted), 2)

    return {"f1": f1(["arg0", "arg1"])} | {f"{role}_f1": f1([role]) for role in Frame._fields}

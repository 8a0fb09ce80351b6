"""Span F1 in percent, of found tags against wanted ones."""

from collections.abc import Collection
from typing import Any

from srlood.bio import slots_of, span_f1

Spans = set[tuple[int, str, int, int]]  # sentence, type, start, end


def spans_of(tags: list[list[str]]) -> Spans:
    return {(row, *slot) for row, sentence in enumerate(tags) for slot in slots_of(sentence)}


def _of_types(spans: Spans, types: Collection[str]) -> Spans:
    return {span for span in spans if span[1] in types}


def clean_scores(
    found: list[list[str]], wanted: list[list[str]], open_types: Collection[str] = ()
) -> dict[str, Any]:
    ours, gold = spans_of(found), spans_of(wanted)
    scores: dict[str, Any] = {
        "f1": span_f1(ours, gold),
        "precision": 100 * len(ours & gold) / max(1, len(ours)),
        "recall": 100 * len(ours & gold) / max(1, len(gold)),
    }
    if open_types:
        scores["f1_ov"] = span_f1(_of_types(ours, open_types), _of_types(gold, open_types))
    scores["types"] = {}
    for name in sorted({span[1] for span in ours | gold}):
        its_ours, its_gold = _of_types(ours, [name]), _of_types(gold, [name])
        scores["types"][name] = {
            "f1": round(span_f1(its_ours, its_gold), 2),
            "slots": len(its_gold),
        }
    return scores

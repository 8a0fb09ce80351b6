"""Verdicts in the format of a Rasa NLU server, for Rasa's `nlu` endpoint."""

import json
import re
from collections.abc import Collection
from typing import Any

from srlood.text import Label, label_key

FALLBACK = "nlu_fallback"
RANKING_LENGTH = 10  # as in Rasa's own classifiers
LONGEST_PAYLOAD = 10_000

# It never backtracks, since it runs on the event loop.
_PAYLOAD = re.compile(
    r"/(?P<name>[^{@]++)(?:@(?P<confidence>\d*+\.\d++|\d++))?\s*+(?P<entities>\{.*\})?", re.S
)

Parse = dict[str, Any]


def parse_payload(text: str, classes: Collection[Label]) -> Parse | None:
    """A button sends `/intent` or `/intent{"entity": "value"}`, which Rasa leaves to its NLU.

    The intent needn't be a class: `/restart` isn't, and a button's intent may have no examples.
    """
    text = text.strip()
    match = _PAYLOAD.fullmatch(text) if len(text) <= LONGEST_PAYLOAD else None
    if not match:
        return None
    name = match["name"].strip()
    if not re.fullmatch(r"[\w./+-]+", name) and name not in map(label_key, classes):
        return None  # a sentence that starts with a slash
    try:
        values = json.loads(match["entities"] or "{}")
        json.dumps(values, allow_nan=False)
    except (ValueError, RecursionError):
        values = {}  # as in Rasa, the intent still counts
    start, end = match.span("entities")
    entities = [
        {"entity": entity, "value": value, "start": start, "end": end}
        for entity, given in values.items()
        for value in (given if isinstance(given, list) else [given])
    ]
    return _parse(text, [(name, min(float(match["confidence"] or 1), 1.0))], entities)


def parse_verdict(verdict: dict[str, Any], catch_all: Collection[Label]) -> Parse:
    """A catch-all class that wins keeps its name, for the assistant has rules that expect it."""
    ranking = [(label_key(rank["label"]), rank["confidence"]) for rank in verdict["ranking"]]
    if verdict["is_ood"] and verdict["label"] not in catch_all:
        # Rasa's two-stage fallback offers the second of the ranking: "Did you mean ...?"
        others = [rank for rank in ranking if rank[0] != FALLBACK]
        ranking = [(FALLBACK, 1 - verdict["p_value"]), *others]
    entities = [
        {
            "entity": slot["type"],
            "value": slot.get("value", slot["text"]),
            "start": slot["start"],
            "end": slot["end"],
            "confidence_entity": slot["confidence"],
            "extractor": "srlood",
        }
        for slot in verdict.get("slots", ())
    ]
    return _parse(verdict["text"], ranking, entities)


def _parse(text: str, ranking: list[tuple[str, float]], entities: list[dict[str, Any]]) -> Parse:
    """The class `faq/hours` is the retrieval intent `faq`, and selects `utter_faq/hours`."""
    totals: dict[str, float] = {}
    for name, confidence in ranking:
        intent = name.partition("/")[0] or name
        totals[intent] = totals.get(intent, 0) + confidence
    intents = [{"name": name, "confidence": min(total, 1.0)} for name, total in totals.items()]
    parse = {"text": text, "intent": intents[0], "entities": entities, "intent_ranking": intents}
    (name, confidence), intent = ranking[0], next(iter(totals))
    if name != intent:
        chosen = {"intent_response_key": name, "confidence": confidence}
        selection = {"response": chosen | {"utter_action": f"utter_{name}"}, "ranking": [chosen]}
        parse["response_selector"] = {"all_retrieval_intents": [intent], intent: selection}
    return parse

"""A class's name, read as one more example of it."""

import re

import pandas as pd

from srlood.text import Label

_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_GENERIC = frozenset({"category", "class", "cluster", "group", "intent", "label", "topic"})


def class_names(classes: list[Label]) -> pd.DataFrame:
    """text and label, for the classes whose names can be read."""
    rows = [(name, label) for label in classes if (name := readable_name(label))]
    return pd.DataFrame(rows, columns=["text", "label"], dtype=object)


def readable_name(label: object) -> str | None:
    """Labels like "card_not_working" and "CardNotWorking" as words; None for 3 or "LOC"."""
    if not isinstance(label, str):
        return None
    if not label.isascii():  # \W would split at the vowel signs of Thai and Hindi
        return label.replace("_", " ").strip()
    words = [word for word in _WORD_BREAK.split(label) if word]
    real = [w for w in words if w.isalpha() and len(w) > 2 and w.lower() not in _GENERIC]
    is_code = len(words) == 1 and label.isupper() and len(label) <= 4
    if not real or is_code or not re.search("[aeiouy]", "".join(real).lower()):
        return None
    return " ".join(words).lower()

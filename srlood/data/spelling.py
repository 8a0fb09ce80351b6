"""Spelling that carries no meaning, and so mustn't decide whether a text is familiar."""

import re
import unicodedata

from tokenizers import Regex, Tokenizer, normalizers

_RULES = (
    (r"<br\s?/?>", " "),
    (r"``|''|[“”]", '"'),
    (r"[‘’`]", "'"),
    (r'"', ' " '),
    (r"[\s\u200b\ufeff]+", " "),
    (r" (?=[,.;:!?%)\]]|n't\b|'(?:s|re|ve|ll|d|m)\b)", ""),  # "is n't it ?"
    (r"(?<=[(\[$]) ", ""),
    (r"(?<=[^ .?!])[ .?!]+\z", ""),  # people leave out the last mark, and whole corpora do
)


def ignore_spelling(tokenizer: Tokenizer) -> None:
    """Make a tokenizer blind to letter case, spacing, quote style and final punctuation.

    The rules become part of the tokenizer, so they are saved with it, and its offsets still
    point into the untouched text.
    """
    rules = [normalizers.Replace(Regex(pattern), new) for pattern, new in _RULES]
    steps = [normalizers.NFKC(), normalizers.Lowercase(), *rules, normalizers.Strip()]
    own = [tokenizer.normalizer] if tokenizer.normalizer else []
    tokenizer.normalizer = normalizers.Sequence(steps + own)


def duplicate_key(text: str) -> str:
    """Equal for texts that differ only in case, spacing or punctuation."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return re.sub(r"[\s!-/:-@\[-`{-~‘’“”]+", "", folded) or folded

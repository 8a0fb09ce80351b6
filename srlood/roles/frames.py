"""What a role back end finds in a sentence."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

ARGUMENTS = ("ARG0", "ARG1")
Span = tuple[int, int]  # [start, end)


class Frame(NamedTuple):
    """A verb and its arguments, counted in words."""

    verb: int
    arg0: Span | None
    arg1: Span | None

    @classmethod
    def from_tags(cls, verb: int, tags: Sequence[str]) -> "Frame":
        """Read each argument's first run of BIO tags. A run may open with I-, as AllenNLP's can."""
        roles = [tag[2:] for tag in tags]
        spans: list[Span | None] = []
        for argument in ARGUMENTS:
            if argument not in roles:
                spans.append(None)
                continue
            start = roles.index(argument)
            end = start + 1
            while end < len(tags) and tags[end] == f"I-{argument}":
                end += 1
            spans.append((start, end))
        return cls(verb, *spans)


# A back end: sentences, as lists of words, to the frames of each.
Parser = Callable[[list[list[str]]], list[list[Frame]]]

"""A slot filler for users' own data."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import compress
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from srlood.bio import (
    Example,
    as_example,
    as_rows,
    as_words,
    checked_examples,
    checked_sentences,
    is_unmarked,
    slot_types,
    tags_of,
    word_spans,
)
from srlood.errors import InputError, extra_needed
from srlood.files.output import collected
from srlood.files.tables import in_chunks
from srlood.persistence import SLOT_TAGGER, SLOTS, Part
from srlood.slots.evaluation import SlotEvaluation, measure
from srlood.slots.finder import (
    Found,
    SlotFinder,
    as_slots,
    intent_sizes,
    synonym_key,
    types_by_intent,
)
from srlood.slots.format1 import Format1Splitter, without_last_marks
from srlood.slots.settings import SlotSettings
from srlood.slots.splits import fingerprints, fresh_validation
from srlood.splits import check_spelt_alike
from srlood.text import Label, as_labels, as_pair, as_texts, is_blank

log = logging.getLogger(__name__)

MAX_SENTENCES = 1_000_000
MAX_TYPES = 300  # decoding grows as its square
ENOUGH_PER_TYPE = 5

Rows = Iterable[Iterable[str]]  # a list for each sentence
Spans = Iterable[Iterable[Mapping[str, Any]] | None]  # for each text, dicts of type, start and end


class SlotTagger:
    """Fit it on tagged sentences; it then finds their slots in raw text, typos and all.

    The settings are keywords, such as `epochs=3` or `encoder="..."`: see docs/settings.md.
    """

    def __init__(self, **settings: Any) -> None:
        self.settings = SlotSettings.parse(settings)
        self._finder: SlotFinder | None = None

    def fit(self, words: Rows, tags: Rows, validation: tuple[Rows, Rows] | None = None) -> Self:
        """Learn every sentence. With `validation` (words, tags), keep the epoch best on it."""
        held_out = []
        if validation is not None:
            held_out = _from_tags(*as_pair(validation, "words, tags"), "validation")
        return self._fit(_from_tags(words, tags, "training"), held_out)

    def fit_texts(
        self,
        texts: Iterable[str],
        slots: Spans,
        intents: Iterable[Label | None] | None = None,
        synonyms: Mapping[str, str] | None = None,
        validation: tuple[Iterable[str], Spans] | None = None,
    ) -> Self:
        """As `fit`, from raw texts and their slots, with start and end in characters.

        With each text's intent, `find` can rule out slot types. `synonyms` map values as they are
        written to canonical ones. A text whose slots are None isn't marked, and is left out.
        """
        examples, is_marked = _marked(texts, slots, "training")
        held_out: list[Example] = []
        by_intent: dict[str, Any] = {}
        if validation is not None:
            held_out, _ = _marked(*as_pair(validation, "texts, slots"), "validation")
        if intents is not None:
            own = list(compress(_intents(intents, is_marked), is_marked))
            by_intent["intent_types"] = types_by_intent(examples, own)
            by_intent["intent_sizes"] = intent_sizes(own)
        canonical = _checked_synonyms({} if synonyms is None else synonyms)
        self._fit([example for example in examples if not is_blank(example.text)], held_out)
        self._finder = replace(self.finder, synonyms=canonical, **by_intent)
        return self

    def _fit(self, training: list[Example], validation: list[Example]) -> Self:
        types = _types_in(training)
        _check_size(training, types)
        check_spelt_alike(types, "slot types")
        _check_known(self.settings.open_types, types)
        if validation:
            validation = fresh_validation(_spelt_as(validation, types), training)
        with extra_needed("train"):
            from srlood.slots.model.training import TrainingData, train_slots

        log.info("training a tagger of %d slot types on %d sentences", len(types), len(training))
        self._finder = train_slots(TrainingData(training, validation), self.settings)
        return self

    def predict(self, texts: Iterable[str]) -> pd.DataFrame:
        """A row per text, in order: text, and slots. A Series lends the result its index.

        Each slot has its type, text, start and end in characters, and confidence.
        """
        find = self.finder.find
        chunks = (pd.DataFrame({"text": c, "slots": find(c)}) for c in in_chunks(as_texts(texts)))
        return collected(chunks, self.schema, texts)

    def find(
        self, texts: Iterable[str], intents: Iterable[Label | None] | None = None
    ) -> list[Found]:
        """The slots of `predict` as plain lists. A text gets only the types of its intent."""
        texts = as_texts(texts)
        return self.finder.find(texts, None if intents is None else _intents(intents, texts))

    def tag(self, words: Rows) -> list[list[str]]:
        """BIO tags, for sentences that are split into words already."""
        rows = as_rows(words, "words")
        if any(isinstance(row, str) for row in rows):
            raise InputError("tag takes a list of words for each sentence; predict takes raw texts")
        sentences = [as_words(row, "words") for row in rows]
        texts, spans, read = list(map(" ".join, sentences)), list(map(word_spans, sentences)), None
        if isinstance(self.finder.splitter, Format1Splitter):  # it learnt words as they were given
            read = list(map(without_last_marks, texts, spans))
        return list(map(tags_of, spans, map(as_slots, self.finder.find(texts, spans=read))))

    def evaluate(self, words: Rows, tags: Rows, open_types: Iterable[str] = ()) -> SlotEvaluation:
        """F1 and its kin in percent, and each type's F1. `open_types` adds f1_ov."""
        return self._evaluate(_from_tags(words, tags, "test"), open_types)

    def evaluate_texts(
        self, texts: Iterable[str], slots: Spans, open_types: Iterable[str] = ()
    ) -> SlotEvaluation:
        """As `evaluate`, from raw texts and their slots."""
        return self._evaluate(_marked(texts, slots, "test")[0], open_types)

    def _evaluate(self, test: list[Example], open_types: Iterable[str]) -> SlotEvaluation:
        finder = self.finder
        test = _spelt_as(test, finder.types)
        if not set(types := _types_in(test)) & set(finder.types):
            raise InputError(f"the test slots {types[:5]} aren't the tagger's: {finder.types[:5]}")
        open_types = as_texts(open_types, "open_types") or list(self.settings.open_types)
        _check_known(open_types, finder.types)
        seen = int(np.isin(fingerprints(test), finder.seen).sum())
        return SlotEvaluation(measure(finder.find, test, open_types), training_sentences=seen)

    @property
    def types(self) -> list[str]:
        return list(self.finder.types)

    @property
    def column_type(self) -> pa.DataType:
        """Of the column `slots`."""
        slot = {"type": pa.string(), "text": pa.string(), "start": pa.int64(), "end": pa.int64()}
        value = {"value": pa.string()} if self.finder.synonyms else {}
        return pa.list_(pa.struct(slot | {"confidence": pa.float64()} | value))

    def schema(self) -> pa.Schema:
        return pa.schema({"text": pa.string(), "slots": self.column_type})

    def save(self, folder: str | PathLike[str]) -> None:
        """Write a complete folder. It replaces an earlier slot tagger, and nothing else."""
        SLOT_TAGGER.save({SLOTS: self.to_part()}, folder)

    @classmethod
    def load(cls, folder: str | PathLike[str], device: str = "auto") -> Self:
        """Open a saved tagger, an export or a pipeline run. Needs no network."""
        with SLOT_TAGGER.opened(folder) as stored:
            return cls.from_part(stored.parts[SLOTS], device)

    def to_part(self) -> Part:
        return self.finder.to_part()

    @classmethod
    def from_part(cls, part: Part, device: str = "auto") -> Self:
        return cls.of(SlotFinder.from_part(part, device))

    @classmethod
    def of(cls, finder: SlotFinder) -> Self:
        tagger = cls()
        tagger.settings, tagger._finder = finder.settings, finder
        return tagger

    def __getstate__(self) -> tuple[SlotSettings, Part | None]:
        """What a saved folder holds: a network's caches don't pickle."""
        return self.settings, None if self._finder is None else self.to_part()

    def __setstate__(self, state: tuple[SlotSettings, Part | None]) -> None:
        self.settings, part = state
        self._finder = None if part is None else SlotFinder.from_part(part, self.settings.device)

    @property
    def finder(self) -> SlotFinder:
        if self._finder is None:
            raise InputError("this tagger isn't fitted: call fit, or use SlotTagger.load")
        return self._finder


def _from_tags(words: Rows, tags: Rows, name: str) -> list[Example]:
    return list(map(as_example, checked_sentences(words, tags, name)))


def _marked(texts: Iterable[str], slots: Spans, name: str) -> tuple[list[Example], list[bool]]:
    """The texts whose slots are marked, and which rows they are."""
    rows = as_rows(slots, "slots")
    is_marked = [not is_unmarked(row) for row in rows]
    return list(compress(checked_examples(texts, rows, name), is_marked)), is_marked


def _intents(intents: Iterable[Label | None], texts: list[Any]) -> list[Label | None]:
    if len(labels := as_labels(intents)) != len(texts):
        raise InputError(f"there are {len(texts)} texts but {len(labels)} intents")
    return labels


def _checked_synonyms(synonyms: Any) -> dict[str, str]:
    if not isinstance(synonyms, Mapping):
        raise InputError(f"synonyms must be a dict, not {type(synonyms).__name__}")
    canonical: dict[str, str] = {}
    pairs = (as_texts(side, "synonyms") for side in (synonyms.keys(), synonyms.values()))
    for written, value in zip(*pairs, strict=True):
        if (other := canonical.setdefault(synonym_key(written), value)) != value:
            raise InputError(f"the synonym {written!r} stands for both {other!r} and {value!r}")
    return canonical


def _types_in(examples: list[Example]) -> list[str]:
    if not (types := slot_types(examples)):
        raise InputError(
            "no text has a slot, or every tag is O: mark the slots as spans, or with B-type and "
            "I-type in the last column of tags"
        )
    return types


def _check_size(examples: list[Example], types: list[str]) -> None:
    counts = Counter(slot.type for example in examples for slot in example.slots)
    if rare := [(name, count) for name, count in counts.items() if count < ENOUGH_PER_TYPE]:
        log.warning("slot types so rare that they may be mistyped: %s", dict(rare[:5]))
    for count, limit, what in (
        (len(examples), MAX_SENTENCES, "sentences"),
        (len(types), MAX_TYPES, "slot types"),
    ):
        if count > limit:
            raise InputError(f"{count:,} {what} are over the limit of {limit:,}")


def _check_known(names: Iterable[str], types: list[str]) -> None:
    if strangers := sorted(set(names) - set(types)):
        raise InputError(f"the open types {strangers} aren't among the slot types: {types}")


def _spelt_as(examples: list[Example], types: list[str]) -> list[Example]:
    """Slot types in the training set's letter case. Those that it lacks are reported."""
    known = {name.casefold(): name for name in types}
    if strangers := [name for name in slot_types(examples) if name.casefold() not in known]:
        log.warning("slots of types that training lacks count as missed: %s", strangers[:5])
    return [
        Example(text, [s._replace(type=known.get(s.type.casefold(), s.type)) for s in slots])
        for text, slots in examples
    ]

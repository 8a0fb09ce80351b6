"""A slot filler for users' own data."""

import logging
from collections import Counter
from collections.abc import Iterable
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from srlood.bio import Sentence, as_rows, as_words, checked_sentences, slot_types
from srlood.errors import InputError, extra_needed
from srlood.files.output import collected
from srlood.files.tables import in_chunks
from srlood.persistence import SLOT_TAGGER, SLOTS, Part
from srlood.slots.evaluation import SlotEvaluation, measure
from srlood.slots.settings import SlotSettings
from srlood.slots.splits import fingerprints, split_validation
from srlood.splits import check_spelt_alike
from srlood.text import as_pair, as_texts

if TYPE_CHECKING:  # torch is imported once the input has proved good
    from srlood.slots.model.network import SlotModel

log = logging.getLogger(__name__)

MAX_SENTENCES = 1_000_000
MAX_TYPES = 300  # decoding grows as its square
ENOUGH_PER_TYPE = 5
MAX_WORDS = 100_000  # of one text

_SLOT = {"type": pa.string(), "text": pa.string(), "start": pa.int64(), "end": pa.int64()}
SCHEMA = pa.schema(
    {"text": pa.string(), "slots": pa.list_(pa.struct(_SLOT | {"confidence": pa.float64()}))}
)

Rows = Iterable[Iterable[str]]  # a list for each sentence


class SlotTagger:
    """Fit it on tagged sentences; it then finds their slots in raw text, typos and all.

    The settings are keywords, such as `epochs=3` or `encoder="..."`: see docs/settings.md.
    """

    def __init__(self, **settings: Any) -> None:
        self.settings = SlotSettings.parse(settings)
        self._model: SlotModel | None = None

    def fit(self, words: Rows, tags: Rows, validation: tuple[Rows, Rows] | None = None) -> Self:
        """Keep the epoch that is best on `validation` (words, tags), or on a held-out tenth."""
        sentences = checked_sentences(words, tags, "training")
        types = _types_in(sentences)
        _check_size(sentences, types)
        check_spelt_alike(types, "slot types")
        _check_known(self.settings.open_types, types)
        given = None
        if validation is not None:
            given = _spelt_as(
                checked_sentences(*as_pair(validation, "words, tags"), "validation"), types
            )
        training, held_out = split_validation(sentences, given, self.settings.seed)
        with extra_needed("train"):
            from srlood.slots.model.training import TrainingData, train_slots

        log.info("training on %d sentences, with %d held out", len(training), len(held_out))
        self._model = train_slots(TrainingData(training, held_out), self.settings)
        return self

    def predict(self, texts: Iterable[str]) -> pd.DataFrame:
        """A row per text, in order: text, and slots. A Series lends the result its index.

        Each slot has its type, text, start and end in characters, and confidence.
        """
        self._fitted()
        return collected(map(self._predict, in_chunks(as_texts(texts))), lambda: SCHEMA, texts)

    def _predict(self, texts: list[str]) -> pd.DataFrame:
        model = self._fitted()
        spans = [model.splitter.spans(text) for text in texts]
        words = [
            [text[start:end] for start, end in row] for text, row in zip(texts, spans, strict=True)
        ]
        _check_lengths(words)
        rows: list[list[dict[str, Any]]] = [[] for _ in texts]
        for row, found in enumerate(model.slots(words)):
            for slot, confidence in found:
                start, end = spans[row][slot.start][0], spans[row][slot.end - 1][1]
                place = {"text": texts[row][start:end], "start": start, "end": end}
                rows[row].append({"type": slot.type, **place, "confidence": confidence})
        return pd.DataFrame({"text": texts, "slots": rows})

    def tag(self, words: Rows) -> list[list[str]]:
        """BIO tags, for sentences that are split into words already."""
        rows = as_rows(words, "words")
        if any(isinstance(row, str) for row in rows):
            raise InputError("tag takes a list of words for each sentence; predict takes raw texts")
        sentences = [as_words(row, "words") for row in rows]
        _check_lengths(sentences)
        return self._fitted().tag(sentences)

    def evaluate(self, words: Rows, tags: Rows, open_types: Iterable[str] = ()) -> SlotEvaluation:
        """F1 and its kin in percent, and each type's F1. `open_types` adds f1_ov."""
        model = self._fitted()
        test = _spelt_as(checked_sentences(words, tags, "test"), model.types)
        if not set(types := _types_in(test)) & set(model.types):
            raise InputError(f"the test slots {types[:5]} aren't the tagger's: {model.types[:5]}")
        open_types = as_texts(open_types, "open_types") or list(self.settings.open_types)
        _check_known(open_types, model.types)
        _check_lengths([sentence.words for sentence in test])
        seen = int(np.isin(fingerprints(test), model.seen).sum())
        return SlotEvaluation(measure(model.tag, test, open_types), training_sentences=seen)

    @property
    def types(self) -> list[str]:
        return list(self._fitted().types)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write a complete folder. It replaces an earlier slot tagger, and nothing else."""
        SLOT_TAGGER.save({SLOTS: self._fitted().to_part()}, folder)

    @classmethod
    def load(cls, folder: str | PathLike[str], device: str = "auto") -> Self:
        """Open a saved tagger or a pipeline run. Needs no network."""
        tagger = cls(device=device)
        with SLOT_TAGGER.opened(folder) as stored:
            tagger._model = _model_from(stored.parts[SLOTS], device)
        tagger.settings = tagger._model.settings
        return tagger

    def __getstate__(self) -> tuple[SlotSettings, Part | None]:
        """What a saved folder holds: a network's caches don't pickle."""
        return self.settings, None if self._model is None else self._model.to_part()

    def __setstate__(self, state: tuple[SlotSettings, Part | None]) -> None:
        self.settings, part = state
        self._model = None if part is None else _model_from(part, self.settings.device)

    def _fitted(self) -> "SlotModel":
        if self._model is None:
            raise InputError("this tagger isn't fitted: call fit, or use SlotTagger.load")
        return self._model


def _model_from(part: Part, device: str) -> "SlotModel":
    with extra_needed("train"):
        from srlood.slots.model.network import SlotModel

    return SlotModel.from_part(part, device)


def _types_in(sentences: list[Sentence]) -> list[str]:
    if not (types := slot_types(sentences)):
        raise InputError(
            "every tag is O: mark the slots with B-type and I-type, in the last column of tags"
        )
    return types


def _check_size(sentences: list[Sentence], types: list[str]) -> None:
    counts = Counter(tag[2:] for sentence in sentences for tag in sentence.tags if tag[0] == "B")
    if rare := [(name, count) for name, count in counts.items() if count < ENOUGH_PER_TYPE]:
        log.warning("slot types so rare that they may be mistyped: %s", dict(rare[:5]))
    for count, limit, what in (
        (len(sentences), MAX_SENTENCES, "sentences"),
        (len(types), MAX_TYPES, "slot types"),
    ):
        if count > limit:
            raise InputError(f"{count:,} {what} are over the limit of {limit:,}")


def _check_lengths(sentences: list[list[str]]) -> None:
    if (longest := max(map(len, sentences), default=0)) > MAX_WORDS:
        raise InputError(
            f"a text of {longest:,} words is over the limit of {MAX_WORDS:,}: split it"
        )


def _check_known(names: Iterable[str], types: list[str]) -> None:
    if strangers := sorted(set(names) - set(types)):
        raise InputError(f"the open types {strangers} aren't among the slot types: {types}")


def _spelt_as(sentences: list[Sentence], types: list[str]) -> list[Sentence]:
    """Slot types in the training set's letter case. Those that it lacks are reported."""
    known = {name.casefold(): name for name in types}
    if strangers := [name for name in slot_types(sentences) if name.casefold() not in known]:
        log.warning("slots of types that training lacks count as missed: %s", strangers[:5])
    return [
        Sentence(words, [tag[:2] + known.get(tag[2:].casefold(), tag[2:]) for tag in tags])
        for words, tags in sentences
    ]

"""From raw texts to their slots, around a network in torch or in ONNX."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
from safetensors.numpy import load, save

from srlood.bio import Example, Slot
from srlood.errors import extra_needed
from srlood.nn.batching import inference_batches
from srlood.persistence import WEIGHTS, Part
from srlood.slots.decoding import Decoder
from srlood.slots.format1 import Format1Splitter
from srlood.slots.settings import SlotSettings
from srlood.slots.text import COMMAS, WINDOW, Span, Splitter, folded, plain
from srlood.text import Label, label_key

SEEN = "seen"
RULES = ("comma_types", "intent_types", "intent_sizes", "synonyms")
CONTEXT = 8  # words on each side of a window, there only to inform the rest
# Chosen on Snips' validation sentences, for three sizes of training set.
MISFIT_WEIGHT = 0.3
MOST_MISFIT = 3.0  # odds of 20
CHANCE_GAP = 10  # so few texts of an intent may lack any slot type by chance

Found = list[dict[str, Any]]  # a text's slots


class Network(Protocol):
    @property
    def device_type(self) -> str: ...

    @property
    def transitions(self) -> np.ndarray: ...

    def scores(self, sentences: list[list[str]]) -> np.ndarray:
        """(sentences, words, tags)"""

    def weights(self) -> dict[str, np.ndarray]: ...

    def to_part(self) -> Part:
        """All but its weights."""


def intent_key(intent: Label) -> str:
    return label_key(intent).casefold()


def synonym_key(value: str) -> str:
    return " ".join(folded(value).split())


def as_slots(found: Found) -> list[Slot]:
    return [Slot(slot["type"], slot["start"], slot["end"]) for slot in found]


def _words(text: str, spans: list[Span]) -> list[str]:
    return [plain(text[start:end]) for start, end in spans]


def intent_sizes(intents: Iterable[Label | None]) -> dict[str, int]:
    return dict(Counter(intent_key(intent) for intent in intents if intent is not None))


def types_by_intent(
    examples: list[Example], intents: Iterable[Label | None]
) -> dict[str, list[str]]:
    types: dict[str, set[str]] = defaultdict(set)
    for example, intent in zip(examples, intents, strict=True):
        if intent is not None:
            types[intent_key(intent)].update(slot.type for slot in example.slots)
    return {intent: sorted(types[intent]) for intent in sorted(types)}


@dataclass(frozen=True, repr=False)
class SlotFinder:
    network: Network
    settings: SlotSettings
    types: list[str]
    splitter: Splitter | Format1Splitter
    seen: np.ndarray  # the training texts' fingerprints
    comma_types: list[str]  # those whose values may hold a comma
    intent_types: dict[str, list[str]] = field(default_factory=dict)  # by `intent_key`
    intent_sizes: dict[str, int] = field(default_factory=dict)  # the texts that showed those
    synonyms: dict[str, str] = field(default_factory=dict)  # by `synonym_key`

    def find(
        self,
        texts: Sequence[str],
        intents: Sequence[Label | None] | None = None,
        spans: list[list[Span]] | None = None,
    ) -> list[Found]:
        """A text gets only types that training showed with its intent. `spans` are its words."""
        keys = [None if i is None else intent_key(i) for i in intents or [None] * len(texts)]
        spans = spans or [
            [] if key and self.intent_types.get(key) == [] else self.splitter.spans(text)
            for text, key in zip(texts, keys, strict=True)
        ]
        sentences = list(map(_words, texts, spans))
        found: list[Found] = [[] for _ in texts]
        for rows, scores in self._batches(sentences):
            for row, its_scores in zip(rows, scores, strict=True):
                its_scores += self._intent_masks.get(keys[row], 0)
                if not COMMAS.isdisjoint(sentences[row]):
                    its_scores[[word in COMMAS for word in sentences[row]]] += self._comma_mask
            for row, slots in zip(rows, self._decoder.slots(scores), strict=True):
                found[row] = [
                    self._slot(texts[row], number, spans[row][start][0], spans[row][end - 1][1], p)
                    for number, start, end, p in slots
                ]
        return found

    def misfit_limits(self, intents: Sequence[Label]) -> np.ndarray:
        """That an intent never had some slot type says more, the more texts it had."""
        sizes = np.array([self.intent_sizes.get(intent_key(intent), 0) for intent in intents])
        return np.log(np.maximum(sizes / CHANCE_GAP, 1)).clip(max=MOST_MISFIT)

    def misfits(self, texts: Sequence[str], intents: Sequence[Label]) -> np.ndarray:
        """(texts, intents): log odds against each intent, from words that want types it lacks."""
        masks = [self._intent_masks.get(intent_key(intent), 0) for intent in intents]
        lost = np.zeros((len(texts), len(intents)))
        for rows, scores in self._batches([_words(t, self.splitter.spans(t)) for t in texts]):
            allowed = np.stack([(scores + mask).max(2).sum(1) for mask in masks], 1)
            lost[rows] = scores.max(2).sum(1, keepdims=True) - allowed
        return np.minimum(MISFIT_WEIGHT * lost, self.misfit_limits(intents))

    def _slot(
        self, text: str, number: int, start: int, end: int, probability: float
    ) -> dict[str, Any]:
        if isinstance(self.splitter, Splitter):
            start, end = self.splitter.balanced(text, start, end)
        value = text[start:end]
        slot = {"type": self.types[number], "text": value, "start": start, "end": end}
        slot["confidence"] = probability
        if self.synonyms:
            slot["value"] = self.synonyms.get(synonym_key(value), value)
        return slot

    @cached_property
    def _decoder(self) -> Decoder:
        return Decoder(self.network.transitions)

    @cached_property
    def _intent_masks(self) -> dict[str | None, np.ndarray]:
        return {intent: self._mask(types) for intent, types in self.intent_types.items()}

    @cached_property
    def _comma_mask(self) -> np.ndarray:
        return self._mask(self.comma_types)

    def _mask(self, types: list[str]) -> np.ndarray:
        """Added to a word's scores, it rules out the other types."""
        allowed = np.r_[True, np.repeat([name in types for name in self.types], 2)]
        return np.where(allowed, 0, -np.inf).astype(np.float32)

    def _batches(self, sentences: list[list[str]]) -> Iterator[tuple[list[int], np.ndarray]]:
        """Row numbers and tag scores, of sentences that have words, and as many as each other."""
        lengths = np.array(list(map(len, sentences)), np.int64)
        for row in np.flatnonzero(lengths > WINDOW).tolist():
            yield [row], self._long_scores(sentences[row])[None]
        short = np.flatnonzero((lengths > 0) & (lengths <= WINDOW))
        for places in inference_batches(lengths[short], self.network.device_type):
            rows = short[places]
            scores = self.network.scores([sentences[row] for row in rows])
            for length in set(lengths[rows].tolist()):
                alike = lengths[rows] == length
                yield rows[alike].tolist(), scores[alike, :length]

    def _long_scores(self, words: list[str]) -> np.ndarray:
        """Overlapping windows, joined for one pass of the CRF: no slot is cut or missed."""
        step, parts = WINDOW - 2 * CONTEXT, {}
        starts = range(0, len(words), step)
        windows = [words[max(0, start - CONTEXT) : start + step + CONTEXT] for start in starts]
        for rows, batch in self._batches(windows):
            for row, scores in zip(rows, batch, strict=True):
                parts[row] = scores[CONTEXT if row else 0 :][:step]
        return np.concatenate([parts[row] for row in sorted(parts)])

    def to_part(self) -> Part:
        network = self.network.to_part()
        settings = self.settings.model_dump(mode="json", exclude={"device"})
        fields = {"types": self.types, "settings": settings, **network.fields}
        if isinstance(self.splitter, Format1Splitter):
            fields["marks"] = self.splitter.marks
        else:
            fields["splitter"] = asdict(self.splitter)
            fields |= {name: getattr(self, name) for name in RULES}
        weights = save(self.network.weights() | {SEEN: self.seen})
        return Part(fields, network.files | {WEIGHTS: weights})

    @classmethod
    def from_part(cls, part: Part, device: str = "auto") -> Self:
        fields, weights = part.fields, load(part.files[WEIGHTS])
        settings = SlotSettings.parse(fields["settings"] | {"device": device})
        seen, types = weights.pop(SEEN), fields["types"]
        network: Network
        if "precision" in fields:
            from srlood.slots.onnx_network import OnnxNetwork

            network = OnnxNetwork.from_part(part, weights)
        else:
            with extra_needed("train"):
                from srlood.slots.model.network import SlotModel

            network = SlotModel.from_part(part, weights, settings)
        if "marks" in fields:
            return cls(network, settings, types, Format1Splitter(fields["marks"]), seen, types)
        rules = {name: fields[name] for name in RULES}
        return cls(network, settings, types, Splitter(**fields["splitter"]), seen, **rules)

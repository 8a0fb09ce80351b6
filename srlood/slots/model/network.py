"""A backbone with a CRF on top: from sentences to tags and slots."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor, nn

from srlood.bio import Slot, slots_of
from srlood.nn.batching import inference_batches
from srlood.nn.device import (
    choose_device,
    device_of,
    full_precision,
    memory_advice,
    seeded,
    to_device,
)
from srlood.persistence import WEIGHTS, Part
from srlood.slots.model.backbones import Backbone, backbone_class
from srlood.slots.model.crf import CRF, tag_names
from srlood.slots.settings import SlotSettings
from srlood.slots.text import WINDOW, Splitter, plain, without_last_marks

SEEN = "seen"
CONTEXT = 8  # words on each side of a window, there only to inform the rest


class SlotBatch(NamedTuple):
    inputs: Any  # the backbone's
    tags: Tensor  # (sentences, words)


class SlotModel(nn.Module):
    def __init__(
        self,
        backbone: Backbone,
        types: list[str],
        splitter: Splitter,
        settings: SlotSettings,
        seen: np.ndarray,
    ) -> None:
        """`seen` has the training sentences' fingerprints."""
        super().__init__()
        self.backbone, self.splitter, self.settings = backbone, splitter, settings
        self.types, self.tags, self.seen = types, tag_names(types), seen
        self.out = nn.Linear(backbone.width, len(self.tags))
        self.crf = CRF(len(types))

    def forward(self, embedded: Tensor, inputs: Any) -> tuple[Tensor, Tensor]:
        """Tag scores (sentences, words, tags), and the states that they come from."""
        states = self.backbone(embedded, inputs)
        with full_precision(states):
            return self.out(states.float()), states

    @memory_advice()
    @torch.no_grad()
    def tag(self, sentences: list[list[str]]) -> list[list[str]]:
        found = [["O"] * len(words) for words in sentences]
        for rows, scores, mask in self._batches(sentences):
            best, lengths = self.crf.decode(scores, mask).tolist(), mask.sum(1).tolist()
            for row, tags, length in zip(rows, best, lengths, strict=True):
                found[row][:length] = [self.tags[tag] for tag in tags[:length]]
        return found

    @memory_advice()
    @torch.no_grad()
    def slots(self, sentences: list[list[str]]) -> list[list[tuple[Slot, float]]]:
        """Each sentence's slots, with the probability that each is exactly right."""
        found: list[list[tuple[Slot, float]]] = [[] for _ in sentences]
        for rows, scores, mask in self._batches(sentences):
            best = self.crf.decode(scores, mask)
            opens, closes = (t.cpu().numpy() for t in self.crf.span_log_probs(scores, best, mask))
            for place, (row, tags) in enumerate(zip(rows, best.tolist(), strict=True)):
                for slot in slots_of([self.tags[tag] for tag in tags]):
                    probability = np.exp(opens[place, slot.start] + closes[place, slot.end - 1])
                    found[row].append((slot, min(1.0, float(probability))))
        return found

    def _batches(self, sentences: list[list[str]]) -> Iterator[tuple[np.ndarray, Tensor, Tensor]]:
        """Row numbers, tag scores and mask, for the sentences that have words."""
        device, sentences = device_of(self), list(map(without_last_marks, sentences))
        lengths = np.array(list(map(len, sentences)), np.int64)
        filled = np.flatnonzero(lengths)
        for places in inference_batches(lengths[filled], device.type):
            rows = filled[places]
            batch = [list(map(plain, sentences[row])) for row in rows]
            width = len(batch[0])
            if width > WINDOW:
                parts = [self._long_scores(words) for words in batch]
                scores = nn.utils.rnn.pad_sequence(parts, batch_first=True)
            else:
                scores = self._scores(batch)
            yield rows, scores, torch.from_numpy(np.arange(width) < lengths[rows, None]).to(device)

    def _scores(self, sentences: list[list[str]]) -> Tensor:
        inputs = to_device(self.backbone.inputs(sentences), device_of(self))
        return self(self.backbone.embed(inputs), inputs)[0]

    def _long_scores(self, words: list[str]) -> Tensor:
        """Overlapping windows, joined for one pass of the CRF: no slot is cut or missed."""
        step, parts = len(words) if len(words) <= WINDOW else WINDOW - 2 * CONTEXT, []
        for start in range(0, len(words), step):
            first = max(0, start - CONTEXT)
            scores = self._scores([words[first : start + step + CONTEXT]])[0]
            parts.append(scores[start - first :][:step])
        return torch.cat(parts)

    def to_part(self) -> Part:
        # Copies, since cuDNN keeps an LSTM's weights in one block, which safetensors refuses.
        weights = {name: w.to("cpu", copy=True) for name, w in self.state_dict().items()}
        weights[SEEN] = torch.from_numpy(self.seen)
        settings = self.settings.model_dump(mode="json", exclude={"device"})
        fields = {"types": self.types, "marks": self.splitter.marks, "settings": settings}
        return Part(fields, self.backbone.to_files() | {WEIGHTS: save(weights)})

    @classmethod
    @memory_advice()
    def from_part(cls, part: Part, device: str = "auto") -> Self:
        settings = SlotSettings.parse(part.fields["settings"] | {"device": device})
        weights = load(part.files[WEIGHTS])
        seen, splitter = weights.pop(SEEN).numpy(), Splitter(part.fields["marks"])
        with seeded(0):  # only so that loading leaves the caller's random numbers alone
            backbone = backbone_class(settings.backbone).from_files(part.files, settings)
            model = cls(backbone, part.fields["types"], splitter, settings, seen)
        model.load_state_dict(weights)
        return model.to(choose_device(device, float64=True)).eval()

"""A backbone with a CRF on top: sentences to tags, and its folder."""

from collections.abc import Iterator
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from srlood.bio import Slot, slots_of
from srlood.nn.batching import inference_batches
from srlood.nn.device import choose_device, device_of, full_precision, memory_advice, seeded
from srlood.persistence import WEIGHTS, read_manifest, write_manifest
from srlood.slots.backbones import BACKBONES, Backbone
from srlood.slots.crf import CRF, tag_names
from srlood.slots.raw_text import WINDOW, Splitter, plain, without_last_marks
from srlood.slots.settings import SlotSettings

SEEN = "seen"
CONTEXT = 8  # words on each side of a window, there only to inform the rest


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
        self.backbone, self.types, self.splitter, self.settings = (
            backbone,
            types,
            splitter,
            settings,
        )
        self.tags, self.seen = tag_names(types), seen
        self.out = nn.Linear(backbone.width, len(self.tags))
        self.crf = CRF(len(types))

    def forward(self, embedded: Tensor, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Tag scores (sentences, words, tags), and the states that they come from."""
        states = self.backbone(embedded, *inputs)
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
            opens, closes = (t.cpu().numpy() for t in self.crf.slot_chances(scores, best, mask))
            for place, (row, tags) in enumerate(zip(rows, best.tolist(), strict=True)):
                for slot in slots_of([self.tags[tag] for tag in tags]):
                    chance = np.exp(opens[place, slot.start] + closes[place, slot.end - 1])
                    found[row].append((slot, min(1.0, float(chance))))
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
        inputs = [tensor.to(device_of(self)) for tensor in self.backbone.inputs(sentences)]
        return self(self.backbone.embed(*inputs), *inputs)[0]

    def _long_scores(self, words: list[str]) -> Tensor:
        """Overlapping windows, joined for one pass of the CRF: no slot is cut or missed."""
        step, parts = len(words) if len(words) <= WINDOW else WINDOW - 2 * CONTEXT, []
        for start in range(0, len(words), step):
            first = max(0, start - CONTEXT)
            scores = self._scores([words[first : start + step + CONTEXT]])[0]
            parts.append(scores[start - first :][:step])
        return torch.cat(parts)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.backbone.save(folder)
        # Copies, since cuDNN keeps an LSTM's weights in one block, which safetensors refuses.
        weights = {name: w.to("cpu", copy=True) for name, w in self.state_dict().items()}
        save_file(weights | {SEEN: torch.from_numpy(self.seen)}, folder / WEIGHTS)
        settings = self.settings.model_dump()
        write_manifest(folder, types=self.types, marks=self.splitter.marks, settings=settings)

    @classmethod
    @memory_advice()
    def load(cls, folder: Path) -> Self:
        manifest = read_manifest(folder)
        settings = SlotSettings.parse(manifest["settings"])
        weights = load_file(folder / WEIGHTS)
        seen = weights.pop(SEEN).numpy().copy()
        with seeded(0):  # only so that loading leaves the caller's random numbers alone
            backbone = BACKBONES[settings.backbone].load(folder, settings)
            model = cls(backbone, manifest["types"], Splitter(manifest["marks"]), settings, seen)
        model.load_state_dict(weights)
        return model.to(choose_device()).eval()

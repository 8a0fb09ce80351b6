"""A backbone with a CRF on top: from sentences to tag scores."""

from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from srlood.nn.device import (
    choose_device,
    device_of,
    full_precision,
    memory_advice,
    seeded,
    to_device,
)
from srlood.persistence import Part
from srlood.slots.decoding import tag_names
from srlood.slots.model.backbones import Backbone, Compact, CompactInputs, backbone_class
from srlood.slots.model.crf import CRF
from srlood.slots.settings import SlotSettings


class SlotBatch(NamedTuple):
    inputs: Any  # the backbone's
    tags: Tensor  # (sentences, words)


class SlotModel(nn.Module):
    def __init__(self, backbone: Backbone, types: list[str], settings: SlotSettings) -> None:
        super().__init__()
        self.backbone, self.settings, self.tags = backbone, settings, tag_names(types)
        self.out = nn.Linear(backbone.width, len(self.tags))
        self.crf = CRF(len(types))

    def forward(self, embedded: Tensor, inputs: Any) -> tuple[Tensor, Tensor]:
        """Tag scores (sentences, words, tags), and the states that they come from."""
        states = self.backbone(embedded, inputs)
        with full_precision(states):
            return self.out(states.float()), states

    @memory_advice()
    @torch.no_grad()
    def scores(self, sentences: list[list[str]]) -> np.ndarray:
        inputs = to_device(self.backbone.inputs(sentences), device_of(self))
        scores: np.ndarray = self(self.backbone.embed(inputs), inputs)[0].cpu().numpy()
        return scores

    @property
    def device_type(self) -> str:
        return device_of(self).type

    @property
    def transitions(self) -> np.ndarray:
        return self.crf.transitions.numpy(force=True)

    def weights(self) -> dict[str, np.ndarray]:
        return {name: w.contiguous().numpy(force=True) for name, w in self.state_dict().items()}

    def to_part(self) -> Part:
        return Part({}, self.backbone.to_files())

    @classmethod
    @memory_advice()
    def from_part(cls, part: Part, weights: dict[str, np.ndarray], settings: SlotSettings) -> Self:
        with seeded(0):  # only so that loading leaves the caller's random numbers alone
            backbone = backbone_class(settings.backbone).from_files(part.files, settings)
            model = cls(backbone, part.fields["types"], settings)
        model.load_state_dict({name: torch.from_numpy(w) for name, w in weights.items()})
        return model.to(choose_device(settings.device, float64=True)).eval()


class TokenScores(nn.Module):
    """What an export holds: from `WordIds` to scores (sentences, words + 2, tags)."""

    def __init__(self, backbone: Compact, out: nn.Linear) -> None:
        super().__init__()
        self.backbone, self.out = backbone, out

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        embedded = self.backbone.embed(CompactInputs(ids, mask, mask[:, 2:]))
        states = self.backbone.token_states(embedded, mask)
        # As a plain matrix, which int8 leaves exact.
        return self.out(states.flatten(0, 1)).unflatten(0, ids.shape[:2])

"""An encoder that is fine-tuned, beside its untuned self. The two share their frozen layers."""

import contextlib
import logging
from copy import deepcopy
from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

log = logging.getLogger(__name__)

States = tuple[Tensor, ...]  # (texts, tokens, width), of the embeddings and then of each layer


class _GivenStates(nn.Module):
    """Stands in for the embeddings, so that an encoder starts from another one's states."""

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        return next(a for a in (*args, *kwargs.values()) if isinstance(a, Tensor) and a.ndim == 3)


def _layers(encoder: nn.Module) -> nn.ModuleList:
    return max((m for m in encoder.modules() if isinstance(m, nn.ModuleList)), key=len)


def _states(encoder: PreTrainedModel, **inputs: Tensor) -> States:
    output = encoder(**inputs, output_hidden_states=True)
    return (*output.hidden_states[:-1], output.last_hidden_state)


class TwinEncoder(nn.Module):
    def __init__(self, encoder: PreTrainedModel, shared_layers: int, dropout: bool = False) -> None:
        super().__init__()
        if hasattr(encoder, "pooler"):
            encoder.pooler = None
        encoder.config.use_cache = False
        self.shared_layers, self.dropout = shared_layers, dropout
        self.tuned = encoder
        self.untuned = deepcopy(encoder).requires_grad_(False)
        if shared_layers:
            self.untuned.embeddings = _GivenStates()
            del _layers(self.untuned)[:shared_layers]
        self.eval()

    @classmethod
    def for_training(cls, encoder: PreTrainedModel, frozen_share: float, dropout: bool) -> Self:
        layers = _layers(encoder)
        frozen = min(round(frozen_share * len(layers)), len(layers) - 1)
        if frozen:
            encoder.requires_grad_(False)
            layers[frozen:].requires_grad_(True)
        # Any architecture is welcome: one that can't start from its middle gets a whole copy.
        with contextlib.suppress(RuntimeError, IndexError, TypeError, ValueError), torch.no_grad():
            twin = cls(encoder, frozen, dropout)
            ids = torch.arange(4, 12)[None]
            states = twin(ids, ids > 0)
            if torch.allclose(twin.untuned_states(ids, ids > 0, states)[-1], states[-1]):
                return twin
        log.info("this encoder can't share its frozen layers, so prediction will run it twice")
        return cls(encoder, 0, dropout)

    def train(self, mode: bool = True) -> Self:
        super().train(False)
        self.tuned.train(mode and self.dropout)
        return self

    def forward(self, ids: Tensor, mask: Tensor) -> States:
        return _states(self.tuned, input_ids=ids, attention_mask=mask)

    def untuned_states(self, ids: Tensor, mask: Tensor, tuned: States) -> States:
        shared = self.shared_layers
        start = {"inputs_embeds": tuned[shared]} if shared else {"input_ids": ids}
        return tuned[:shared] + _states(self.untuned, **start, attention_mask=mask)

"""The classifier's network: an encoder, and a method's head."""

import contextlib
import logging
import math
from copy import deepcopy
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import PreTrainedModel

from srlood.nn.contrastive import mean_over, unit_mean
from srlood.nn.device import full_precision
from srlood.nn.hub import Pooling
from srlood.ood.model.settings import METHODS, ModelSettings

log = logging.getLogger(__name__)

COSINE_SCALE = 16.0  # cosines lie within ±1, too close together for a softmax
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
    """An encoder that is fine-tuned, beside its untuned self. They share their frozen layers."""

    def __init__(
        self, encoder: PreTrainedModel, shared_layers: int | None, dropout: bool = False
    ) -> None:
        """With None it is never tuned, and shares them all."""
        super().__init__()
        if hasattr(encoder, "pooler"):
            encoder.pooler = None
        encoder.config.use_cache = False
        self.shared_layers, self.dropout = shared_layers, dropout
        self.tuned = encoder
        self.untuned: Any = (
            nn.Identity() if shared_layers is None else deepcopy(encoder).requires_grad_(False)
        )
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
        if (shared := self.shared_layers) is None:
            return tuned
        start = {"inputs_embeds": tuned[shared]} if shared else {"input_ids": ids}
        return tuned[:shared] + _states(self.untuned, **start, attention_mask=mask)


def pool(states: Tensor, mask: Tensor, pooling: Pooling) -> Tensor:
    """(texts, tokens, width) -> (texts, width), at unit length."""
    if pooling == "max":
        return F.normalize(states.float().masked_fill(~mask[..., None], -torch.inf).amax(1), dim=1)
    if pooling != "mean":
        places = torch.arange(mask.shape[1], device=mask.device)
        mask = mask & (places == (0 if pooling == "cls" else mask.sum(1, keepdim=True) - 1))
    return unit_mean(states, mask)


class PrototypeHead(nn.Module):
    """The cosine between a text's pooled states and a vector for each class.

    The vectors start at the classes' centroids, so training begins from a good classifier and
    bends the encoder's geometry no more than it must.
    """

    def __init__(self, width: int, classes: int, pooling: Pooling) -> None:
        super().__init__()
        self.pooling = pooling
        self.prototypes = nn.Parameter(torch.zeros(classes, width))

    def forward(self, states: Tensor, mask: Tensor, roles: Tensor) -> tuple[Tensor, Tensor]:
        feature = pool(states, mask, self.pooling)
        with full_precision(states):
            return COSINE_SCALE * feature @ F.normalize(self.prototypes, dim=1).T, feature


class ClsHead(nn.Module):
    """Dense, tanh, linear on the first token's state (Zhou et al. 2021)."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.dense = nn.Sequential(nn.Dropout(0.1), nn.Linear(width, width), nn.Tanh())
        self.out = nn.Sequential(nn.Dropout(0.1), nn.Linear(width, classes))

    def forward(self, states: Tensor, mask: Tensor, roles: Tensor) -> tuple[Tensor, Tensor]:
        with full_precision(states):
            feature = self.dense(states[:, 0].float())  # (texts, width)
            return self.out(feature), feature


def with_stand_ins(roles: Tensor) -> Tensor:
    """(texts, tokens, 3): a missing role takes the first verb's token or, with no verb, [CLS].

    With zeros instead, the distance between two texts mostly tells which roles they have.
    """
    first_verb = roles[..., 1:2].int().argmax(1, keepdim=True)  # 0, which is [CLS], if none
    places = torch.arange(roles.shape[1], device=roles.device)[:, None]
    return roles | ((places == first_verb) & ~roles.any(1, keepdim=True))


class RoleHead(nn.Module):
    """A Transformer over the tokens, pooled into [CLS], A0, V and A1 (Zou et al. 2024)."""

    def __init__(self, width: int, classes: int, layers: int, fill_roles: bool = True) -> None:
        super().__init__()
        self.fill_roles = fill_roles
        heads = math.gcd(16, width)  # the paper's 16, wherever they divide the width
        # Without batch_first it would attend across the texts of a batch.
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, heads, 2048, 0.1, batch_first=True)
            for _ in range(layers)
        )
        self.classify = ClsHead(width, classes)
        self.name_role = nn.Linear(width, 3)  # for the masking loss

    def attend(self, states: Tensor, mask: Tensor) -> Tensor:
        for layer in self.layers:
            states = layer(states, src_key_padding_mask=~mask)
        return states

    def forward(self, states: Tensor, mask: Tensor, roles: Tensor) -> tuple[Tensor, Tensor]:
        states = self.attend(states, mask)
        logits, _ = self.classify(states, mask, roles)
        roles = with_stand_ins(roles) if self.fill_roles else roles
        pooled = torch.cat([states[:, :1].float(), mean_over(states, roles)], 1)
        return logits, pooled.flatten(1)  # (texts, 4 * width)


class NoHead(nn.Module):
    """For an encoder that isn't tuned: no logits, and no feature."""

    def forward(self, states: Tensor, mask: Tensor, roles: Tensor) -> tuple[Tensor, Tensor]:
        return states[:, 0, :0].clone(), states[:, 0, :0].clone()


class Network(nn.Module):
    head: NoHead | PrototypeHead | ClsHead | RoleHead

    def __init__(
        self, encoder: TwinEncoder, classes: int, settings: ModelSettings, pooling: Pooling
    ) -> None:
        super().__init__()
        self.encoder, self.pooling = encoder, pooling
        width = encoder.tuned.config.hidden_size
        match METHODS[settings.method].head:
            case None:
                self.head = NoHead()
            case "prototypes":
                self.head = PrototypeHead(width, classes, pooling)
            case "cls":
                self.head = ClsHead(width, classes)
            case "roles":
                fill_roles = settings.missing_role == "verb"
                self.head = RoleHead(width, classes, settings.head_layers, fill_roles)

    def classify(self, ids: Tensor, mask: Tensor, roles: Tensor) -> tuple[Tensor, Tensor]:
        """Logits and the paper's feature alone, which spares the untuned layers."""
        return self.head(self.encoder(ids, mask)[-1], mask, roles)

    def forward(self, ids: Tensor, mask: Tensor, roles: Tensor) -> tuple[Tensor, ...]:
        """The views of `Features`."""
        layers = self.encoder(ids, mask)
        logits, feature = self.head(layers[-1], mask, roles)
        untuned = self.encoder.untuned_states(ids, mask, layers)
        tuned, pooled = (pool(states[-1], mask, self.pooling) for states in (layers, untuned))
        tuned = tuned[:, :0] if isinstance(self.head, NoHead) else tuned
        return logits, feature, tuned, pooled, unit_mean(untuned[len(untuned) // 2], mask)

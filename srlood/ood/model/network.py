"""The classifier's network: an encoder, and one of three heads."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from srlood.nn.contrastive import mean_over, unit_mean
from srlood.nn.device import full_precision
from srlood.ood.model.settings import METHODS, ModelSettings
from srlood.ood.twin import TwinEncoder

COSINE_SCALE = 16.0  # cosines lie within ±1, too close together for a softmax


class PrototypeHead(nn.Module):
    """The cosine between a text's mean state and a vector for each class.

    The vectors start at the classes' centroids, so training begins from a good classifier and
    bends the encoder's geometry no more than it must.
    """

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.prototypes = nn.Parameter(torch.zeros(classes, width))

    def forward(self, states: Tensor, mask: Tensor, roles: Tensor) -> tuple[Tensor, Tensor]:
        feature = unit_mean(states, mask)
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


class Network(nn.Module):
    head: PrototypeHead | ClsHead | RoleHead

    def __init__(self, encoder: TwinEncoder, classes: int, settings: ModelSettings) -> None:
        super().__init__()
        self.encoder = encoder
        width = encoder.tuned.config.hidden_size
        match METHODS[settings.method].head:
            case "prototypes":
                self.head = PrototypeHead(width, classes)
            case "cls":
                self.head = ClsHead(width, classes)
            case "roles":
                fill_roles = settings.missing_role == "verb"
                self.head = RoleHead(width, classes, settings.head_layers, fill_roles)

    def classify(self, ids: Tensor, mask: Tensor, roles: Tensor) -> tuple[Tensor, Tensor]:
        """Logits and the paper's feature alone, which spares the untuned layers."""
        return self.head(self.encoder(ids, mask)[-1], mask, roles)

    def forward(self, ids: Tensor, mask: Tensor, roles: Tensor) -> tuple[Tensor, ...]:
        """The fields of `Features`."""
        layers = self.encoder(ids, mask)
        logits, feature = self.head(layers[-1], mask, roles)
        untuned = self.encoder.untuned_states(ids, mask, layers)
        views = (layers[-1], untuned[-1], untuned[len(untuned) // 2])
        return logits, feature, *(unit_mean(view, mask) for view in views)

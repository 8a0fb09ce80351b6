"""The training losses. Shapes never depend on values, so a step can be replayed as a CUDA graph."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from srlood.nn.contrastive import class_pairs, contrastive_loss, mean_over, row_means
from srlood.ood.model.network import Network, RoleHead
from srlood.ood.model.settings import METHODS, ModelSettings


class LabelledBatch(NamedTuple):
    ids: Tensor  # (texts, tokens)
    mask: Tensor
    roles: Tensor  # (texts, tokens, 3)
    labels: Tensor  # (texts,)


def margin_loss(features: Tensor, labels: Tensor) -> Tensor:
    """Pull each class together, and push other classes beyond the widest same-class distance."""
    positives, negatives = class_pairs(labels)
    distances = (features[:, None] - features).square().mean(2)
    margin = (distances * positives).max()
    pushes = (margin - distances).relu()
    return (row_means(distances, positives) + row_means(pushes, negatives)).mean()


def hide_tokens(roles: Tensor, mask_prob: float) -> Tensor:
    """(texts, tokens, 3): in each role, ceil(mask_prob * n) of its n tokens, drawn at random."""
    noise = torch.rand(roles.shape, device=roles.device) + ~roles  # a role's own tokens sort first
    wanted = (mask_prob * roles.sum(1, keepdim=True) - 1e-4).ceil()  # 0.3 * 10 is just over 3
    return roles & (noise.argsort(1).argsort(1) < wanted)


def masking_loss(
    head: RoleHead, states: Tensor, mask: Tensor, roles: Tensor, mask_prob: float
) -> Tensor:
    """SRLOOD's self-supervised loss: tell which role the hidden tokens had."""
    hidden = hide_tokens(roles, mask_prob)
    outputs = head.attend(states * ~hidden.any(2, keepdim=True), mask)
    present = hidden.any(1)  # (texts, 3)
    role = (torch.rand(present.shape, device=present.device) + present).argmax(1)
    pooled = (mean_over(outputs, hidden) * F.one_hot(role, 3)[..., None]).sum(1)
    losses = F.cross_entropy(head.name_role(pooled), role, reduction="none")
    return row_means(losses[None], present.any(1)[None])[0]


def total_loss(network: Network, settings: ModelSettings, batch: LabelledBatch) -> Tensor:
    ids, mask, roles, labels = batch
    method = METHODS[settings.method]
    states = network.encoder(ids, mask)[-1]
    logits, features = network.head(states, mask, roles)
    loss = F.cross_entropy(logits, labels)
    if method.contrastive:
        loss = loss + method.contrastive * contrastive_loss(features, labels)
    if method.margin:
        loss = loss + method.margin * margin_loss(features, labels)
    if method.masking and isinstance(network.head, RoleHead):
        states = states if settings.masking_trains_encoder else states.detach()
        masking = masking_loss(network.head, states, mask, roles, settings.mask_prob)
        loss = loss + method.masking * masking
    return loss

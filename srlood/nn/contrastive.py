"""Pooling states into one vector a text, and drawing the vectors of like texts together."""

import torch
from torch import Tensor
from torch.nn import functional as F

from srlood.nn.device import full_precision


def mean_over(states: Tensor, chosen: Tensor) -> Tensor:
    """(texts, tokens, width) and (texts, tokens, groups) -> (texts, groups, width).

    An empty group gives zeros.
    """
    with full_precision(states):
        weights = chosen.transpose(1, 2).float()
        return weights @ states.float() / weights.sum(2, keepdim=True).clamp(min=1)


def unit_mean(states: Tensor, mask: Tensor) -> Tensor:
    return F.normalize(mean_over(states, mask[..., None])[:, 0], dim=1)


def class_pairs(labels: Tensor) -> tuple[Tensor, Tensor]:
    """(texts, texts) masks: the other texts of the same class, and the texts of other classes."""
    same = labels[:, None] == labels
    return same & ~torch.eye(len(labels), dtype=torch.bool, device=labels.device), ~same


def row_means(values: Tensor, chosen: Tensor) -> Tensor:
    return (values * chosen).sum(1) / chosen.sum(1).clamp(min=1)


def contrastive_loss(features: Tensor, labels: Tensor, temperature: float = 0.3) -> Tensor:
    """Supervised contrastive loss (Khosla et al. 2020), over the texts that have a classmate."""
    positives, negatives = class_pairs(labels)
    with full_precision(features):
        unit = F.normalize(features, dim=1)
        # Finite, since -inf times a zero weight is NaN.
        logits = (unit @ unit.T / temperature).masked_fill(~(positives | negatives), -1e4)
    losses = -row_means(logits.log_softmax(1), positives)
    return losses.sum() / positives.any(1).sum().clamp(min=1)

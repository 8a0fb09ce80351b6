"""NAT's stability training, and the perturbed embeddings of OVSLOT and of random noise."""

import torch
from torch import Tensor
from torch.nn import functional as F

from srlood.slots.model.network import SlotBatch, SlotModel
from srlood.slots.settings import METHODS


def stability_loss(clean: Tensor, noisy: Tensor, mask: Tensor) -> Tensor:
    """NAT's KL(clean || noisy) between the words' tag distributions, summed over a sentence."""
    divergence = F.kl_div(noisy.log_softmax(2), clean.detach().softmax(2), reduction="none")
    return (divergence.sum(2) * mask).sum(1).mean()


def perturbed_loss(model: SlotModel, batch: SlotBatch, embedded: Tensor, loss: Tensor) -> Tensor:
    """The tagging loss after slot words' embeddings move, at random or up the slope of `loss`."""
    settings, inputs = model.settings, batch.inputs
    if METHODS[settings.method].perturbation == "gradient":  # OVSLOT moves only the open types
        (direction,) = torch.autograd.grad(loss, embedded, retain_graph=True)
        moves = [tag != "O" and settings.is_open(tag[2:]) for tag in model.tags]
    else:
        direction, moves = torch.randn_like(embedded), [tag != "O" for tag in model.tags]
    chosen = torch.tensor(moves, device=embedded.device)[batch.tags]
    moved = model.backbone.spread(chosen, inputs)[..., None]
    perturbed = embedded + settings.epsilon * F.normalize(direction, dim=2) * moved
    return model.crf.loss(model(perturbed, inputs)[0], batch.tags, inputs.mask).mean()

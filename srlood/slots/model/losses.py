"""The loss of each method, over a batch that holds every version of its sentences."""

import torch
from torch import Tensor
from torch.nn import functional as F

from srlood.nn.contrastive import contrastive_loss, unit_mean
from srlood.nn.device import full_precision
from srlood.slots.model.network import SlotBatch, SlotModel
from srlood.slots.settings import METHODS


def word_level_loss(versions: Tensor, temperature: float) -> Tensor:
    """(versions, sentences, width): a sentence's other versions are its positives."""
    sentences = torch.arange(versions.shape[1], device=versions.device)
    return contrastive_loss(versions.flatten(0, 1), sentences.repeat(len(versions)), temperature)


def slot_level_loss(originals: Tensor, refilled: Tensor, temperature: float) -> Tensor:
    """InfoNCE between unit vectors: each sentence must pick out its own slot-level variant."""
    with full_precision(originals):
        logits = originals @ refilled.T / temperature
    return F.cross_entropy(logits, torch.arange(len(logits), device=logits.device))


def total_loss(model: SlotModel, batch: SlotBatch) -> Tensor:
    """Rows are the originals, then each word-level variant of them, then the slot-level one."""
    settings, inputs = model.settings, batch.inputs
    method, mask = METHODS[settings.method], inputs.mask
    versions = 1 + len(method.noises) + method.infill
    embedded = model.backbone.embed(inputs)
    scores, states = model(embedded, inputs)
    losses, sentences = model.crf.loss(scores, batch.tags, mask), len(mask) // versions
    loss = (losses if settings.tag_variants and not method.stability else losses[:sentences]).mean()

    if method.stability:
        from srlood.slots.baselines.losses import stability_loss

        clean, noisy = scores.chunk(2)
        loss = loss + stability_loss(clean, noisy, mask[: len(clean)])
    if method.contrast:
        pooled = unit_mean(states, mask).view(versions, sentences, -1)
        if method.noises:
            spellings = pooled[: 1 + len(method.noises)]
            loss = loss + settings.alpha * word_level_loss(spellings, settings.word_temperature)
        if method.infill:
            slot_loss = slot_level_loss(pooled[0], pooled[-1], settings.slot_temperature)
            loss = loss + (1 - settings.alpha) * slot_loss
    if method.perturbation:
        from srlood.slots.baselines.losses import perturbed_loss

        loss = (loss + perturbed_loss(model, batch, embedded, loss)) / 2
    return loss

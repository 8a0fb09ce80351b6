"""Training a slot model, by any method."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from srlood.bio import Sentence, slot_types
from srlood.nn.batching import Ragged
from srlood.nn.device import choose_device, fresh_random, memory_advice, seeded
from srlood.nn.training import Task, train
from srlood.slots.backbones import BACKBONES
from srlood.slots.bart import Bart
from srlood.slots.infill import refill
from srlood.slots.losses import total_loss
from srlood.slots.model import SlotModel
from srlood.slots.raw_text import Splitter, as_learnt
from srlood.slots.scores import clean_scores
from srlood.slots.settings import METHODS, SlotSettings
from srlood.slots.splits import fingerprints
from srlood.slots.variants import Variants


@memory_advice()
def train_slots(
    training: list[Sentence],
    validation: list[Sentence],
    settings: SlotSettings,
    refilled: list[Sentence] | None = None,
    checkpoint: Path | None = None,
) -> SlotModel:
    """`refilled` has the slot-level variants of `as_learnt(training)`, if they are cached."""
    method, splitter = METHODS[settings.method], Splitter.like(training)
    types, seen, training = slot_types(training), fingerprints(training), as_learnt(training)
    if method.infill and refilled is None:
        options = settings.model_dump(include={"open_types", "lesson_size", "batch_size", "seed"})
        refilled = refill(Bart.load(settings.infiller), training, **options)
    variants = Variants(training, refilled if method.infill else None, settings)
    with seeded(settings.seed):
        backbone = BACKBONES[settings.backbone].untrained(settings, [s.words for s in training])
        model = SlotModel(backbone, types, splitter, settings, seen).to(choose_device())
    numbers = {tag: number for number, tag in enumerate(model.tags)}
    # Random noise moves every slot word, and OVSLOT only those of the open types.
    movable = np.array(
        [
            tag != "O" and (method.push == "random" or settings.is_open(tag[2:]))
            for tag in model.tags
        ]
    )

    def collate(rows: np.ndarray) -> tuple[Tensor, ...]:
        batch = variants.draw(rows.tolist(), fresh_random())
        tags = Ragged.of([[numbers[tag] for tag in s.tags] for s in batch]).padded(
            np.arange(len(batch))
        )
        inputs = backbone.inputs([sentence.words for sentence in batch])
        return torch.from_numpy(tags), torch.from_numpy(movable[tags]), *inputs

    def validate() -> float:
        found, wanted = model.tag([s.words for s in validation]), [s.tags for s in validation]
        open_types = list(filter(settings.is_open, model.types))
        return float(clean_scores(found, wanted, open_types)[settings.choose_by])

    lengths = np.array([len(sentence.words) for sentence in training])
    loss = partial(total_loss, model)
    task = Task(
        model, backbone.encoder, lengths, collate, loss, validate, settings.choose_by.upper()
    )
    train(task, settings, checkpoint)
    return model

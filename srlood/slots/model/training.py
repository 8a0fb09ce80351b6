"""Training a slot model, by any method."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

from srlood.bio import Sentence, of_types, slot_types, span_f1, spans_of
from srlood.nn.batching import Ragged
from srlood.nn.device import choose_device, fresh_random, memory_advice, seeded
from srlood.nn.training import Task, train
from srlood.slots.model.augmentation import Variants
from srlood.slots.model.backbones import backbone_class
from srlood.slots.model.losses import total_loss
from srlood.slots.model.network import SlotBatch, SlotModel
from srlood.slots.settings import METHODS, SlotSettings
from srlood.slots.splits import fingerprints
from srlood.slots.text import Splitter, as_learnt


@dataclass(frozen=True, repr=False)
class TrainingData:
    train: list[Sentence]
    validation: list[Sentence]
    refilled: list[Sentence] | None = None  # slot-level variants of `as_learnt(train)`, if cached


@memory_advice()
def train_slots(
    data: TrainingData, settings: SlotSettings, checkpoint: Path | None = None
) -> SlotModel:
    device = choose_device(settings.device, float64=True)  # for the CRF
    sentences, refilled = as_learnt(data.train), None
    if METHODS[settings.method].infill:
        refilled = data.refilled or _refilled(sentences, settings)
    variants = Variants(sentences, refilled, settings)
    types, splitter = slot_types(data.train), Splitter.like(data.train)
    with seeded(settings.seed):
        words = [sentence.words for sentence in sentences]
        backbone = backbone_class(settings.backbone).untrained(settings, words)
        model = SlotModel(backbone, types, splitter, settings, fingerprints(data.train)).to(device)
    numbers = {tag: number for number, tag in enumerate(model.tags)}

    def collate(rows: np.ndarray) -> SlotBatch:
        drawn = variants.draw(rows.tolist(), fresh_random())
        tags = Ragged.of([[numbers[tag] for tag in sentence.tags] for sentence in drawn])
        inputs = backbone.inputs([sentence.words for sentence in drawn])
        return SlotBatch(inputs, torch.from_numpy(tags.padded(np.arange(len(drawn)))))

    def validate() -> float:
        found = spans_of(model.tag([sentence.words for sentence in data.validation]))
        wanted = spans_of([sentence.tags for sentence in data.validation])
        if settings.choose_by == "f1_ov":
            open_types = list(filter(settings.is_open, types))
            found, wanted = of_types(found, open_types), of_types(wanted, open_types)
        return span_f1(found, wanted)

    lengths, loss = np.array(list(map(len, words))), partial(total_loss, model)
    metric = settings.choose_by.upper()
    task = Task(model, backbone.encoder, lengths, collate, loss, validate, metric)
    train(task, settings, checkpoint)
    return model


def _refilled(sentences: list[Sentence], settings: SlotSettings) -> list[Sentence]:
    from srlood.slots.infilling.bart import Bart, refill

    return refill(
        Bart.load(settings.infiller, settings.device),
        sentences,
        settings.open_types,
        typed_examples=settings.lesson_size,
        batch_size=settings.batch_size,
        seed=settings.seed,
    )

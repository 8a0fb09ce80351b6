"""Training a slot model, by any method."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from random import Random

import numpy as np
import torch

from srlood.bio import Example, Sentence, of_types, slot_types, span_f1, spans_of
from srlood.nn.batching import Ragged, training_batches
from srlood.nn.device import choose_device, fresh_random, memory_advice, seeded
from srlood.nn.training import Task, train
from srlood.slots.finder import SlotFinder, as_slots
from srlood.slots.model.augmentation import Variants
from srlood.slots.model.backbones import backbone_class
from srlood.slots.model.losses import total_loss
from srlood.slots.model.network import SlotBatch, SlotModel
from srlood.slots.settings import METHODS, SlotSettings
from srlood.slots.splits import fingerprints
from srlood.slots.text import as_learnt, comma_types


@dataclass(frozen=True, repr=False)
class TrainingData:
    train: list[Example]
    validation: list[Example]  # with none, the last epoch is kept
    refilled: list[Sentence] | None = None  # slot-level variants of `as_learnt(train)`, if cached


@memory_advice()
def train_slots(
    data: TrainingData, settings: SlotSettings, checkpoint: Path | None = None
) -> SlotFinder:
    device = choose_device(settings.device, float64=True)  # for the CRF
    (splitter, sentences), refilled = as_learnt(data.train), None
    if METHODS[settings.method].infill:
        refilled = data.refilled or _refilled(sentences, settings)
    variants = Variants(sentences, refilled, settings)
    types, seen = slot_types(data.train), fingerprints(data.train)
    with seeded(settings.seed):
        words = [sentence.words for sentence in sentences]
        backbone = backbone_class(settings.backbone).untrained(settings, words)
        model = SlotModel(backbone, types, settings).to(device)
    finder = partial(SlotFinder, model, settings, types, splitter, seen, comma_types(sentences))
    numbers = {tag: number for number, tag in enumerate(model.tags)}

    def batch_of(drawn: list[Sentence]) -> SlotBatch:
        tags = Ragged.of([[numbers[tag] for tag in sentence.tags] for sentence in drawn])
        inputs = backbone.inputs([sentence.words for sentence in drawn])
        return SlotBatch(inputs, torch.from_numpy(tags.padded(np.arange(len(drawn)))))

    def collate(rows: np.ndarray) -> SlotBatch:
        return batch_of(variants.draw(rows.tolist(), fresh_random()))

    def regrouped(rng: np.random.Generator) -> list[list[Sentence]]:
        """Other values change a sentence's length: beside it, a third would be padding."""
        drawn = variants.draw(list(range(len(sentences))), Random(int(rng.integers(2**62))))
        lengths = np.array([len(sentence.words) for sentence in drawn])
        batches = training_batches(lengths, 2 * settings.batch_size, rng, blur=0.02)
        return [[drawn[row] for row in rows] for rows in batches]

    def validate() -> float:
        texts, slots = zip(*data.validation, strict=True)
        found, wanted = spans_of(map(as_slots, finder().find(texts))), spans_of(slots)
        if settings.choose_by == "f1_ov":
            open_types = list(filter(settings.is_open, types))
            found, wanted = of_types(found, open_types), of_types(wanted, open_types)
        return span_f1(found, wanted)

    lengths, loss = np.array(list(map(len, words))), partial(total_loss, model)
    judge, metric = validate if data.validation else None, settings.choose_by.upper()
    task = Task(model, backbone.encoder, lengths, collate, loss, judge, metric)
    if variants.method.swap:
        task = replace(task, collate=batch_of, batches=regrouped)
    train(task, settings, checkpoint)
    return finder()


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

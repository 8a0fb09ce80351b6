"""Training BART further, on text like that which it is to fill."""

from math import exp
from random import Random
from statistics import fmean

import numpy as np
from torch import Tensor

from srlood.bio import Sentence, Slot, slots_of
from srlood.nn.device import fresh_random
from srlood.nn.training import IGNORED, Task, train
from srlood.settings import TrainConfig
from srlood.slots.bart import Bart

HELD_OUT = 200  # sentences, to follow the training by


def adapt(
    bart: Bart, sentences: list[Sentence], schedule: TrainConfig, typed: bool = False
) -> None:
    """Learn to restore an entity, or else a few words, from behind one mask.

    With `typed`, BART is told the type of what is hidden.
    """
    sentences = Random(schedule.seed).sample(sentences, len(sentences))
    count = min(HELD_OUT, 1 + len(sentences) // 10)
    held_out, training = sentences[:count], sentences[count:] or sentences

    def examples(batch: list[Sentence], rng: Random) -> tuple[Tensor, ...]:
        def hide(sentence: Sentence) -> Slot:
            start = rng.randrange(len(sentence.words))
            return rng.choice(
                slots_of(sentence.tags) or [Slot("", start, start + rng.randint(1, 3))]
            )

        targets, real = bart.encode([" ".join(sentence.words) for sentence in batch])
        inputs = bart.masked(batch, list(map(hide, batch)), typed)
        return *inputs, targets.masked_fill(~real, IGNORED)

    def collate(rows: np.ndarray) -> tuple[Tensor, ...]:
        return examples([training[row] for row in rows], fresh_random())

    def loss(ids: Tensor, mask: Tensor, targets: Tensor) -> Tensor:
        return bart.model(input_ids=ids, attention_mask=mask, labels=targets).loss

    def likelihood() -> float:
        rng, device, size = Random(0), bart.model.device, schedule.batch_size
        batches = (examples(held_out[n : n + size], rng) for n in range(0, count, size))
        return 100 * exp(-fmean(float(loss(*(t.to(device) for t in batch))) for batch in batches))

    lengths = np.array([len(sentence.words) for sentence in training])
    task = Task(bart.model, bart.model, lengths, collate, loss, likelihood, "token likelihood")
    train(task, schedule)

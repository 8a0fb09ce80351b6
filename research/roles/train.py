"""Training and scoring the role tagger on EWT. Users never need to: its weights ship."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from peft import LoraConfig, inject_adapter_in_model
from torch import Tensor, nn
from torch.nn import functional as F

from research.roles.scores import gold_frames, span_scores
from srlood.nn.batching import Ragged
from srlood.nn.device import choose_device, seeded
from srlood.nn.training import IGNORED, Task, train
from srlood.nn.words import WordPieces
from srlood.roles.annotate import ARGUMENTS
from srlood.roles.network import WIDTH, RoleNetwork
from srlood.roles.weights import BASE_ENCODER, base_encoder, base_tokenizer, save_weights
from srlood.settings import TrainConfig


class TaggerSettings(TrainConfig):
    rank: int = 48


def _numbered(rows: Sequence[Sequence[str]]) -> Ragged:
    names = Ragged.of(rows, object)
    return Ragged(pd.factorize(names.values, sort=True)[0], names.lengths, names.starts)


class _Batch(NamedTuple):
    pieces: tuple[Tensor, ...]  # as `WordPieces.collate` gives them; the last is the words' mask
    pos: Tensor  # (sentences, words)
    owners: Tensor  # (frames,): the sentence of each
    verbs: Tensor  # (frames,)
    spans: Tensor  # (frames, arguments, 2): first and last word
    tags: Tensor  # (frames, words)


class _Learner(nn.Module):
    """The network, with two side tasks that only teach: parts of speech, and all other roles."""

    def __init__(self, network: RoleNetwork, pos_count: int, tag_count: int) -> None:
        super().__init__()
        self.network = network
        self.pos = nn.Linear(WIDTH, pos_count)
        self.tags = nn.Linear(WIDTH, tag_count)

    def forward(self, batch: _Batch) -> Tensor:
        (*pieces, mask), pos, owners, verbs, spans, tags = batch
        head, words = self.network.head, self.network(*pieces, mask)
        is_verb = torch.zeros_like(mask, dtype=torch.float32)
        is_verb[owners, verbs] = 1
        verb_logits = head.is_verb(words)[..., 0].float()
        loss = 5 * F.binary_cross_entropy_with_logits(verb_logits[mask], is_verb[mask])
        loss += 0.5 * F.cross_entropy(self.pos(words).flatten(0, 1), pos.flatten())
        if not len(verbs):
            return loss
        frames = head.frames(words[owners], mask[owners], verbs)
        logits = head.spans(frames, mask[owners], verbs)
        targets = spans[..., 0] * mask.shape[1] + spans[..., 1]
        loss += F.cross_entropy(logits.flatten(0, 1), targets.flatten())
        return loss + F.cross_entropy(self.tags(frames).flatten(0, 1), tags.flatten())


def train_tagger(
    ewt: pd.DataFrame, settings: TaggerSettings, out: Path, base: str = BASE_ENCODER
) -> None:
    """Train low-rank adapters and the head, and write both to `out`."""
    tokenizer = base_tokenizer(base)
    training, dev = (ewt[ewt["split"] == split] for split in ("train", "dev"))
    sentences = WordPieces(tokenizer, list(training["words"]))
    dev_sentences, dev_frames = WordPieces(tokenizer, list(dev["words"])), gold_frames(dev)
    pos = _numbered(list(training["pos"]))
    tags = _numbered([tags for frames in training["tags"] for tags in frames])
    frames = gold_frames(training)
    verbs = Ragged.of([[frame.verb for frame in sentence] for sentence in frames])
    spans = np.array(
        [
            [(span[0], span[1] - 1) if span else (f.verb, f.verb) for span in (f.arg0, f.arg1)]
            for sentence in frames
            for f in sentence
        ]
    ).reshape(-1, len(ARGUMENTS), 2)
    # The few arguments that are annotated around their verb can't be said: they count as none.
    own_verb = verbs.values[:, None, None]
    spans = np.where((spans[..., :1] <= own_verb) & (own_verb <= spans[..., 1:]), own_verb, spans)

    def collate(rows: np.ndarray) -> _Batch:
        owners, places = verbs.mask(rows).nonzero()
        chosen, width = verbs.starts[rows[owners]] + places, pos.lengths[rows].max()
        targets = (
            pos.padded(rows, width, IGNORED),
            owners,
            verbs.values[chosen],
            spans[chosen],
            tags.padded(chosen, width, IGNORED),
        )
        return _Batch(sentences.collate(rows), *map(torch.from_numpy, targets))

    with seeded(settings.seed):
        encoder = base_encoder(base)
        layers = r"encoder\..*\.(query|key|value|dense)"
        adapters = LoraConfig(r=settings.rank, lora_alpha=settings.rank, target_modules=layers)
        network = RoleNetwork(inject_adapter_in_model(adapters, encoder))
        learner = _Learner(network, pos.values.max() + 1, tags.values.max() + 1)
    learner.to(choose_device(settings.device))

    def validate() -> float:
        return span_scores(network.parse(dev_sentences), dev_frames)["f1"]

    train(Task(learner, encoder, sentences.ids.lengths, collate, learner, validate, "F1"), settings)
    save_weights(network, out)

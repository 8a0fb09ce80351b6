"""Training a classifier, by any method."""

import logging
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from srlood.nn.batching import bucket_width
from srlood.nn.device import choose_device, device_of, memory_advice, mixed_precision, seeded
from srlood.nn.encoders import pretrained_encoder
from srlood.nn.training import Task, train
from srlood.ood.model.inputs import Inputs
from srlood.ood.model.losses import total_loss
from srlood.ood.model.network import Network, PrototypeHead
from srlood.ood.model.settings import ModelSettings
from srlood.ood.model.torch_classifier import TorchClassifier, classifier_tokenizer
from srlood.ood.twin import TwinEncoder
from srlood.splits import class_numbers, classes_of

log = logging.getLogger(__name__)

TEXTS_PER_CENTROID = 64


def train_classifier(
    training: pd.DataFrame,
    validation: pd.DataFrame,
    settings: ModelSettings,
    checkpoint: Path | None = None,
) -> TorchClassifier:
    """Both tables have the columns text and label and, for the role methods, a0, v and a1."""
    classifier, task = prepare(training, validation, settings)
    train(task, settings, checkpoint)
    return classifier


@memory_advice()
def prepare(
    training: pd.DataFrame, validation: pd.DataFrame, settings: ModelSettings
) -> tuple[TorchClassifier, Task]:
    """An untrained classifier, and the task of training it."""
    classes = classes_of(training)
    with seeded(settings.seed):
        encoder = pretrained_encoder(settings.encoder)
        twin = TwinEncoder.for_training(encoder, settings.frozen_share, settings.encoder_dropout)
        network = Network(twin, len(classes), settings).to(choose_device()).eval()
    classifier = TorchClassifier(classifier_tokenizer(settings), classes, settings, network)
    inputs, held_out = classifier.inputs(training), classifier.inputs(validation)
    classifier.report_cut(inputs.cut_texts + held_out.cut_texts)
    _check_readable(classifier, inputs)
    labels = class_numbers(training["label"], classes)
    held_out_labels = class_numbers(validation["label"], classes)
    if isinstance(network.head, PrototypeHead):
        network.head.prototypes.data.copy_(_centroids(classifier, inputs, labels))
    longest = int(inputs.ids.lengths.max())

    def collate(rows: np.ndarray) -> tuple[Tensor, ...]:
        width = int(inputs.ids.lengths[rows].max())
        arrays = inputs.collate(rows, bucket_width(width, longest) if settings.compile else width)
        return tuple(map(torch.from_numpy, (*arrays, labels[rows])))

    def accuracy() -> float:
        logits, _ = classifier.run(network.classify, held_out)
        return 100 * float(np.mean(logits.argmax(1) == held_out_labels))

    loss = partial(total_loss, network, settings)
    return classifier, Task(network, encoder, inputs.ids.lengths, collate, loss, accuracy)


def _check_readable(classifier: TorchClassifier, inputs: Inputs) -> None:
    tokenizer = classifier.tokenizer
    unknown = tokenizer.token_to_id(getattr(tokenizer.model, "unk_token", None) or "<unk>")
    if (share := np.mean(inputs.ids.values == unknown)) > 0.1:
        log.warning(
            "the encoder can't read %d%% of the tokens: try a multilingual one", 100 * share
        )


def _centroids(classifier: TorchClassifier, inputs: Inputs, labels: np.ndarray) -> Tensor:
    shuffled = pd.Series(labels).sample(frac=1, random_state=classifier.settings.seed)
    rows = shuffled.groupby(shuffled).head(TEXTS_PER_CENTROID).index.to_numpy()
    with mixed_precision(device_of(classifier.network), classifier.settings.bf16):
        _, features = classifier.run(classifier.network.classify, inputs, rows)
    sums = np.zeros((len(classifier.classes), features.shape[1]), np.float32)
    np.add.at(sums, labels[rows], features)
    return F.normalize(torch.from_numpy(sums), dim=1)

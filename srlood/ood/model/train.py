"""Training a classifier, by any method."""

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
from srlood.nn.hub import declared_usage
from srlood.nn.training import Task, train
from srlood.ood.model.inputs import Inputs, classifier_tokenizer
from srlood.ood.model.losses import LabelledBatch, total_loss
from srlood.ood.model.network import Network, PrototypeHead, TwinEncoder
from srlood.ood.model.settings import METHODS, ModelSettings
from srlood.ood.model.tidying import tidier_for
from srlood.ood.model.torch_classifier import TorchClassifier
from srlood.splits import TrainingData, class_numbers, classes_of

TEXTS_PER_CENTROID = 64


def train_classifier(
    data: TrainingData, settings: ModelSettings, checkpoint: Path | None = None
) -> TorchClassifier:
    classifier, task = prepare(data, settings)
    train(task, settings, checkpoint)
    return classifier


@memory_advice()
def untrained_classifier(table: pd.DataFrame, settings: ModelSettings) -> TorchClassifier:
    method, classes = METHODS[settings.method], classes_of(table)
    device, pooling = choose_device(settings.device), declared_usage(settings.encoder).pooling
    reads_first_token = pooling == "cls" or method.head in ("cls", "roles")
    with seeded(settings.seed):
        encoder = pretrained_encoder(settings.encoder, first_token=reads_first_token)
        if method.head:
            twin = TwinEncoder.for_training(
                encoder, settings.frozen_share, settings.encoder_dropout
            )
        else:
            twin = TwinEncoder(encoder, shared_layers=None)
        network = Network(twin, len(classes), settings, pooling).to(device).eval()
    return TorchClassifier(
        classifier_tokenizer(settings), classes, settings, tidier_for(table, settings), network
    )


def prepare(data: TrainingData, settings: ModelSettings) -> tuple[TorchClassifier, Task]:
    """An untrained classifier, and the task of training it."""
    classifier = untrained_classifier(data.training, settings)
    network, (inputs, held_out) = classifier.network, map(classifier.inputs, data)
    labels, held_out_labels = (class_numbers(table["label"], classifier.classes) for table in data)
    if isinstance(network.head, PrototypeHead):
        network.head.prototypes.data.copy_(_centroids(classifier, inputs, labels))
    longest = int(inputs.ids.lengths.max())
    as_graphs = settings.cuda_graphs and device_of(network).type == "cuda"

    def collate(rows: np.ndarray) -> LabelledBatch:
        width = int(inputs.ids.lengths[rows].max())
        arrays = inputs.collate(rows, bucket_width(width, longest) if as_graphs else width)
        return LabelledBatch(*map(torch.from_numpy, (*arrays, labels[rows])))

    def accuracy() -> float:
        logits, _ = classifier.run(network.classify, held_out)
        return 100 * float(np.mean(logits.argmax(1) == held_out_labels))

    loss = partial(total_loss, network, settings)
    return classifier, Task(
        network, network.encoder.tuned, inputs.ids.lengths, collate, loss, accuracy
    )


def _centroids(classifier: TorchClassifier, inputs: Inputs, labels: np.ndarray) -> Tensor:
    shuffled = pd.Series(labels).sample(frac=1, random_state=classifier.settings.seed)
    rows = shuffled.groupby(shuffled).head(TEXTS_PER_CENTROID).index.to_numpy()
    with mixed_precision(device_of(classifier.network), classifier.settings.bf16):
        _, features = classifier.run(classifier.network.classify, inputs, rows)
    sums = np.zeros((len(classifier.classes), features.shape[1]), np.float32)
    np.add.at(sums, labels[rows], features)
    return F.normalize(torch.from_numpy(sums), dim=1)

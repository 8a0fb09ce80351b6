"""A classifier's network as an ONNX graph, traced from the code that trained it."""

import onnx
import torch

from srlood.nn.tracing import traced
from srlood.ood.model.features import VIEWS
from srlood.ood.model.inputs import Batch
from srlood.ood.model.torch_classifier import TorchClassifier
from srlood.roles.annotate import ROLES


def trace(classifier: TorchClassifier) -> onnx.ModelProto:
    """Its inputs are ids and mask (texts, tokens) and roles (texts, tokens, 3)."""
    ids = torch.arange(4, 18).view(2, 7)
    example = (ids, ids < 17, torch.ones(2, 7, len(ROLES), dtype=torch.bool))
    shapes = [{0: "texts", 1: "tokens"}] * len(Batch._fields)
    return traced(classifier.network, example, Batch._fields, VIEWS, shapes)

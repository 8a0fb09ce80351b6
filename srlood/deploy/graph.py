"""A classifier's network as an ONNX graph, traced from the code that trained it."""

import logging
import warnings
from copy import deepcopy

import onnx
import torch
from transformers import PreTrainedModel

from srlood.errors import InputError
from srlood.ood.model.features import VIEWS
from srlood.ood.model.inputs import Batch
from srlood.ood.model.torch_classifier import TorchClassifier
from srlood.roles.annotate import ROLES

MAX_BYTES = 1_900_000_000  # an ONNX file holds 2 GB


def trace(classifier: TorchClassifier) -> onnx.ModelProto:
    """Its inputs are ids and mask (texts, tokens) and roles (texts, tokens, 3)."""
    if (size := sum(weight.nbytes for weight in classifier.network.parameters())) > MAX_BYTES:
        raise InputError(
            f"the weights take {size / 1e9:.1f} GB, and an export holds {MAX_BYTES / 1e9} GB: "
            "choose a smaller encoder"
        )
    network = deepcopy(classifier.network).cpu().eval()
    for encoder in network.encoder.children():  # the same graph with or without a GPU
        if isinstance(encoder, PreTrainedModel):
            encoder.set_attn_implementation("eager")
    ids = torch.arange(4, 18).view(2, 7)
    example = (ids, ids < 17, torch.ones(2, 7, len(ROLES), dtype=torch.bool))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it misses torchvision
    try:
        # With gradients off, layers take fast paths that ONNX has no operators for.
        with warnings.catch_warnings(action="ignore"), torch.enable_grad():
            program = torch.onnx.export(
                network,
                example,
                input_names=Batch._fields,
                output_names=VIEWS,
                dynamic_shapes=[{0: "texts", 1: "tokens"}] * len(Batch._fields),
                opset_version=21,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(f"torch can't export this encoder to ONNX: {cause}") from error
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    for node in model.graph.node:  # stack traces, with this machine's paths
        del node.metadata_props[:]
    del model.graph.value_info[:]
    return model

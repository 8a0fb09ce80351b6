"""A network as an ONNX graph, traced from the code that trained it."""

import logging
import warnings
from collections.abc import Sequence
from copy import deepcopy

import onnx
import torch
from transformers import PreTrainedModel

from srlood.errors import InputError

MAX_BYTES = 1_900_000_000  # an ONNX file holds 2 GB


def traced(
    network: torch.nn.Module,
    example: tuple[torch.Tensor, ...],
    input_names: Sequence[str],
    output_names: Sequence[str],
    dynamic_shapes: Sequence[dict[int, str]],
) -> onnx.ModelProto:
    if (size := sum(weight.nbytes for weight in network.parameters())) > MAX_BYTES:
        raise InputError(
            f"the weights take {size / 1e9:.1f} GB, and an export holds {MAX_BYTES / 1e9} GB: "
            "choose a smaller encoder"
        )
    network = deepcopy(network).cpu().eval()
    for module in network.modules():  # the same graph with or without a GPU
        if isinstance(module, PreTrainedModel):
            module.set_attn_implementation("eager")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it misses torchvision
    try:
        # With gradients off, layers take fast paths that ONNX has no operators for.
        with warnings.catch_warnings(action="ignore"), torch.enable_grad():
            program = torch.onnx.export(
                network,
                example,
                input_names=input_names,
                output_names=output_names,
                dynamic_shapes=list(dynamic_shapes),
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

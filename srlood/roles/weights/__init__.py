"""The tagger's trained weights: its head, and low-rank adapters for a public encoder."""

from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from transformers import PreTrainedModel

from srlood.nn.encoders import pretrained_encoder, pretrained_tokenizer
from srlood.nn.words import MAX_PIECES
from srlood.roles.network import RoleNetwork

BASE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
# The adapters fit these very weights, whatever is published under that name later.
REVISIONS = {BASE_ENCODER: "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"}
SHIPPED = Path(__file__).with_name("tagger.safetensors")


def base_encoder(base: str = BASE_ENCODER) -> PreTrainedModel:
    return pretrained_encoder(base, revision=REVISIONS.get(base))


def base_tokenizer(base: str = BASE_ENCODER) -> Tokenizer:
    return pretrained_tokenizer(base, MAX_PIECES, revision=REVISIONS.get(base))


def save_weights(network: RoleNetwork, path: Path) -> None:
    trained = {name: p.detach().half() for name, p in network.named_parameters() if p.requires_grad}
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(trained, path, {"license": "CC BY-SA 4.0"})


@torch.no_grad()
def load_network(path: Path = SHIPPED, base: str = BASE_ENCODER) -> RoleNetwork:
    """The adapters are added into the encoder's own weights, so they cost no time in use."""
    weights = {name: tensor.float() for name, tensor in load_file(path).items()}
    network = RoleNetwork(base_encoder(base))
    for name in [name for name in weights if ".lora_A." in name]:
        down, up = weights.pop(name), weights.pop(name.replace(".lora_A.", ".lora_B."))
        network.get_parameter(name.split(".lora_A.")[0] + ".weight").add_(up @ down)
    network.head.load_state_dict({name.removeprefix("head."): w for name, w in weights.items()})
    # Saved detectors keep a copy in fp16. Rounding here too makes both tag alike.
    return network.half().float().eval()

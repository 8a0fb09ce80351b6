"""The tagger's trained weights: its head, and low-rank adapters for a public encoder."""

from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from srlood.nn.encoders import pretrained_encoder
from srlood.roles.network import RoleNetwork

BASE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
SHIPPED = Path(__file__).with_name("tagger.safetensors")


def save_weights(network: RoleNetwork, path: Path) -> None:
    trained = {name: p.detach().half() for name, p in network.named_parameters() if p.requires_grad}
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(trained, path, {"license": "CC BY-SA 4.0"})


@torch.no_grad()
def load_network(path: Path = SHIPPED, base: str = BASE_ENCODER) -> RoleNetwork:
    """The adapters are added into the encoder's own weights, so they cost no time in use."""
    weights = {name: tensor.float() for name, tensor in load_file(path).items()}
    network = RoleNetwork(pretrained_encoder(base))
    for name in [name for name in weights if ".lora_A." in name]:
        down, up = weights.pop(name), weights.pop(name.replace(".lora_A.", ".lora_B."))
        network.get_parameter(name.split(".lora_A.")[0] + ".weight").add_(up @ down)
    network.head.load_state_dict({name.removeprefix("head."): w for name, w in weights.items()})
    # Saved detectors keep a copy in fp16. Rounding here too makes both tag alike.
    return network.half().float().eval()

"""A trained classifier in torch: texts to features, and its folder."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from torch import Tensor

from srlood.nn.device import choose_device, device_of, memory_advice, seeded
from srlood.nn.encoders import load_architecture, pretrained_tokenizer, save_architecture
from srlood.ood.folder import TUNED, UNTUNED
from srlood.ood.model.classifier import Classifier, in_batches
from srlood.ood.model.features import Features
from srlood.ood.model.inputs import Inputs
from srlood.ood.model.network import Network
from srlood.ood.model.settings import ModelSettings
from srlood.ood.twin import TwinEncoder
from srlood.persistence import read_manifest
from srlood.text import ignore_spelling


def classifier_tokenizer(settings: ModelSettings) -> Tokenizer:
    tokenizer = pretrained_tokenizer(settings.encoder, settings.max_length)
    if settings.ignore_spelling:
        ignore_spelling(tokenizer)
    return tokenizer


@dataclass(frozen=True, repr=False)
class TorchClassifier(Classifier):
    network: Network

    def extract(self, inputs: Inputs) -> Features:
        """In fp32: the scorers need differences that bf16 rounds away."""
        return Features(*self.run(self.network, inputs))

    @memory_advice()
    @torch.no_grad()
    def run(
        self,
        step: Callable[..., tuple[Tensor, ...]],
        inputs: Inputs,
        rows: np.ndarray | None = None,
    ) -> list[np.ndarray]:
        """`in_batches`, for a `step` of the network."""
        device = device_of(self.network)

        def on_device(*arrays: np.ndarray) -> list[np.ndarray]:
            outputs = step(*(torch.from_numpy(array).to(device) for array in arrays))
            return [output.float().cpu().numpy() for output in outputs]

        return in_batches(on_device, inputs, device.type, rows)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        encoder = self.network.encoder
        save_architecture(encoder.tuned, self.tokenizer, folder)
        # A file of its own, the same in every run, so that DVC's cache keeps one copy.
        untuned = encoder.untuned.state_dict(prefix="encoder.untuned.")
        tuned = {name: w for name, w in self.network.state_dict().items() if name not in untuned}
        save_file(untuned, folder / UNTUNED.name)
        save_file(tuned, folder / TUNED.name)
        self._write_manifest(folder, shared_layers=encoder.shared_layers)

    @classmethod
    @memory_advice()
    def load(cls, folder: Path) -> Self:
        manifest = read_manifest(folder)
        settings = ModelSettings.parse({"missing_role": "zeros"} | manifest["settings"])
        classes = manifest["classes"]
        with seeded(0):  # only so that loading leaves the caller's random numbers alone
            encoder, tokenizer = load_architecture(folder)
            network = Network(
                TwinEncoder(encoder, manifest["shared_layers"]), len(classes), settings
            )
        weights = (load_file(folder / part.name) for part in (TUNED, UNTUNED))
        network.load_state_dict({name: w for part in weights for name, w in part.items()})
        return cls(tokenizer, classes, settings, network.to(choose_device()).eval())

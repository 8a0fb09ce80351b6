"""A classifier in torch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor

from srlood.nn.batching import inference_batches
from srlood.nn.device import choose_device, device_of, memory_advice, seeded
from srlood.nn.encoders import architecture_files, load_architecture
from srlood.ood.model.classifier import Classifier, in_order
from srlood.ood.model.inputs import Inputs
from srlood.ood.model.network import Network, TwinEncoder
from srlood.ood.model.settings import ModelSettings
from srlood.ood.model.tidying import Tidier
from srlood.persistence import Part

TUNED, UNTUNED = "tuned.safetensors", "untuned.safetensors"


@dataclass(frozen=True, repr=False)
class TorchClassifier(Classifier):
    network: Network

    def _views(self, inputs: Inputs) -> list[np.ndarray]:
        """In fp32: the scorers need differences that bf16 rounds away."""
        return self.run(self.network, inputs)

    @memory_advice()
    @torch.no_grad()
    def run(
        self,
        step: Callable[..., tuple[Tensor, ...]],
        inputs: Inputs,
        rows: np.ndarray | None = None,
    ) -> list[np.ndarray]:
        """Apply a `step` of the network to `inputs`, or to these rows, in batches."""
        device = device_of(self.network)
        chosen = np.arange(len(inputs.ids.lengths)) if rows is None else rows

        def on_device(places: np.ndarray) -> list[np.ndarray]:
            batch = inputs.collate(chosen[places])
            outputs = step(*(torch.from_numpy(array).to(device) for array in batch))
            return [output.float().cpu().numpy() for output in outputs]

        batches = list(inference_batches(inputs.ids.lengths[chosen], device.type))
        return in_order(batches, map(on_device, batches))

    def to_part(self) -> Part:
        encoder = self.network.encoder
        # A file of its own, the same in every run, so that DVC's cache keeps one copy.
        untuned = encoder.untuned.state_dict(prefix="encoder.untuned.")
        tuned = {name: w for name, w in self.network.state_dict().items() if name not in untuned}
        files = architecture_files(encoder.tuned, self.tokenizer)
        files |= {TUNED: save(tuned), UNTUNED: save(untuned)}
        return self._part(files, shared_layers=encoder.shared_layers, pooling=self.network.pooling)

    @classmethod
    @memory_advice()
    def from_part(cls, part: Part, settings: ModelSettings, tidier: Tidier | None) -> Self:
        classes = part.fields["classes"]
        with seeded(0):  # only so that loading leaves the caller's random numbers alone
            encoder, tokenizer = load_architecture(part.files)
            twin = TwinEncoder(encoder, part.fields["shared_layers"])
            network = Network(twin, len(classes), settings, part.fields["pooling"])
        network.load_state_dict(load(part.files[TUNED]) | load(part.files[UNTUNED]))
        return cls(
            tokenizer, classes, settings, tidier, network.to(choose_device(settings.device)).eval()
        )

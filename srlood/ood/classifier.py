"""A trained classifier: texts to features, and its folder."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from torch import Tensor
from tqdm import tqdm

from srlood.batching import inference_batches
from srlood.data.cells import Label
from srlood.encoders import load_architecture, save_architecture
from srlood.hardware import best_device, device_of, memory_advice, seeded
from srlood.ood.features import Features
from srlood.ood.inputs import Inputs, token_limit
from srlood.ood.model import Network
from srlood.ood.settings import TrainSettings
from srlood.ood.twin import TwinEncoder
from srlood.storage import read_manifest, write_manifest

log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Classifier:
    network: Network
    tokenizer: Tokenizer
    classes: list[Label]
    settings: TrainSettings

    def inputs(self, table: pd.DataFrame) -> Inputs:
        """`table` has the column text and, for the role methods, a0, v and a1."""
        return Inputs(self.tokenizer, table, self.settings.uses_roles)

    def report_cut(self, count: int) -> None:
        if count:
            limit = token_limit(self.tokenizer)
            log.warning("texts longer than the %d tokens that the model reads: %d", limit, count)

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
    ) -> list[Tensor]:
        """Apply `step` to batches of `inputs`, or of these rows, and return results in order."""
        device = device_of(self.network)
        rows = np.arange(len(inputs.ids.lengths)) if rows is None else rows
        results: list[Tensor] = []
        with tqdm(total=len(rows), unit=" texts", leave=False, disable=None, delay=5) as bar:
            for places in inference_batches(inputs.ids.lengths[rows], device.type):
                outputs = step(
                    *(torch.from_numpy(a).to(device) for a in inputs.collate(rows[places]))
                )
                results = results or [torch.empty(len(rows), out.shape[1]) for out in outputs]
                for result, output in zip(results, outputs, strict=True):
                    result[places] = output.float().cpu()
                bar.update(len(places))
        return results

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        encoder = self.network.encoder
        save_architecture(encoder.tuned, self.tokenizer, folder)
        # A file of its own, the same in every run, so that DVC's cache keeps one copy.
        untuned = encoder.untuned.state_dict(prefix="encoder.untuned.")
        tuned = {name: w for name, w in self.network.state_dict().items() if name not in untuned}
        save_file(untuned, folder / "untuned.safetensors")
        save_file(tuned, folder / "tuned.safetensors")
        write_manifest(
            folder,
            classes=self.classes,
            shared_layers=encoder.shared_layers,
            settings=self.settings.model_dump(),
        )

    @classmethod
    @memory_advice()
    def load(cls, folder: Path) -> Self:
        manifest = read_manifest(folder)
        settings, classes = TrainSettings.parse(manifest["settings"]), manifest["classes"]
        with seeded(0):  # only so that loading leaves the caller's random numbers alone
            encoder, tokenizer = load_architecture(folder)
            network = Network(
                TwinEncoder(encoder, manifest["shared_layers"]), len(classes), settings
            )
        weights = (load_file(folder / f"{part}.safetensors") for part in ("tuned", "untuned"))
        network.load_state_dict({name: w for part in weights for name, w in part.items()})
        return cls(network.to(best_device()).eval(), tokenizer, classes, settings)

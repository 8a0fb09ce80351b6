"""The built-in role tagger."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd
from safetensors.torch import load, save
from tokenizers import Tokenizer
from tqdm import tqdm

from srlood.nn.device import choose_device, memory_advice
from srlood.nn.encoders import architecture_files, load_architecture
from srlood.nn.words import WordPieces
from srlood.persistence import WEIGHTS
from srlood.roles.annotate import Frame, annotate
from srlood.roles.network import RoleNetwork
from srlood.roles.weights import BASE_ENCODER, SHIPPED, base_tokenizer, load_network
from srlood.text import as_texts

SENTENCES_AT_ONCE = 4096


@dataclass(frozen=True, repr=False)
class RoleTagger:
    """Finds agents (a0), verbs (v) and patients (a1) in English text."""

    network: RoleNetwork
    tokenizer: Tokenizer
    quicker: Callable[[WordPieces], list[list[Frame]]] | None = None  # an export's, than `network`

    @classmethod
    @memory_advice()
    def pretrained(
        cls, weights: Path = SHIPPED, base: str = BASE_ENCODER, device: str = "auto"
    ) -> Self:
        network = load_network(weights, base).to(choose_device(device))
        return cls(network, base_tokenizer(base))

    def tag(self, texts: Sequence[str]) -> pd.DataFrame:
        """A row per text: text, a0, v and a1, each a list of [start, end) in characters."""
        texts = as_texts(texts)
        roles = annotate(texts, self.parse)
        roles.insert(0, "text", texts)
        return roles

    @memory_advice()
    def parse(self, sentences: list[list[str]]) -> list[list[Frame]]:
        frames: list[list[Frame]] = []
        starts = range(0, len(sentences), SENTENCES_AT_ONCE)
        for start in tqdm(starts, "roles", leave=False, disable=None, delay=2):
            part = WordPieces(self.tokenizer, sentences[start : start + SENTENCES_AT_ONCE])
            frames += (self.quicker or self.network.parse)(part)
        return frames

    def to_files(self) -> dict[str, bytes]:
        """A complete copy, which loads with no network."""
        weights = {name: tensor.half() for name, tensor in self.network.state_dict().items()}
        files = {WEIGHTS: save(weights), "NOTICE.md": SHIPPED.with_name("NOTICE.md").read_bytes()}
        return architecture_files(self.network.encoder, self.tokenizer) | files

    @classmethod
    @memory_advice()
    def from_files(cls, files: dict[str, bytes], device: str = "auto") -> Self:
        encoder, tokenizer = load_architecture(files)
        network = RoleNetwork(encoder)
        network.load_state_dict(load(files[WEIGHTS]))
        return cls(network.to(choose_device(device)).eval(), tokenizer)

"""The built-in role tagger."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from tqdm import tqdm

from srlood.nn.device import choose_device, memory_advice
from srlood.nn.encoders import load_architecture, pretrained_tokenizer, save_architecture
from srlood.nn.words import MAX_PIECES, WordPieces
from srlood.persistence import WEIGHTS
from srlood.roles.annotate import annotate
from srlood.roles.frames import Frame
from srlood.roles.network import RoleNetwork
from srlood.roles.weights import BASE_ENCODER, SHIPPED, load_network
from srlood.text import as_texts

SENTENCES_AT_ONCE = 4096


@dataclass(frozen=True, repr=False)
class RoleTagger:
    """Finds agents (a0), verbs (v) and patients (a1) in English text."""

    network: RoleNetwork
    tokenizer: Tokenizer

    @classmethod
    @memory_advice()
    def pretrained(cls, weights: Path = SHIPPED, base: str = BASE_ENCODER) -> Self:
        network = load_network(weights, base).to(choose_device())
        return cls(network, pretrained_tokenizer(base, MAX_PIECES))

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
            frames += self.network.parse(part)
        return frames

    def save(self, folder: Path) -> None:
        """A complete copy, which loads with no network."""
        folder.mkdir()
        save_architecture(self.network.encoder, self.tokenizer, folder)
        weights = {name: tensor.half() for name, tensor in self.network.state_dict().items()}
        save_file(weights, folder / WEIGHTS)
        shutil.copyfile(SHIPPED.with_name("NOTICE.md"), folder / "NOTICE.md")

    @classmethod
    @memory_advice()
    def load(cls, folder: Path) -> Self:
        encoder, tokenizer = load_architecture(folder)
        network = RoleNetwork(encoder)
        network.load_state_dict(load_file(folder / WEIGHTS))
        return cls(network.to(choose_device()).eval(), tokenizer)

"""BART, and sentences as its inputs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, PreTrainedModel

from srlood.bio import Sentence, Slot
from srlood.errors import InputError
from srlood.nn.device import choose_device, memory_advice
from srlood.nn.encoders import fetch_pretrained

MAX_PIECES = 256


@dataclass(frozen=True, repr=False)
class Bart:
    model: PreTrainedModel
    tokenizer: Any

    @classmethod
    @memory_advice()
    def load(cls, name: str) -> Self:
        tokenizer = fetch_pretrained(AutoTokenizer, name)
        model = fetch_pretrained(AutoModelForSeq2SeqLM, name, dtype=torch.float32)
        if model.config.model_type != "bart":
            raise InputError(f"{name!r} isn't a BART, as the infiller must be")
        return cls(model.to(choose_device()).eval(), tokenizer)

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)

    def encode(self, *parts: list[str]) -> tuple[Tensor, Tensor]:
        """Texts, or texts and what follows each after a separator."""
        options = {"padding": True, "truncation": True, "max_length": MAX_PIECES}
        batch = self.tokenizer(*parts, **options, return_tensors="pt")
        return batch["input_ids"], batch["attention_mask"].bool()

    def masked(
        self, sentences: list[Sentence], slots: list[Slot], typed: bool
    ) -> tuple[Tensor, Tensor]:
        """Each sentence with a mask for its slot and, if `typed`, followed by the slot's type."""
        mask = [self.tokenizer.mask_token]
        pairs = zip(sentences, slots, strict=True)
        texts = [" ".join(sentence.refilled(slot, mask).words) for sentence, slot in pairs]
        types = [slot.type.replace("_", " ").lower() or "words" for slot in slots]
        return self.encode(texts, types) if typed else self.encode(texts)

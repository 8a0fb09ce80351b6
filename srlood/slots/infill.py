"""Slot-level variants: BART writes a new value into one slot of each sentence."""

import logging
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from tqdm import tqdm
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, PreTrainedModel

from srlood.batching import inference_batches
from srlood.data.bio import Sentence, Slot, slots_of
from srlood.encoders import fetch_pretrained
from srlood.errors import InputError
from srlood.hardware import best_device, fresh_random, memory_advice, mixed_precision, seeded
from srlood.settings import Schedule
from srlood.slots.settings import SlotSettings
from srlood.training import IGNORED, Task, train

log = logging.getLogger(__name__)

MAX_VALUE_WORDS = 8
MAX_VALUE_PIECES = 16
MAX_PIECES = 256
TRIES = 5
TOP_P = 0.9
HELD_OUT = 200  # sentences, to follow the adaptation by
_WORD = re.compile(r"\w+(?:['&:-]\w+)*|&")


def as_value(written: str, old: list[str]) -> list[str] | None:
    """What BART wrote into a gap, if it is a new value of a few plain words."""
    words = written.lower().strip(" .!?").split()
    fits = 1 <= len(words) <= MAX_VALUE_WORDS and all(map(_WORD.fullmatch, words))
    return words if fits and words != old else None


def nucleus_sample(logits: Tensor) -> Tensor:
    """Top-p sampling. Drawing again what falls outside gives the same as sorting 50,000 tokens
    for every row, in a tenth of the time on a CPU."""
    chances = logits.float().softmax(1)
    totals, tokens = chances.cumsum(1), chances.new_zeros(len(chances), 1, dtype=torch.long)
    waiting = torch.arange(len(chances), device=chances.device)
    while len(waiting):
        drawn = torch.searchsorted(totals, torch.rand_like(totals[:, -1:]) * totals[:, -1:])
        tokens[waiting] = drawn
        outside = (chances * (chances > chances.gather(1, drawn))).sum(1) >= TOP_P
        waiting, chances, totals = waiting[outside], chances[outside], totals[outside]
    return tokens[:, 0]


@dataclass(frozen=True, repr=False)
class Infiller:
    model: PreTrainedModel
    tokenizer: Any

    @classmethod
    @memory_advice()
    def load(cls, name: str) -> Self:
        tokenizer = fetch_pretrained(AutoTokenizer, name)
        model = fetch_pretrained(AutoModelForSeq2SeqLM, name, dtype=torch.float32)
        if model.config.model_type != "bart":
            raise InputError(f"{name!r} isn't a BART, as the infiller must be")
        return cls(model.to(best_device()).eval(), tokenizer)

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)

    def _encode(self, sentences: list[list[str]]) -> tuple[Tensor, Tensor]:
        texts = [" ".join(words) for words in sentences]
        options = {"padding": True, "truncation": True, "max_length": MAX_PIECES}
        batch = self.tokenizer(texts, **options, return_tensors="pt")
        return batch["input_ids"], batch["attention_mask"].bool()

    def _masked(self, sentences: list[Sentence], slots: list[Slot]) -> tuple[Tensor, Tensor]:
        mask = [self.tokenizer.mask_token]
        return self._encode(
            [s.refilled(slot, mask).words for s, slot in zip(sentences, slots, strict=True)]
        )

    def adapt(self, sentences: list[Sentence], schedule: Schedule) -> None:
        """Learn to restore an entity, or else a few words, from behind one mask."""
        sentences = Random(schedule.seed).sample(sentences, len(sentences))
        count = min(HELD_OUT, 1 + len(sentences) // 10)
        held_out, training = sentences[:count], sentences[count:]

        def examples(batch: list[Sentence], rng: Random) -> tuple[Tensor, ...]:
            def hide(sentence: Sentence) -> Slot:
                start = rng.randrange(len(sentence.words))
                return rng.choice(
                    slots_of(sentence.tags) or [Slot("", start, start + rng.randint(1, 3))]
                )

            targets, real = self._encode([sentence.words for sentence in batch])
            return *self._masked(batch, list(map(hide, batch))), targets.masked_fill(~real, IGNORED)

        def collate(rows: np.ndarray) -> tuple[Tensor, ...]:
            return examples([training[row] for row in rows], fresh_random())

        def loss(ids: Tensor, mask: Tensor, targets: Tensor) -> Tensor:
            return self.model(input_ids=ids, attention_mask=mask, labels=targets).loss

        def likelihood() -> float:
            batch = examples(held_out, Random(0))
            return 100 * float((-loss(*(t.to(self.model.device) for t in batch))).exp())

        lengths = np.array([len(sentence.words) for sentence in training])
        task = Task(self.model, self.model, lengths, collate, loss, likelihood, "token likelihood")
        train(task, schedule)

    @memory_advice()
    def refill(self, sentences: list[Sentence], settings: SlotSettings) -> list[Sentence]:
        """Each sentence with one new slot value, or as it was after five failed tries."""
        rng, results, chosen = Random(settings.seed), list(sentences), {}
        for row, sentence in enumerate(sentences):
            if slots := slots_of(sentence.tags):
                chosen[row] = rng.choice([s for s in slots if settings.is_open(s.type)] or slots)
        wanted = len(chosen)
        with seeded(settings.seed), tqdm(total=wanted, leave=False, disable=None) as bar:
            for _ in range(TRIES):
                for rows in self._batches(sentences, chosen):
                    written = self._write([sentences[r] for r in rows], [chosen[r] for r in rows])
                    for row, text in zip(rows, written, strict=True):
                        _, start, end = chosen[row]
                        if value := as_value(text, sentences[row].words[start:end]):
                            results[row] = sentences[row].refilled(chosen.pop(row), value)
                            bar.update()
        log.info("wrote a new value into %d of %d sentences", wanted - len(chosen), len(sentences))
        return results

    def _batches(self, sentences: list[Sentence], slots: dict[int, Slot]) -> list[list[int]]:
        """Of rows with equally many tokens before their slot."""
        groups = defaultdict(list)
        for row, slot in slots.items():
            before = " ".join(sentences[row].words[: slot.start])
            groups[len(self.tokenizer(before)["input_ids"])].append(row)
        return [
            [rows[place] for place in places]
            for rows in groups.values()
            for places in inference_batches(
                np.array([len(sentences[row].words) for row in rows]), self.model.device.type
            )
        ]

    @torch.no_grad()
    def _write(self, sentences: list[Sentence], slots: list[Slot]) -> list[str]:
        """What BART writes after the words before the mask, until it reaches those after it.

        Not `generate`, which would go on computing every row until the last one has finished.
        """
        model, written = self.model, [""] * len(sentences)
        ids, mask = (tensor.to(model.device) for tensor in self._masked(sentences, slots))
        gap = int((ids[0] == self.tokenizer.mask_token_id).int().argmax())
        if gap + 1 >= MAX_PIECES or not gap:
            return written
        fed = F.pad(ids[:, :gap], (1, 0), value=model.config.decoder_start_token_id)
        rows, values, cache = torch.arange(len(ids), device=ids.device), ids[:, :0], None
        with mixed_precision(model.device):
            source = model.get_encoder()(ids, mask).last_hidden_state
            for _ in range(MAX_VALUE_PIECES + 1):
                # By position, since transformers is renaming the cache's keyword.
                step = model.get_decoder()(
                    fed, None, source[rows], mask[rows], cache, use_cache=True
                )
                tokens = nucleus_sample(
                    model.lm_head(step.last_hidden_state[:, -1]) + model.final_logits_bias
                )
                reached = tokens == ids[rows, gap + 1]
                for row, value in zip(
                    rows[reached].tolist(), values[reached].tolist(), strict=True
                ):
                    text = self.tokenizer.decode(value, clean_up_tokenization_spaces=False)
                    written[row] = text if gap == 1 or text[:1] == " " else ""  # not a word's tail
                going = (~reached & (tokens != self.tokenizer.eos_token_id)).nonzero()[:, 0]
                if not len(going):
                    break
                fed, rows, cache = tokens[going, None], rows[going], step.past_key_values
                values = torch.cat([values[going], fed], 1)
                cache.batch_select_indices(going)
        return written

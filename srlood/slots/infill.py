"""Slot-level variants: BART writes a new value into one slot of each sentence."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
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


def value_between(output: str, sentence: Sentence, slot: Slot) -> list[str] | None:
    """What stands between the slot's two contexts, if both were kept and it is a new value."""
    left, right = (" ".join(w) for w in (sentence.words[: slot.start], sentence.words[slot.end :]))
    gap = re.fullmatch(rf"{re.escape(left)}(.*?){re.escape(right)}\W*", output.lower(), re.DOTALL)
    if not gap or (left and gap[1][:1] != " ") or (right and gap[1][-1:] != " "):
        return None
    words = gap[1].strip(" .!?").split()
    is_new = words != sentence.words[slot.start : slot.end]
    fits = 1 <= len(words) <= MAX_VALUE_WORDS and all(map(_WORD.fullmatch, words))
    return words if is_new and fits else None


@dataclass(frozen=True, repr=False)
class Infiller:
    model: PreTrainedModel
    tokenizer: Any

    @classmethod
    @memory_advice()
    def load(cls, name: str) -> Self:
        tokenizer = fetch_pretrained(AutoTokenizer, name)
        if not tokenizer.mask_token:
            raise InputError(f"{name!r} has no mask token: choose a BART as the infiller")
        model = fetch_pretrained(AutoModelForSeq2SeqLM, name, dtype=torch.float32)
        return cls(model.to(best_device()), tokenizer)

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
                waiting = np.array(list(chosen), np.int64)
                lengths = np.array([len(sentences[row].words) for row in waiting], np.int64)
                for places in inference_batches(lengths + MAX_VALUE_PIECES, self.model.device.type):
                    rows = waiting[places].tolist()
                    outputs = self._sample([sentences[r] for r in rows], [chosen[r] for r in rows])
                    for row, output in zip(rows, outputs, strict=True):
                        if value := value_between(output, sentences[row], chosen[row]):
                            results[row] = sentences[row].refilled(chosen.pop(row), value)
                            bar.update()
        log.info("wrote a new value into %d of %d sentences", wanted - len(chosen), len(sentences))
        return results

    def _sample(self, sentences: list[Sentence], slots: list[Slot]) -> list[str]:
        device = self.model.device
        ids, mask = (tensor.to(device) for tensor in self._masked(sentences, slots))
        # The words before the mask are the input's own first tokens.
        before = (ids == self.tokenizer.mask_token_id).cumsum(1) == 0

        def keep_left_context(written: Tensor, scores: Tensor) -> Tensor:
            place = written.shape[1] - 1  # the decoder starts on a token of its own
            if place >= ids.shape[1]:
                return scores
            forced = torch.full_like(scores, -torch.inf).scatter(1, ids[:, place, None], 0)
            return torch.where(before[:, place, None], forced, scores)

        with mixed_precision(device):
            written = self.model.generate(
                input_ids=ids,
                attention_mask=mask,
                logits_processor=[keep_left_context],
                max_new_tokens=ids.shape[1] + MAX_VALUE_PIECES,
                do_sample=True,
                top_p=TOP_P,
                top_k=0,
                # BART's own defaults are for summaries.
                num_beams=1,
                no_repeat_ngram_size=0,
                early_stopping=False,
            )
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        return list(self.tokenizer.batch_decode(written, **options))

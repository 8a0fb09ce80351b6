"""BART: adapting it to a kind of text, and having it write new values into slots."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from math import exp
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from tqdm import tqdm
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, PreTrainedModel

from srlood.bio import Sentence, Slot, slots_of
from srlood.errors import InputError
from srlood.files.tables import in_chunks
from srlood.nn.batching import inference_batches
from srlood.nn.device import (
    choose_device,
    fresh_random,
    memory_advice,
    mixed_precision,
    seeded,
    to_device,
)
from srlood.nn.encoders import fetch_pretrained
from srlood.nn.training import IGNORED, Task, train
from srlood.settings import TrainConfig

log = logging.getLogger(__name__)

MAX_PIECES = 256
VALIDATION_SIZE = 200  # sentences, to follow the adaptation by
MAX_VALUE_WORDS = 8
MAX_VALUE_PIECES = 16
TRIES = 5
TOP_P = 0.9
_WORD = re.compile(r"\w+(?:['&:-]\w+)*|&")


class Tokens(NamedTuple):
    ids: Tensor  # (texts, pieces)
    mask: Tensor


class AdaptationBatch(NamedTuple):
    masked: Tokens
    targets: Tensor  # the whole sentences' ids


@dataclass(frozen=True, repr=False)
class Bart:
    model: PreTrainedModel
    tokenizer: Any

    @classmethod
    @memory_advice()
    def load(cls, name: str, device: str = "auto") -> Self:
        tokenizer = fetch_pretrained(AutoTokenizer, name)
        model = fetch_pretrained(AutoModelForSeq2SeqLM, name, dtype=torch.float32)
        if model.config.model_type != "bart":
            raise InputError(f"{name!r} isn't a BART, as the infiller must be")
        return cls(model.to(choose_device(device, float64=True)).eval(), tokenizer)

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)

    def encode(self, *parts: list[str]) -> Tokens:
        """Texts, or texts and what follows each after a separator."""
        options = {"padding": True, "truncation": True, "max_length": MAX_PIECES}
        batch = self.tokenizer(*parts, **options, return_tensors="pt")
        return Tokens(batch["input_ids"], batch["attention_mask"].bool())

    def masked(self, sentences: list[Sentence], slots: list[Slot], typed: bool) -> Tokens:
        """Each sentence with a mask for its slot and, if `typed`, followed by the slot's type."""
        mask = [self.tokenizer.mask_token]
        pairs = zip(sentences, slots, strict=True)
        texts = [" ".join(sentence.refilled(slot, mask).words) for sentence, slot in pairs]
        types = [slot.type.replace("_", " ").lower() or "words" for slot in slots]
        return self.encode(texts, types) if typed else self.encode(texts)


def adapt(bart: Bart, sentences: list[Sentence], config: TrainConfig, typed: bool = False) -> None:
    """Learn to restore an entity, or else a few words, from behind one mask.

    With `typed`, BART is told the type of what is hidden.
    """
    sentences = Random(config.seed).sample(sentences, len(sentences))
    count = min(VALIDATION_SIZE, 1 + len(sentences) // 10)
    validation, training = sentences[:count], sentences[count:] or sentences

    def examples(batch: list[Sentence], rng: Random) -> AdaptationBatch:
        def hide(sentence: Sentence) -> Slot:
            start = rng.randrange(len(sentence.words))
            return rng.choice(
                slots_of(sentence.tags) or [Slot("", start, start + rng.randint(1, 3))]
            )

        targets, real = bart.encode([" ".join(sentence.words) for sentence in batch])
        masked = bart.masked(batch, list(map(hide, batch)), typed)
        return AdaptationBatch(masked, targets.masked_fill(~real, IGNORED))

    def collate(rows: np.ndarray) -> AdaptationBatch:
        return examples([training[row] for row in rows], fresh_random())

    def loss(batch: AdaptationBatch) -> Tensor:
        ids, mask = batch.masked
        return bart.model(input_ids=ids, attention_mask=mask, labels=batch.targets).loss

    def likelihood() -> float:
        rng, device = Random(0), bart.model.device
        batches = (examples(chunk, rng) for chunk in in_chunks(validation, config.batch_size))
        return 100 * exp(-fmean(float(loss(to_device(batch, device))) for batch in batches))

    lengths = np.array([len(sentence.words) for sentence in training])
    task = Task(bart.model, bart.model, lengths, collate, loss, likelihood, "token likelihood")
    train(task, config)


def as_value(written: str, old: list[str]) -> list[str] | None:
    """What BART wrote into a gap, if it is a new value of a few plain words."""
    words = written.lower().strip(" .!?").split()
    fits = 1 <= len(words) <= MAX_VALUE_WORDS and all(map(_WORD.fullmatch, words))
    return words if fits and words != old else None


def nucleus_sample(logits: Tensor) -> Tensor:
    """Top-p sampling. Drawing again what falls outside gives the same as sorting 50,000 tokens
    for every row, in a tenth of the time on a CPU."""
    probs = logits.float().softmax(1)
    totals, tokens = probs.cumsum(1), probs.new_zeros(len(probs), 1, dtype=torch.long)
    waiting = torch.arange(len(probs), device=probs.device)
    while len(waiting):
        drawn = torch.searchsorted(totals, torch.rand_like(totals[:, -1:]) * totals[:, -1:])
        tokens[waiting] = drawn
        outside = (probs * (probs > probs.gather(1, drawn))).sum(1) >= TOP_P
        waiting, probs, totals = waiting[outside], probs[outside], totals[outside]
    return tokens[:, 0]


@memory_advice()
def refill(
    bart: Bart,
    sentences: list[Sentence],
    open_types: Collection[str],
    *,
    typed_examples: int,
    batch_size: int = 32,
    seed: int = 0,
) -> list[Sentence]:
    """Each sentence with one new slot value, or as it was after five failed tries.

    `bart` is first adapted, in place, to the slot types in up to `typed_examples` of the sentences.
    Without that, it writes what fits the grammar, such as a city for a time.
    """
    if typed_examples:
        examples = Random(seed).sample(sentences, min(typed_examples, len(sentences)))
        config = TrainConfig(epochs=1, batch_size=batch_size, learning_rate=5e-5, seed=seed)
        adapt(bart, examples, config, typed=True)
    rng, results, chosen = Random(seed), list(sentences), {}
    for row, sentence in enumerate(sentences):
        if slots := slots_of(sentence.tags):
            chosen[row] = rng.choice([s for s in slots if s.type in open_types] or slots)
    wanted = len(chosen)
    with seeded(seed), tqdm(total=wanted, leave=False, disable=None) as bar:
        for _ in range(TRIES):
            for rows in _batches(bart, sentences, chosen):
                gaps = [sentences[row] for row in rows], [chosen[row] for row in rows]
                written = _write(bart, bart.masked(*gaps, typed=typed_examples > 0))
                for row, text in zip(rows, written, strict=True):
                    _, start, end = chosen[row]
                    if value := as_value(text, sentences[row].words[start:end]):
                        results[row] = sentences[row].refilled(chosen.pop(row), value)
                        bar.update()
    log.info("wrote a new value into %d of %d sentences", wanted - len(chosen), len(sentences))
    return results


def _batches(bart: Bart, sentences: list[Sentence], slots: dict[int, Slot]) -> list[list[int]]:
    """Of rows with equally many tokens before their slot."""
    groups = defaultdict(list)
    for row, slot in slots.items():
        before = " ".join(sentences[row].words[: slot.start])
        groups[len(bart.tokenizer(before)["input_ids"])].append(row)
    return [
        [rows[place] for place in places]
        for rows in groups.values()
        for places in inference_batches(
            np.array([len(sentences[row].words) for row in rows]), bart.model.device.type
        )
    ]


@torch.no_grad()
def _write(bart: Bart, masked: Tokens) -> list[str]:
    """What BART writes after the words before the mask, until it reaches those after it.

    Not `generate`, which would go on computing every row until the last one has finished.
    """
    model, written = bart.model, [""] * len(masked.ids)
    ids, mask = to_device(masked, model.device)
    gap = int((ids[0] == bart.tokenizer.mask_token_id).int().argmax())
    if gap + 1 >= MAX_PIECES or not gap:
        return written
    fed = F.pad(ids[:, :gap], (1, 0), value=model.config.decoder_start_token_id)
    rows, values, cache = torch.arange(len(ids), device=ids.device), ids[:, :0], None
    with mixed_precision(model.device):
        source = model.get_encoder()(ids, mask).last_hidden_state
        for _ in range(MAX_VALUE_PIECES + 1):
            # By position, since transformers is renaming the cache's keyword.
            step = model.get_decoder()(fed, None, source[rows], mask[rows], cache, use_cache=True)
            tokens = nucleus_sample(
                model.lm_head(step.last_hidden_state[:, -1]) + model.final_logits_bias
            )
            reached = tokens == ids[rows, gap + 1]
            for row, value in zip(rows[reached].tolist(), values[reached].tolist(), strict=True):
                text = bart.tokenizer.decode(value, clean_up_tokenization_spaces=False)
                written[row] = text if gap == 1 or text[:1] == " " else ""  # not a word's tail
            going = (~reached & (tokens != bart.tokenizer.eos_token_id)).nonzero()[:, 0]
            if not len(going):
                break
            fed, rows, cache = tokens[going, None], rows[going], step.past_key_values
            values = torch.cat([values[going], fed], 1)
            cache.batch_select_indices(going)
    return written

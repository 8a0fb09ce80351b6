"""Slot-level variants: BART writes a new value into one slot of each sentence."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection
from random import Random

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from tqdm import tqdm

from srlood.bio import Sentence, Slot, slots_of
from srlood.nn.batching import inference_batches
from srlood.nn.device import memory_advice, mixed_precision, seeded
from srlood.settings import TrainConfig
from srlood.slots.adapt import adapt
from srlood.slots.bart import MAX_PIECES, Bart

log = logging.getLogger(__name__)

MAX_VALUE_WORDS = 8
MAX_VALUE_PIECES = 16
TRIES = 5
TOP_P = 0.9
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


@memory_advice()
def refill(
    bart: Bart,
    sentences: list[Sentence],
    open_types: Collection[str],
    *,
    lesson_size: int,
    batch_size: int = 32,
    seed: int = 0,
) -> list[Sentence]:
    """Each sentence with one new slot value, or as it was after five failed tries.

    `bart` first learns the slot types from up to `lesson_size` of the sentences, which changes it.
    Untaught, it writes what fits the grammar, such as a city for a time.
    """
    if lesson_size:
        lesson = Random(seed).sample(sentences, min(lesson_size, len(sentences)))
        schedule = TrainConfig(epochs=1, batch_size=batch_size, learning_rate=5e-5, seed=seed)
        adapt(bart, lesson, schedule, typed=True)
    rng, results, chosen = Random(seed), list(sentences), {}
    for row, sentence in enumerate(sentences):
        if slots := slots_of(sentence.tags):
            chosen[row] = rng.choice([s for s in slots if s.type in open_types] or slots)
    wanted = len(chosen)
    with seeded(seed), tqdm(total=wanted, leave=False, disable=None) as bar:
        for _ in range(TRIES):
            for rows in _batches(bart, sentences, chosen):
                gaps = [sentences[row] for row in rows], [chosen[row] for row in rows]
                written = _write(bart, *bart.masked(*gaps, typed=lesson_size > 0))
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
def _write(bart: Bart, ids: Tensor, mask: Tensor) -> list[str]:
    """What BART writes after the words before the mask, until it reaches those after it.

    Not `generate`, which would go on computing every row until the last one has finished.
    """
    model, written = bart.model, [""] * len(ids)
    ids, mask = ids.to(model.device), mask.to(model.device)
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

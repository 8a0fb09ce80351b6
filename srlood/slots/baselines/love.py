"""LOVE (Chen et al. 2022): a small network that guesses a word's vector from its spelling."""

from itertools import chain
from random import Random
from typing import NamedTuple

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional as F

from srlood.nn.batching import Ragged
from srlood.nn.contrastive import contrastive_loss
from srlood.nn.device import choose_device, device_of, fresh_random, to_device
from srlood.nn.encoders import pretrained_tokenizer
from srlood.nn.training import Task, train
from srlood.settings import TrainConfig
from srlood.slots.model.augmentation import delete, insert, press_neighbour, transpose
from srlood.slots.settings import SlotSettings

WIDTH = 128
CHARACTERS, PIECES = 24, 8  # read of a word
CODES = 256  # characters beyond Latin-1 share a code
# It learns the training set's words and this many others, since vector files list frequent words
# first. A network this small learns none of them well if it is given all.
OTHER_WORDS = 5000
MAX_WORDS = 50_000
EDITS = (transpose, delete, insert, press_neighbour)
EDIT_CHANCE, SYNONYM_CHANCE = 0.28, 0.36
LOOK_ALIKES = 3
TEMPERATURE = 0.07
EPOCHS = 20


class Spellings(NamedTuple):
    ids: Tensor  # (words, places): each word's characters, followed by its pieces
    mask: Tensor


class ImputerBatch(NamedTuple):
    spellings: Spellings
    rows: Tensor  # of the vectors that they should get


class Imputer(nn.Module):
    positions: Tensor

    def __init__(self, tokenizer: Tokenizer, table: np.ndarray) -> None:
        super().__init__()
        self.tokenizer = tokenizer
        lengths = np.linalg.norm(table, axis=1)
        self.usual_length = float(lengths[lengths > 0].mean())
        self.embeddings = nn.Embedding(CODES + tokenizer.get_vocab_size(), WIDTH)
        nn.init.normal_(self.embeddings.weight, std=0.1)
        self.attention = nn.MultiheadAttention(WIDTH, 1, batch_first=True)
        angles = torch.arange(CHARACTERS + PIECES)[:, None] / 1e4 ** torch.linspace(
            0, 1, WIDTH // 2
        )
        self.register_buffer("positions", torch.cat([angles.sin(), angles.cos()], 1), False)
        self.project = nn.Sequential(nn.Dropout(0.1), nn.Linear(2 * WIDTH, table.shape[1]))

    def inputs(self, words: list[str]) -> Spellings:
        pieces = self.tokenizer.encode_batch_fast(words, add_special_tokens=False)
        ids = Ragged.of(
            [
                [min(ord(character), CODES - 1) for character in word[:CHARACTERS] or " "]
                + [CODES + piece for piece in encoding.ids[:PIECES]]
                for word, encoding in zip(words, pieces, strict=True)
            ]
        )
        rows = np.arange(len(words))
        return Spellings(torch.from_numpy(ids.padded(rows)), torch.from_numpy(ids.mask(rows)))

    def forward(self, spellings: Spellings) -> Tensor:
        ids, mask = spellings
        states, places = self.embeddings(ids), self.positions[: ids.shape[1]]
        by_content, _ = self.attention(states, states, states, ~mask, need_weights=False)
        nearness = (places @ places.T / WIDTH**0.5).masked_fill(~mask[:, None], -torch.inf)
        both = torch.cat([by_content, nearness.softmax(2) @ states], 2)
        return F.normalize(self.project((both * mask[..., None]).sum(1)).float())

    @torch.no_grad()
    def impute(self, words: list[str]) -> np.ndarray:
        spellings = to_device(self.inputs(words), device_of(self))
        return self.usual_length * self.eval()(spellings).cpu().numpy()


def _synonyms(unit: Tensor) -> list[int]:
    """Each word's nearest other word, which stands in for a thesaurus."""
    nearest = [(part @ unit.T).topk(2).indices[:, 1] for part in unit.split(1024)]
    return torch.cat(nearest).tolist()


def _look_alikes(words: list[str], unit: Tensor) -> np.ndarray:
    """(words, 3): of the words that start or end most alike, the furthest in meaning."""
    candidates = []
    for keys in (words, [word[::-1] for word in words]):
        order = np.argsort(keys)
        candidates += [np.roll(order, step)[order.argsort()] for step in (-2, -1, 1, 2)]
    rows = torch.from_numpy(np.stack(candidates, 1)).to(unit.device)
    furthest = (unit[rows] * unit[:, None]).sum(2).topk(LOOK_ALIKES, largest=False).indices
    return rows.gather(1, furthest).cpu().numpy()


def train_imputer(
    vocabulary: list[str], table: np.ndarray, own_words: int, settings: SlotSettings
) -> Imputer:
    """`table` has the vocabulary's vectors. The first `own_words` are the training set's."""
    known = np.flatnonzero(table[: own_words + OTHER_WORDS].any(1))[:MAX_WORDS]
    words = [vocabulary[row] for row in known]
    device = choose_device(settings.device, float64=True)
    imputer = Imputer(pretrained_tokenizer(settings.encoder, PIECES), table).to(device)
    unit = F.normalize(torch.from_numpy(table[known])).to(device)
    synonyms, look_alikes = _synonyms(unit), _look_alikes(words, unit)

    def corrupt(row: int, rng: Random) -> str:
        draw, characters = rng.random(), list(words[row])
        if draw < SYNONYM_CHANCE:
            return words[synonyms[row]]
        if draw < SYNONYM_CHANCE + EDIT_CHANCE:
            rng.choice(EDITS)(characters, rng.randrange(len(characters)), rng)
        return "".join(characters)

    def collate(rows: np.ndarray) -> ImputerBatch:
        rng, chosen = fresh_random(), list(chain(rows, look_alikes[rows].flat))
        spellings = imputer.inputs([corrupt(row, rng) for row in chosen])
        return ImputerBatch(spellings, torch.tensor(chosen))

    def loss(batch: ImputerBatch) -> Tensor:
        both = torch.cat([imputer(batch.spellings), unit[batch.rows]])
        return contrastive_loss(both, batch.rows.repeat(2), TEMPERATURE)

    def cosine() -> float:
        sample = slice(0, None, max(1, len(words) // 1000))
        guesses = F.normalize(torch.from_numpy(imputer.impute(words[sample])))
        return 100 * float((guesses * unit[sample].cpu()).sum(1).mean())

    config = TrainConfig(epochs=EPOCHS, batch_size=64, bf16=False, seed=settings.seed)
    lengths = np.array(list(map(len, words)))
    train(Task(imputer, None, lengths, collate, loss, cosine, "cosine"), config)
    return imputer.requires_grad_(False)

"""The role tagger's network: one encoder pass a sentence, then a light pass for each verb."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from srlood.nn.batching import inference_batches
from srlood.nn.device import device_of
from srlood.nn.words import WordPieces, both_ways
from srlood.roles.annotate import ARGUMENTS, Frame

WIDTH = 256
MAX_OFFSET = 16  # words further from their verb than this count as equally far
MIN_PROBABILITY = 0.4  # a span raises F1 if it is right more often than about half of F1


class TwoWayGRU(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.ahead = nn.GRU(WIDTH, WIDTH // 2, batch_first=True)
        self.back = nn.GRU(WIDTH, WIDTH // 2, batch_first=True)
        self.dropout = nn.Dropout(0.15)
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:  # (rows, words, WIDTH)
        return self.norm(states + self.dropout(both_ways(self.ahead, self.back, states, mask)))


class FrameHead(nn.Module):
    def __init__(self, encoder_width: int) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.Dropout(0.1), nn.Linear(2 * encoder_width, WIDTH))
        self.context = TwoWayGRU()
        self.is_verb = nn.Linear(WIDTH, 1)
        self.as_verb = nn.Linear(WIDTH, 2 * WIDTH)
        self.offset = nn.Embedding(2 * MAX_OFFSET + 1, WIDTH)
        self.per_verb = nn.ModuleList([TwoWayGRU(), TwoWayGRU()])
        self.edges = nn.Sequential(
            nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, 3 * len(ARGUMENTS))
        )

    def beside_verbs(self, words: Tensor, verbs: Tensor) -> Tensor:
        """(verbs, words, WIDTH). `words` has a row for each verb."""
        places = torch.arange(words.shape[1], device=words.device)
        offsets = (places - verbs[:, None]).clamp(-MAX_OFFSET, MAX_OFFSET) + MAX_OFFSET
        verb_states = words[torch.arange(len(verbs), device=verbs.device), verbs]  # (verbs, WIDTH)
        scale, shift = self.as_verb(verb_states)[:, None].chunk(2, -1)
        return words * (1 + scale) + shift + self.offset(offsets)

    def frames(self, words: Tensor, mask: Tensor, verbs: Tensor) -> Tensor:
        """Every word as its verb sees it. `words` and `mask` have a row for each verb."""
        states = self.beside_verbs(words, verbs)
        for layer in self.per_verb:
            states = layer(states, mask)
        return states

    def spans(self, frames: Tensor, mask: Tensor, verbs: Tensor) -> Tensor:
        return span_logits(self.edges(frames), mask, verbs)


def span_logits(edges: Tensor, mask: Tensor, verbs: Tensor) -> Tensor:
    """(verbs, arguments, words * words), of the spans [first word, last word].

    No argument contains its verb, so the span [verb, verb] is free to mean "none".
    """
    start, end, inside = edges.float().transpose(1, 2).chunk(3, 1)  # (verbs, arguments, words)
    total = inside.cumsum(-1)
    logits = (start - total + inside)[..., :, None] + (end + total)[..., None, :]
    places = torch.arange(mask.shape[1], device=mask.device)
    side = (places - verbs[:, None]).sign()
    allowed = (side[:, :, None] == side[:, None]) & (places[:, None] <= places) & mask[:, None]
    return logits.masked_fill(~allowed[:, None], -torch.inf).flatten(2)


def choose_frames(
    verb_logits: Tensor, mask: Tensor, edges: Callable[[Tensor, Tensor], Tensor]
) -> tuple[list[list[Frame]], Tensor]:
    """Each sentence's frames, and the least change in a probability that could alter them.

    `edges` is given each verb's sentence and its place there.
    """
    frames: list[list[Frame]] = [[] for _ in mask]
    margins = (verb_logits.float().sigmoid() - 0.5).abs().masked_fill(~mask, 1).amin(1)
    owners, verbs = ((verb_logits > 0) & mask).nonzero().unbind(1)
    if not len(verbs):
        return frames, margins
    probabilities = span_logits(edges(owners, verbs), mask[owners], verbs).softmax(-1)
    chance, span = probabilities.max(-1)
    first, last = span // mask.shape[1], span % mask.shape[1]
    is_found = (chance > MIN_PROBABILITY) & (first != verbs[:, None])
    ends = torch.where(is_found, last + 1, 0).tolist()
    for owner, verb, *sides in zip(
        owners.tolist(), verbs.tolist(), first.tolist(), ends, strict=True
    ):
        spans = [(start, end) if end else None for start, end in zip(*sides, strict=True)]
        frames[owner].append(Frame(verb, *spans))
    lead = (chance - probabilities.scatter(-1, span[..., None], 0).amax(-1)) / 2
    above = chance - MIN_PROBABILITY
    margin = torch.where(above > 0, torch.minimum(lead, above), -above).amin(1)
    return frames, margins.scatter_reduce(0, owners, margin, "amin")


class RoleNetwork(nn.Module):
    def __init__(self, encoder: PreTrainedModel) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = FrameHead(encoder.config.hidden_size)

    def forward(self, ids: Tensor, mask: Tensor, first_pieces: Tensor, word_mask: Tensor) -> Tensor:
        """(sentences, words, WIDTH)"""
        layers = self.encoder(ids, attention_mask=mask, output_hidden_states=True).hidden_states
        # The middle layer knows more syntax than the last one, which was tuned for meaning.
        states = torch.cat([layers[len(layers) // 2], layers[-1]], -1)
        words = states[torch.arange(len(ids), device=ids.device)[:, None], first_pieces]
        return self.head.context(self.head.project(words).float(), word_mask)

    @torch.no_grad()
    def parse(self, sentences: WordPieces, rows: np.ndarray | None = None) -> list[list[Frame]]:
        """The frames of each sentence, or of these rows, from left to right."""
        rows = np.arange(len(sentences.ids.lengths)) if rows is None else rows
        device, frames = device_of(self), dict[int, list[Frame]]()
        for places in inference_batches(sentences.ids.lengths[rows], device.type):
            found = self._frames(*(tensor.to(device) for tensor in sentences.collate(rows[places])))
            frames.update(zip(places.tolist(), found, strict=True))
        return [frames[place] for place in range(len(rows))]

    def _frames(self, *inputs: Tensor) -> list[list[Frame]]:
        words, mask = self(*inputs), inputs[-1]

        def edges(owners: Tensor, verbs: Tensor) -> Tensor:
            return self.head.edges(self.head.frames(words[owners], mask[owners], verbs))

        return choose_frames(self.head.is_verb(words)[..., 0], mask, edges)[0]

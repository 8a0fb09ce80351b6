"""The role tagger's network: one encoder pass a sentence, then a light pass for each verb."""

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

    def frames(self, words: Tensor, mask: Tensor, verbs: Tensor) -> Tensor:
        """Every word as its verb sees it. `words` and `mask` have a row for each verb."""
        places = torch.arange(mask.shape[1], device=mask.device)
        offsets = (places - verbs[:, None]).clamp(-MAX_OFFSET, MAX_OFFSET) + MAX_OFFSET
        verb_states = words[torch.arange(len(verbs), device=verbs.device), verbs]  # (verbs, WIDTH)
        scale, shift = self.as_verb(verb_states)[:, None].chunk(2, -1)
        states = words * (1 + scale) + shift + self.offset(offsets)  # (verbs, words, WIDTH)
        for layer in self.per_verb:
            states = layer(states, mask)
        return states

    def spans(self, frames: Tensor, mask: Tensor, verbs: Tensor) -> Tensor:
        """(verbs, arguments, words * words) logits of the spans [first word, last word].

        No argument contains its verb, so the span [verb, verb] is free to mean "none".
        """
        edges = self.edges(frames).float().transpose(1, 2)
        start, end, inside = edges.chunk(3, 1)  # each (verbs, arguments, words)
        total = inside.cumsum(-1)
        logits = (start - total + inside)[..., :, None] + (end + total)[..., None, :]
        places = torch.arange(mask.shape[1], device=mask.device)
        side = (places - verbs[:, None]).sign()
        allowed = (side[:, :, None] == side[:, None]) & (places[:, None] <= places) & mask[:, None]
        return logits.masked_fill(~allowed[:, None], -torch.inf).flatten(2)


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
    def parse(self, sentences: WordPieces) -> list[list[Frame]]:
        """Each sentence's frames, from left to right."""
        device = device_of(self)
        frames: list[list[Frame]] = [[] for _ in sentences.ids.lengths]
        for rows in inference_batches(sentences.ids.lengths, device.type):
            *pieces, mask = (tensor.to(device) for tensor in sentences.collate(rows))
            words = self(*pieces, mask)
            owners, verbs = ((self.head.is_verb(words)[..., 0] > 0) & mask).nonzero().unbind(1)
            if not len(verbs):
                continue
            mask, width = mask[owners], mask.shape[1]
            states = self.head.frames(words[owners], mask, verbs)
            chance, span = self.head.spans(states, mask, verbs).softmax(-1).max(-1)
            first, last = span // width, span % width
            end = torch.where((chance > MIN_PROBABILITY) & (first != verbs[:, None]), last + 1, 0)
            found = zip(owners.tolist(), verbs.tolist(), first.tolist(), end.tolist(), strict=True)
            for owner, verb, starts, ends in found:
                spans = [(s, e) if e else None for s, e in zip(starts, ends, strict=True)]
                frames[rows[owner]].append(Frame(verb, *spans))
        return frames

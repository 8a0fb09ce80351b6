"""The loss of a linear-chain CRF over BIO tags, which gives illegal sequences no probability."""

import torch
from torch import Tensor, nn

from srlood.slots.decoding import barred_moves


class CRF(nn.Module):
    """Scores are (sentences, words, tags), and every sentence has a word."""

    barred: Tensor

    def __init__(self, types: int) -> None:
        super().__init__()
        barred = torch.from_numpy(barred_moves(types))
        self.transitions = nn.Parameter(torch.zeros(barred.shape))  # from, to
        self.register_buffer("barred", barred, persistent=False)

    def loss(self, scores: Tensor, tags: Tensor, mask: Tensor) -> Tensor:
        """Each sentence's negative log-likelihood."""
        # Products in fp64 take a fraction of logsumexp's time, and hold scores 700 apart.
        weights = self.transitions.masked_fill(self.barred, -torch.inf).double().exp()
        arriving, sums = weights[:1], []
        for factor in (scores * mask[..., None]).double().exp().unbind(1):
            forward = arriving * factor
            sums.append(forward.sum(1, keepdim=True))
            arriving = forward / sums[-1] @ weights
        before = nn.functional.pad(tags[:, :-1], (1, 0))
        # Not indexing, whose gradient is slow where many words share a move.
        moves = self.transitions.flatten().gather(0, (before * scores.shape[2] + tags).flatten())
        gold = scores.gather(2, tags[..., None])[..., 0] + moves.view_as(tags)
        return ((torch.cat(sums, 1).log() - gold) * mask).sum(1).float()

"""A linear-chain CRF over BIO tags, which gives illegal sequences no probability at all."""

import torch
from torch import Tensor, nn


def tag_names(types: list[str]) -> list[str]:
    """O is tag 0, each B- is odd, and its I- comes next."""
    return ["O", *(f"{mark}-{name}" for name in types for mark in "BI")]


class CRF(nn.Module):
    """Scores are (sentences, words, tags), and every sentence has a word."""

    barred: Tensor

    def __init__(self, types: int) -> None:
        super().__init__()
        tags = torch.arange(2 * types + 1)
        self.transitions = nn.Parameter(torch.zeros(len(tags), len(tags)))  # from, to
        inside = (tags > 0) & (tags % 2 == 0)
        same_type = (tags[:, None] + 1) // 2 == (tags + 1) // 2
        self.register_buffer("barred", inside & ~same_type, persistent=False)

    def moves(self) -> Tensor:
        """A sentence starts as if after an O."""
        return self.transitions.masked_fill(self.barred, -torch.inf)

    def _chain(self, scores: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Forward probabilities that sum to 1 at each word, the sums divided out, and the factors.

        Products in fp64 take a fraction of logsumexp's time, and hold scores 700 apart.
        """
        moves, factors = self.moves().double().exp(), (scores * mask[..., None]).double().exp()
        arriving, forward, sums = moves[:1], [], []
        for factor in factors.unbind(1):
            weights = arriving * factor
            sums.append(weights.sum(1, keepdim=True))
            forward.append(weights / sums[-1])
            arriving = forward[-1] @ moves
        return torch.stack(forward, 1), torch.cat(sums, 1), factors

    def loss(self, scores: Tensor, tags: Tensor, mask: Tensor) -> Tensor:
        """Each sentence's negative log-likelihood."""
        _, sums, _ = self._chain(scores, mask)
        before = nn.functional.pad(tags[:, :-1], (1, 0))
        # Not indexing, whose gradient is slow where many words share a move.
        moves = self.transitions.flatten().gather(0, (before * scores.shape[2] + tags).flatten())
        gold = scores.gather(2, tags[..., None])[..., 0] + moves.view_as(tags)
        return ((sums.log() - gold) * mask).sum(1).float()

    def decode(self, scores: Tensor, mask: Tensor) -> Tensor:
        """(sentences, words): the likeliest tags, by Viterbi."""
        moves = self.moves()
        stay = torch.arange(len(moves), device=scores.device)
        best, origins = moves[0] + scores[:, 0], []
        for place in range(1, scores.shape[1]):
            step, origin = (best[:, None] + moves.T).max(2)
            real = mask[:, place, None]
            best = torch.where(real, step + scores[:, place], best)
            origins.append(torch.where(real, origin, stay))
        tags = [best.argmax(1, keepdim=True)]
        for origin in reversed(origins):
            tags.append(origin.gather(1, tags[-1]))
        return torch.cat(tags[::-1], 1) * mask

    def span_log_probs(self, scores: Tensor, tags: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Two (sentences, words) tensors of logs, `opens` and `closes`.

        A slot of `tags` is right in type and both ends with log probability
        opens[its first word] + closes[its last word].
        """
        forward, sums, factors = self._chain(scores, mask)
        moves = self.moves().double().exp()
        factors = factors / sums[..., None]
        after, leaving = torch.ones_like(forward[:, 0]), []
        for place in reversed(range(1, scores.shape[1])):
            onward, real = factors[:, place] * after, mask[:, place, None]
            # Any tag may come next but an I-, which would make the slot longer.
            ending = (onward * ~self.barred[0] * moves[tags[:, place - 1]]).sum(1, keepdim=True)
            leaving.append(torch.where(real, ending, 1))
            after = torch.where(real, onward @ moves.T, 1)
        leaving = [*leaving[::-1], torch.ones_like(sums[:, :1])]

        def of_tags(values: Tensor) -> Tensor:
            return values.gather(2, tags[..., None])[..., 0].log()

        before = nn.functional.pad(tags[:, :-1], (1, 0))
        path = (of_tags(factors) + moves[before, tags].log()).cumsum(1)
        return of_tags(forward) - path, path + torch.cat(leaving, 1).log()

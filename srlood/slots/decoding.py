"""From a CRF's scores to slots and their probabilities, in NumPy, for torch and ONNX alike."""

import numpy as np


def tag_names(types: list[str]) -> list[str]:
    """O is tag 0, each B- is odd, and its I- comes next."""
    return ["O", *(f"{mark}-{name}" for name in types for mark in "BI")]


def barred_moves(types: int) -> np.ndarray:
    """(from, to): true where an I- would continue nothing. A sentence starts as if after an O."""
    tags = np.arange(2 * types + 1)
    same_type = (tags[:, None] + 1) // 2 == (tags + 1) // 2
    barred: np.ndarray = (tags > 0) & (tags % 2 == 0) & ~same_type
    return barred


class Decoder:
    """Scores are (sentences, words, tags), without padding. -inf rules out any tag but O."""

    def __init__(self, transitions: np.ndarray) -> None:
        barred = barred_moves(len(transitions) // 2)
        self.moves = np.where(barred, -np.inf, transitions)
        self.weights = np.exp(self.moves, dtype=np.float64)
        self.closing_weights = self.weights * ~barred[0]  # an I- would make the slot longer

    def slots(self, scores: np.ndarray) -> list[list[tuple[int, int, int, float]]]:
        """Each slot's type number, its words as [start, end), and its probability."""
        tags = self.viterbi(scores)
        found: list[list[tuple[int, int, int, float]]] = [[] for _ in tags]
        if not tags.any():
            return found
        opens, closes = self.span_log_probs(scores, tags)
        is_last = tags > 0
        is_last[:, :-1] &= (tags[:, 1:] % 2 == 1) | (tags[:, 1:] == 0)
        (rows, starts), (_, lasts) = np.nonzero(tags % 2), np.nonzero(is_last)
        probabilities = np.exp(opens[rows, starts] + closes[rows, lasts]).clip(max=1)
        columns = (rows, tags[rows, starts] // 2, starts, lasts + 1, probabilities)
        for row, *slot in zip(*(column.tolist() for column in columns), strict=True):
            found[row].append(tuple(slot))
        return found

    def viterbi(self, scores: np.ndarray) -> np.ndarray:
        """(sentences, words): the likeliest tags."""
        best = [self.moves[0] + scores[:, 0]]
        for place in range(1, scores.shape[1]):
            best.append((best[-1][:, :, None] + self.moves).max(1) + scores[:, place])
        # Finding the origin of one tag again costs far less than keeping those of all.
        tags = [best.pop().argmax(1)]
        while best:
            tags.append((best.pop() + self.moves.T[tags[-1]]).argmax(1))
        return np.array(tags[::-1]).T

    def span_log_probs(self, scores: np.ndarray, tags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Two (sentences, words) arrays of logs, `opens` and `closes`.

        A slot of `tags` is right in type and both ends with log probability
        opens[its first word] + closes[its last word].
        """
        # (words, sentences, tags). In fp64, products hold scores that are 700 apart.
        factors = np.exp((scores - scores.max(2, keepdims=True)).swapaxes(0, 1), dtype=np.float64)
        forward, arriving = np.empty_like(factors), self.weights[:1]
        for factor, now in zip(factors, forward, strict=True):
            factor /= (arriving * factor).sum(1, keepdims=True)
            arriving = np.multiply(arriving, factor, out=now) @ self.weights
        onward = factors.copy()  # the weight of all that comes from each word on
        for place in range(len(onward) - 1, 1, -1):
            onward[place - 1] *= onward[place] @ self.weights.T
        tags = tags.T
        leaving, before = np.ones(tags.shape), np.zeros_like(tags)
        leaving[:-1] = (onward[1:] * self.closing_weights[tags[:-1]]).sum(2)
        before[1:] = tags[:-1]
        chosen = np.arange(len(tags))[:, None], np.arange(tags.shape[1]), tags
        path = np.log(factors[chosen] * self.weights[before, tags]).cumsum(0)
        with np.errstate(divide="ignore"):  # a word that must be followed by an I- closes nothing
            return (np.log(forward[chosen]) - path).T, (path + np.log(leaving)).T

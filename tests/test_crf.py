"""The CRF against brute force over every tag sequence."""

from itertools import product

import pytest
import torch

from srlood.bio import slots_of
from srlood.slots.model.crf import CRF, tag_names

NAMES = tag_names(["a", "b"])
LENGTHS = [4, 1, 3]


def is_legal(tags):
    names = ["O", *(NAMES[tag] for tag in tags)]
    return all(b[0] != "I" or a[2:] == b[2:] for a, b in zip(names, names[1:], strict=False))


@pytest.fixture(params=[0, 1, 2])
def case(request):
    """A CRF, padded scores, and each sentence's probability of every legal sequence."""
    torch.manual_seed(request.param)
    crf, scores = CRF(2), 2 * torch.randn(3, 4, 5)
    crf.transitions.data.normal_()
    probabilities = []
    for row, length in zip(scores, LENGTHS, strict=True):
        paths = list(filter(is_legal, product(range(5), repeat=length)))
        totals = [
            sum(row[n, t] + crf.transitions.data[(0, *path)[n], t] for n, t in enumerate(path))
            for path in paths
        ]
        probabilities.append(dict(zip(paths, torch.stack(totals).softmax(0).tolist(), strict=True)))
    return crf, scores, torch.arange(4) < torch.tensor(LENGTHS)[:, None], probabilities


def test_viterbi_finds_the_likeliest_sequence_and_the_loss_its_probability(case):
    crf, scores, mask, probabilities = case
    best = crf.decode(scores, mask)
    losses = crf.loss(scores, best, mask).tolist()
    for tags, length, loss, paths in zip(
        best.tolist(), LENGTHS, losses, probabilities, strict=True
    ):
        assert tuple(tags[:length]) == max(paths, key=paths.get)
        assert torch.e**-loss == pytest.approx(max(paths.values()), rel=1e-4)


def test_a_slots_confidence_is_its_exact_probability(case):
    crf, scores, mask, probabilities = case
    best, checked = crf.decode(scores, mask), 0
    opens, closes = crf.span_log_probs(scores, best, mask)
    for row, paths in enumerate(probabilities):
        for slot in slots_of([NAMES[tag] for tag in best[row]]):
            expected = sum(
                p for path, p in paths.items() if slot in slots_of([NAMES[t] for t in path])
            )
            found = (opens[row, slot.start] + closes[row, slot.end - 1]).exp().item()
            assert found == pytest.approx(expected, rel=1e-4)
            checked += 1
    assert checked


def test_no_score_buys_an_illegal_sequence():
    scores, mask = torch.zeros(1, 3, 5, requires_grad=True), torch.ones(1, 3, dtype=torch.bool)
    tempting = scores + 200 * torch.eye(5)[[2, 4, 2]]  # I-a I-b I-a
    crf = CRF(2)
    assert is_legal(crf.decode(tempting, mask)[0].tolist())
    crf.loss(tempting, torch.zeros(1, 3, dtype=torch.long), mask).backward()
    assert scores.grad.isfinite().all() and crf.transitions.grad.isfinite().all()

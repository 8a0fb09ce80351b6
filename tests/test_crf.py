"""The CRF against brute force over every tag sequence."""

from itertools import product

import numpy as np
import pytest
import torch

from srlood.bio import slots_of
from srlood.slots.decoding import Decoder, tag_names
from srlood.slots.model.crf import CRF

NAMES = tag_names(["a", "b"])
LENGTHS = [4, 1, 3, 4, 2]


def is_legal(tags):
    names = ["O", *(NAMES[tag] for tag in tags)]
    return all(b[0] != "I" or a[2:] == b[2:] for a, b in zip(names, names[1:], strict=False))


@pytest.fixture(params=[0, 1, 2])
def case(request):
    """A CRF, padded scores, and each sentence's probability of every legal sequence."""
    torch.manual_seed(request.param)
    crf, scores = CRF(2), 2 * torch.randn(len(LENGTHS), 4, 5)
    crf.transitions.data.normal_()
    scores[3, 1, 3:] = -torch.inf  # a type that is ruled out at one word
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
    decoder, best = Decoder(crf.transitions.data.numpy()), torch.zeros_like(mask, dtype=torch.long)
    for row, (length, paths) in enumerate(zip(LENGTHS, probabilities, strict=True)):
        (tags,) = decoder.viterbi(scores[row, None, :length].numpy()).tolist()
        assert tuple(tags) == max(paths, key=paths.get)
        best[row, :length] = torch.tensor(tags)
    expected = [max(paths.values()) for paths in probabilities]
    assert (-crf.loss(scores, best, mask)).exp().tolist() == pytest.approx(expected, rel=1e-4)


def test_a_slots_confidence_is_its_exact_probability(case):
    crf, scores, _, probabilities = case
    decoder, checked = Decoder(crf.transitions.data.numpy()), 0
    for length in set(LENGTHS):
        rows = np.flatnonzero(np.equal(LENGTHS, length))
        for row, found in zip(rows, decoder.slots(scores[rows, :length].numpy()), strict=True):
            paths = probabilities[row]
            slots = [("ab"[number], start, end) for number, start, end, _ in found]
            assert slots == slots_of([NAMES[tag] for tag in max(paths, key=paths.get)])
            for slot, (*_, confidence) in zip(slots, found, strict=True):
                expected = sum(
                    p for path, p in paths.items() if slot in slots_of([NAMES[t] for t in path])
                )
                assert confidence == pytest.approx(expected, rel=1e-4)
                checked += 1
    assert checked


def test_no_score_buys_an_illegal_sequence():
    scores, mask = torch.zeros(1, 3, 5, requires_grad=True), torch.ones(1, 3, dtype=torch.bool)
    tempting = scores + 200 * torch.eye(5)[[2, 4, 2]]  # I-a I-b I-a
    crf = CRF(2)
    assert is_legal(Decoder(np.zeros((5, 5))).viterbi(tempting.detach().numpy())[0])
    crf.loss(tempting, torch.zeros(1, 3, dtype=torch.long), mask).backward()
    assert scores.grad.isfinite().all() and crf.transitions.grad.isfinite().all()

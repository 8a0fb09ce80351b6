import math

import pytest
import torch

from srlood.nn.contrastive import contrastive_loss, mean_over
from srlood.ood.model.losses import hide_tokens, margin_loss, masking_loss
from srlood.ood.model.network import RoleHead, with_stand_ins

LABELS = [0, 0, 1, 1, 1, 2]


def mean(values):
    return sum(values) / len(values) if values else 0


@pytest.fixture
def points():
    return torch.randn(6, 5, generator=torch.Generator().manual_seed(0))


def test_margin_loss_matches_its_definition(points):
    rows = range(6)
    d = [[float(((points[i] - points[j]) ** 2).sum()) / 5 for j in rows] for i in rows]
    same = [[d[i][j] for j in rows if j != i and LABELS[i] == LABELS[j]] for i in rows]
    xi = max(max(row, default=0) for row in same)
    other = [[max(0, xi - d[i][j]) for j in rows if LABELS[i] != LABELS[j]] for i in rows]
    expected = mean([mean(same[i]) + mean(other[i]) for i in rows])
    assert margin_loss(points, torch.tensor(LABELS)).item() == pytest.approx(expected, rel=1e-5)


def test_contrastive_loss_matches_its_definition(points):
    e = (torch.cosine_similarity(points[:, None], points, 2) / 0.3).exp().tolist()
    anchors = [
        [-math.log(e[i][p] / (sum(e[i]) - e[i][i])) for p in range(6) if p != i and LABELS[p] == c]
        for i, c in enumerate(LABELS)
    ]
    expected = mean([mean(terms) for terms in anchors if terms])
    assert contrastive_loss(points, torch.tensor(LABELS)).item() == pytest.approx(
        expected, rel=1e-5
    )


@pytest.mark.parametrize("loss", [margin_loss, contrastive_loss])
@pytest.mark.parametrize("labels", [[0, 1, 2], [0, 0, 0], [0], [0, 0], [0, 1]])
@pytest.mark.parametrize("identical", [False, True])
def test_losses_and_gradients_stay_finite(loss, labels, identical, points):
    batch = (points[:1].repeat(len(labels), 1) if identical else points[: len(labels)]).clone()
    value = loss(batch.requires_grad_(), torch.tensor(labels))
    value.backward()
    assert value.isfinite() and batch.grad.isfinite().all()


@pytest.mark.parametrize(
    ("mask_prob", "expected"), [(0.3, [3, 1, 0]), (0.5, [5, 2, 0]), (0.7, [7, 3, 0])]
)
def test_each_role_hides_the_ceiling_of_its_share(mask_prob, expected):
    roles = torch.zeros(4, 15, 3, dtype=torch.bool)
    roles[:, 2:12, 0] = roles[:, 10:13, 1] = True
    hidden = hide_tokens(roles, mask_prob)
    assert hidden.sum(1).tolist() == [expected] * 4
    assert not (hidden & ~roles).any()


def test_masking_matches_its_definition_and_skips_texts_without_roles():
    head, states = RoleHead(16, 2, 1).eval(), torch.randn(2, 4, 16, requires_grad=True)
    mask, roles = torch.ones(2, 4, dtype=torch.bool), torch.zeros(2, 4, 3, dtype=torch.bool)
    assert masking_loss(head, states, mask, roles, 0.5) == 0
    roles[0, 1, 2] = True
    loss = masking_loss(head, states, mask, roles, 0.5)
    blanked = states[:1].detach().clone()
    blanked[0, 1] = 0
    expected = -head.name_role(head.attend(blanked, mask[:1])[0, 1]).log_softmax(0)[2]
    assert loss.item() == pytest.approx(expected.item(), abs=1e-5)
    loss.backward()
    assert head.name_role.weight.grad.any()


def test_each_role_pools_its_own_tokens_and_a_missing_one_is_zero():
    states = torch.tensor([[[1.0], [3], [8]]])
    roles = torch.tensor([[[1, 0, 0], [1, 0, 1], [0, 0, 1]]]).bool()
    assert mean_over(states, roles).flatten().tolist() == [2, 0, 5.5]


def test_a_missing_role_takes_the_first_verb_or_else_the_first_token():
    states = torch.tensor([[[1.0], [3], [8], [20]]]).repeat(2, 1, 1)
    roles = torch.zeros(2, 4, 3, dtype=torch.bool)
    roles[0, [1, 3], 1] = roles[0, 2, 2] = roles[1, 3, 0] = True
    pooled = mean_over(states, with_stand_ins(roles))
    assert pooled.flatten(1).tolist() == [[3, 11.5, 8], [20, 1, 1]]

from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from srlood import InputError
from srlood.ood.scoring import metrics
from srlood.ood.scoring.calibration import Calibration

scores = st.lists(st.integers(0, 12), min_size=1, max_size=45).map(np.array)
quick = settings(derandomize=True, max_examples=50, deadline=None)


def test_polarity_and_the_two_kinds_of_fpr95():
    known, unknown = np.arange(1, 21), np.array([10.5] * 2 + [30] * 8)
    assert metrics.auroc(known, unknown) == pytest.approx(90)
    assert metrics.far95(known, unknown) == pytest.approx(20)
    assert metrics.frr95(known, unknown) == pytest.approx(50)
    assert metrics.aupr(known, unknown) == pytest.approx(100 * (0.8 * 1 + 0.2 * 0.5))


def test_ties():
    for known in permutations([1, 2, 2]):
        for unknown in permutations([2, 3]):
            assert metrics.auroc(np.array(known), np.array(unknown)) == pytest.approx(500 / 6)
    assert metrics.auroc(np.ones(3), np.ones(2)) == 50
    assert metrics.far95(np.ones(3), np.ones(2)) == 100


@quick
@given(scores, scores)
def test_metrics_match_brute_force(known, unknown):
    wins = (unknown[:, None] > known).mean() + (unknown[:, None] == known).mean() / 2
    assert metrics.auroc(known, unknown) == pytest.approx(100 * wins)
    threshold = min(t for t in known if 20 * (known <= t).sum() >= 19 * len(known))
    far95 = 100 * (unknown <= threshold).mean()
    assert metrics.far95(known, unknown) == pytest.approx(far95)
    assert metrics.roc(known, unknown, np.array([5.0]))[0] == pytest.approx(100 - far95)


def test_bootstrap_matches_the_normal_interval():
    low, high = metrics.bootstrap(np.mean, np.repeat([0, 1], 200))
    assert (low, high) == pytest.approx((0.5 - 1.96 * 0.025, 0.5 + 1.96 * 0.025), abs=0.01)


def test_a_threshold_transfers_to_fresh_points():
    rng = np.random.default_rng(0)
    calibration = Calibration.of(rng.gamma(2, size=1_000), 0.05)
    assert 0.03 <= calibration.rejects(rng.gamma(2, size=10_000)).mean() <= 0.07


def test_p_values_by_a_worked_example():
    calibration = Calibration.of(np.array([3.0, 1, 2, 2]), 0.4)
    assert calibration.p_values(np.array([0, 2, 2.5, 9])).tolist() == [1, 0.8, 0.4, 0.2]
    assert calibration.rejects(np.array([2, 2.5])).tolist() == [False, True]
    assert calibration.threshold == 2


def test_an_unreachable_rate_says_how_many_texts_it_needs():
    with pytest.raises(InputError, match="at least 99 .* there are 20"):
        Calibration.of(np.arange(20.0), 0.01)
    assert Calibration.of(np.arange(99.0), 0.01).rejects(np.array([99.0]))[0]


@pytest.mark.parametrize("seed", range(5))
def test_the_areas_and_the_curve_match_scikit_learn_with_ties(seed):
    rng = np.random.default_rng(seed)
    known, unknown = rng.integers(0, 12, 40).astype(float), rng.integers(4, 16, 25).astype(float)
    truth, scores, points = (
        [0] * 40 + [1] * 25,
        np.r_[known, unknown],
        np.array([0, 5, 12, 50, 100]),
    )
    assert metrics.auroc(known, unknown) == pytest.approx(100 * roc_auc_score(truth, scores))
    assert metrics.aupr(known, unknown) == pytest.approx(
        100 * average_precision_score(truth, scores)
    )
    alarms, hits, _ = roc_curve(truth, scores, drop_intermediate=False)
    expected = [100 * hits[alarms <= point / 100].max() for point in points]
    assert metrics.roc(known, unknown, points) == pytest.approx(expected)


def test_calibration_error_on_a_worked_example():
    confidence, is_right = np.array([0.95, 0.95, 0.55, 0.55]), np.array([1, 0, 1, 1], bool)
    assert metrics.ece(confidence, is_right) == pytest.approx(100 * (0.45 + 0.45) / 2)
    assert metrics.ece(np.full(4, 0.75), np.array([1, 1, 0, 1], bool)) == 0


@pytest.mark.parametrize(("count", "total"), [(0, 2), (3, 3), (17, 80)])
def test_a_shares_interval_is_scipys(count, total):
    expected = binomtest(count, total).proportion_ci(method="wilson")
    assert metrics.wilson(count, total) == pytest.approx(100 * np.array(expected), abs=1e-4)

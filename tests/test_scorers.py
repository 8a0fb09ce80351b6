"""The scorers that work from a fine-tuned classifier's features."""

import json

import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from sklearn.covariance import EmpiricalCovariance, ShrunkCovariance
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import cosine_distances
from sklearn.preprocessing import normalize

from srlood.ood.model.features import Features
from srlood.ood.scoring import fused, neighbours
from srlood.ood.scoring.scorers import SCORERS, Examples

NAMES = ["fused", "msp", "energy", "maha", "cosine", "knn"]
CENTRES = 6 * np.eye(3, 16, dtype=np.float32)


def features(labels, seed, scale=1.0, shift=0.0, centres=CENTRES):
    """Each view has noise of its own, so a scorer that reads the wrong one fails."""
    noise = np.random.default_rng(seed).standard_normal((5, len(labels), 16), np.float32)
    points = centres[labels] + noise + np.float32(shift)
    texts = np.array([f"text {seed} {n}" for n in range(len(labels))], object)
    return Features(
        texts, texts, np.zeros(len(texts)), points[0] @ centres.T / 6, *(scale * points[1:])
    )


def examples(seed, each=30, scale=1.0):
    labels = np.arange(3).repeat(each)
    return Examples(features(labels, seed, scale), labels)


def score(name, texts, scale=1.0):
    return SCORERS[name].fit(examples(0, scale=scale)).score(texts)


@pytest.mark.parametrize("name", NAMES)
def test_higher_means_ood(name):
    unknown = features(np.zeros(50, int), 3, shift=12 * np.eye(16)[10] - CENTRES[0])
    assert score(name, unknown).min() > np.median(score(name, examples(2).features))


@pytest.mark.parametrize("name", NAMES)
def test_scale_keeps_the_ranking(name):
    orders = [score(name, examples(2, 8, s).features, s).argsort() for s in (0.001, 1, 1000)]
    assert orders[0].tolist() == orders[1].tolist() == orders[2].tolist()


@pytest.mark.parametrize("name", NAMES)
def test_a_scorers_state_holds_all_that_its_scores_need(name, monkeypatch):
    scorer, texts = SCORERS[name].fit(examples(0)), examples(2).features
    (arrays, constants), expected = scorer.state(), scorer.score(texts)
    monkeypatch.setattr(fused, "WEIGHTS", {})
    monkeypatch.setattr(fused, "NEIGHBOURS", 1)
    loaded = SCORERS[name].from_state(arrays, json.loads(json.dumps(constants)))
    np.testing.assert_allclose(loaded.score(texts), expected, atol=1e-4)


def test_the_papers_scorers_match_scipy_and_scikit_learn():
    texts, (known, labels) = examples(2).features, examples(0)
    x, v, logits = texts.feature.astype(float), known.feature.astype(float), texts.logits
    means = np.stack([v[labels == c].mean(0) for c in range(3)])
    covariance = EmpiricalCovariance(assume_centered=True).fit(v - means[labels])
    expected = {
        "msp": 1 - softmax(logits.astype(float), 1).max(1),
        "energy": -logsumexp(logits, 1),
        "maha": np.min([covariance.mahalanobis(x - mean) for mean in means], 0),
        "cosine": cosine_distances(x, v).min(1) - 1,
        "knn": cosine_distances(texts.untuned, known.untuned).min(1),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(score(name, texts), values, atol=1e-5, err_msg=name)


def test_fused_matches_its_definition():
    (training, labels), texts = examples(0), examples(2, each=4).features
    known, new = (
        {view: normalize(getattr(f, view).astype(float)) for view in ("tuned", "untuned", "middle")}
        for f in (training, texts)
    )
    means = np.stack([known["middle"][labels == c].mean(0) for c in range(3)])
    covariance = ShrunkCovariance(shrinkage=0.1, assume_centered=True)
    covariance.fit(known["middle"] - means[labels])

    def distance(view, row, label):
        return np.sort(1 - known[view][labels == label] @ new[view][row])[:3].mean() + 0.01

    def residual(view, row, label):
        centre = known[view].mean(0)
        own = normalize(known[view] - centre)[labels == label]
        target = normalize([new[view][row] - centre])[0]
        ridge = Ridge(0.005 * len(own), fit_intercept=False).fit(own.T, target)
        return 1 - target @ ridge.predict(own.T) + 0.001

    expected = []
    for row, logits in enumerate(texts.logits.astype(float)):
        label = logits.argmax()
        parts = [
            *(distance(view, row, label) for view in ("tuned", "untuned")),
            *(residual(view, row, label) for view in ("untuned", "middle")),
            1 - softmax(logits).max(),
            covariance.mahalanobis([new["middle"][row] - means[label]])[0] / 16 + 0.01,
        ]
        expected.append(np.log(parts) @ [1, 1, 0.5, 0.5, 0.1, 15 / 3])
    np.testing.assert_allclose(score("fused", texts), expected, atol=1e-3)


def test_msp_is_not_squashed_into_ties():
    first, second = score("msp", Features(*[np.array([[40.0, 0], [50, 0]])] * 8))
    assert first > second > 0


def test_singular_covariance():
    labels = np.array([0, 0, 0, 1, 1, 1])
    known, moved = (features(labels, 0, centres=CENTRES[:2]) for _ in range(2))
    for texts, last in ((known, 0), (moved, 100)):
        for view in texts[4:]:
            view[:, -1] = last
    maha, ours = (SCORERS[name].fit(Examples(known, labels)) for name in ("maha", "fused"))
    distances = maha.score(Features.joined(known, moved))
    assert np.isfinite(distances).all() and (distances >= 0).all()
    assert ours.score(moved).min() > ours.score(known).max()


@pytest.mark.parametrize("name", NAMES)
def test_classes_of_one_text_score_finitely(name):
    assert np.isfinite(SCORERS[name].fit(examples(0, each=1)).score(examples(2).features)).all()


def test_neighbours_in_parts_match_brute_force(monkeypatch):
    points, references = (normalize(examples(seed).features.tuned) for seed in (0, 1))
    monkeypatch.setattr(neighbours, "COSINES_AT_ONCE", 700)
    rows, cosines = neighbours.nearest(points, references, 4)
    distances = cosine_distances(points, references)
    assert (rows == distances.argsort()[:, :4]).all()
    np.testing.assert_allclose(1 - cosines, np.sort(distances)[:, :4], atol=1e-5)

import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from sklearn.covariance import EmpiricalCovariance, ShrunkCovariance
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import cosine_distances
from sklearn.preprocessing import normalize

from srlood.ood.model.features import Features
from srlood.ood.reference import RIDGE, fit_reference
from srlood.ood.scoring import scorers
from srlood.ood.scoring.scorers import SCORERS, in_parts

CENTRES = 6 * np.eye(3, 16, dtype=np.float32)


def features(points, scale=1.0, centres=CENTRES):
    logits = points @ centres.T / 6
    return Features(logits, scale * points, scale * points, scale * points[:, ::-1], scale * points)


def noise(count, seed):
    return np.random.default_rng(seed).standard_normal((count, 16), np.float32)


def blobs(seed, each=30):
    labels = np.arange(3).repeat(each)
    return CENTRES[labels] + noise(len(labels), seed), labels


def fitted(scale=1.0):
    (training, labels), (validation, _) = blobs(0), blobs(1)
    return fit_reference(features(training, scale), labels, features(validation, scale), labels)


@pytest.mark.parametrize("name", SCORERS)
def test_higher_means_ood(name):
    known = blobs(2)[0]
    unknown = noise(50, 3)
    unknown[:, 10] += 12
    low, high = (SCORERS[name](fitted(), features(points)) for points in (known, unknown))
    assert high.min() > np.median(low)


@pytest.mark.parametrize("name", SCORERS)
def test_scale_keeps_the_ranking(name):
    points = blobs(2, each=8)[0]
    orders = [SCORERS[name](fitted(s), features(points, s)).argsort() for s in (0.001, 1, 1000)]
    assert orders[0].tolist() == orders[1].tolist() == orders[2].tolist()


def test_the_papers_scorers_match_scipy_and_scikit_learn():
    texts, (validation, labels) = features(blobs(2)[0]), blobs(1)
    x, v, logits = texts.feature.astype(float), validation.astype(float), texts.logits
    means = np.stack([v[labels == c].mean(0) for c in range(3)])
    covariance = EmpiricalCovariance(assume_centered=True).fit(v - means[labels])
    expected = {
        "msp": 1 - softmax(logits.astype(float), 1).max(1),
        "energy": -logsumexp(logits, 1),
        "maha": np.min([covariance.mahalanobis(x - mean) for mean in means], 0),
        "cosine": cosine_distances(x, v).min(1) - 1,
        "knn": cosine_distances(x, blobs(0)[0]).min(1),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(SCORERS[name](fitted(), texts), values, atol=1e-5, err_msg=name)


def test_fused_matches_its_definition():
    (training, labels), texts = blobs(0), blobs(2, each=4)[0]
    known, new = normalize(training.astype(float)), normalize(texts.astype(float))
    centred, expected = normalize(known - known.mean(0)), []
    means = np.stack([known[labels == c].mean(0) for c in range(3)])
    covariance = ShrunkCovariance(shrinkage=0.1, assume_centered=True).fit(known - means[labels])
    for text, logits in zip(new, features(texts).logits.astype(float), strict=True):
        label = logits.argmax()
        own, target = centred[labels == label], normalize([text - known.mean(0)])[0]
        ridge = Ridge(RIDGE * len(own), fit_intercept=False).fit(own.T, target)
        parts = [  # the views differ here only in their order of dimensions
            np.sort(1 - known[labels == label] @ text)[:3].mean() + 0.01,
            1 - target @ ridge.predict(own.T) + 0.001,
            1 - softmax(logits).max(),
            covariance.mahalanobis([text - means[label]])[0] / 16 + 0.01,
        ]
        expected.append(np.log(parts) @ [1 + 1, 0.5 + 0.5, 0.1, 15 / 3])
    np.testing.assert_allclose(scorers.fused(fitted(), features(texts)), expected, atol=1e-3)


def test_msp_is_not_squashed_into_ties():
    logits = np.array([[40.0, 0], [50, 0]])
    first, second = scorers.msp({}, Features(*[logits] * 5))
    assert first > second > 0


def test_singular_covariance():
    labels, centres = np.array([0, 0, 0, 1, 1, 1]), CENTRES[:2]
    points = centres[labels] + noise(6, 0)
    points[:, -1] = 0
    moved = points.copy()
    moved[:, -1] = 100
    known, unknown = features(points, centres=centres), features(moved, centres=centres)
    reference = fit_reference(known, labels, known, labels)
    distances = np.concatenate([scorers.maha(reference, known), scorers.maha(reference, unknown)])
    assert np.isfinite(distances).all() and (distances >= 0).all()
    assert scorers.fused(reference, unknown).min() > scorers.fused(reference, known).max()


def test_classes_of_one_text_score_finitely():
    known, labels = features(CENTRES), np.arange(3)
    reference = fit_reference(known, labels, known, labels)
    for scorer in SCORERS.values():
        assert np.isfinite(scorer(reference, features(blobs(2)[0]))).all()


def test_scoring_in_parts_changes_nothing(monkeypatch):
    texts = features(np.random.default_rng(0).permutation(blobs(2)[0]))
    monkeypatch.setattr(scorers, "SIMILARITIES_AT_ONCE", 700)
    whole = scorers.fused(fitted(), texts)
    np.testing.assert_allclose(in_parts(scorers.fused, fitted(), texts), whole, atol=1e-4, rtol=0)

"""The kernel scorer on synthetic features, against brute force and scikit-learn."""

import json
import pickle

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from tokenizers import Tokenizer, models

from srlood.ood.model.class_names import readable_name
from srlood.ood.model.tidying import Tidier
from srlood.ood.scoring.kernel import cells, ngrams, ridge
from srlood.ood.scoring.kernel.fitting import fit_views
from srlood.ood.scoring.kernel.leave_one_out import likely_mislabelled, worth_tuning
from srlood.ood.scoring.kernel.near_copies import near_copy_groups, text_keys
from srlood.ood.scoring.kernel.scorer import Kernel

CENTRES = np.random.default_rng(0).normal(size=(12, 32))


def table(labels, seed=0, noise=0.8, centres=CENTRES):
    """Unit vectors about their classes' centres, and texts of random letters."""
    rng, labels = np.random.default_rng(seed), np.asarray(labels)
    views = {}
    for name in ("untuned", "middle"):
        points = centres[labels] + noise * rng.normal(size=(len(labels), centres.shape[1]))
        views[name] = (points / np.linalg.norm(points, axis=1, keepdims=True)).astype("f4")
    return views, ["".join(row) for row in rng.choice(list("abcdefghijk "), (len(labels), 24))]


def fit(views, texts, labels, classes):
    return fit_views(views, texts, labels, classes, labels < classes)


def take(views, rows):
    return {name: view[rows] for name, view in views.items()}


def threshold(results):
    return np.quantile(results.scores[results.counted], 0.95, method="higher")


def test_leave_group_out_equals_refitting():
    rng = np.random.default_rng(0)
    kernel, targets = rbf_kernel(rng.normal(size=(30, 5))), rng.normal(size=(30, 3))
    groups = rng.integers(20, size=30)
    weights, outputs = ridge.solve(kernel, 0.1, targets, groups)
    model = KernelRidge(alpha=0.1, kernel="precomputed")
    assert np.allclose(weights, model.fit(kernel, targets).dual_coef_)
    for group in np.unique(groups):
        out, rest = groups == group, groups != group
        model.fit(kernel[rest][:, rest], targets[rest])
        assert np.allclose(outputs[out], model.predict(kernel[out][:, rest]))


def test_variance_without_a_row_equals_refitting():
    kernel = rbf_kernel(np.random.default_rng(0).normal(size=(11, 4)))
    basis, new = kernel[:10, :10], kernel[10:, :10]
    found = ridge.variance(new, ridge.precision(basis, 0.2), np.arange(10)[None] == 0)
    expected = 1 - new[:, 1:] @ np.linalg.solve(basis[1:, 1:] + 0.2 * np.eye(9), new[0, 1:])
    assert np.allclose(found, expected)


def test_ngram_cosines_are_scikit_learns():
    texts = [" ".join(text.split()) for text in table([0] * 60)[1]]
    ours = ngrams.tfidf(texts, *ngrams.fit_idf(texts, (3, 4), 400), (3, 4), 400)
    vectorizer = TfidfVectorizer(analyzer="char", ngram_range=(3, 4), binary=True)
    theirs = vectorizer.fit_transform([f" {text} " for text in texts])
    assert np.allclose(ngrams.gram(ours), (theirs @ theirs.T).toarray(), atol=1e-5)


def test_copies_and_near_copies():
    def same(*texts):
        return len(set(text_keys([ngrams.fold(text) for text in texts]))) == 1

    assert same("Is n't it an atom ?", "isn't it an atom")
    assert not same("C++", "C#") and not same("1.50", "150") and not same("?", "!")
    texts = ["where is order 123", "where is order 98765", "cancel my card", "cancel my card"]
    groups = near_copy_groups(texts, np.array([0, 0, 0, 1]))
    assert groups[0] == groups[1] != groups[2] == groups[3]


@pytest.mark.parametrize("in_cells", [False, True])
@pytest.mark.parametrize("topical", [False, True])
def test_the_rate_holds_on_fresh_texts(monkeypatch, in_cells, topical):
    if in_cells:
        for name, rows in {"EXACT_ROWS": 900, "CELL_ROWS": 700, "HOME_ROWS": 300}.items():
            monkeypatch.setattr(cells, name, rows)
    labels, noise = np.arange(1500) % 10, 0.8 if topical else 5
    kernel, results = fit(*table(labels, noise=noise), labels, 10)
    probabilities, scores = kernel.judge_views(*table(labels, 1, noise))
    assert 0.03 < (scores > threshold(results)).mean() < 0.07
    assert abs(probabilities.max(1).mean() - (probabilities.argmax(1) == labels).mean()) < 0.05
    assert worth_tuning(results, labels, kernel.topic_share) != topical


def test_a_large_table_that_the_encoder_cannot_read_is_all_learnt(monkeypatch):
    for name, rows in {"EXACT_ROWS": 300, "CELL_ROWS": 200, "HOME_ROWS": 100}.items():
        monkeypatch.setattr(cells, name, rows)
    labels = np.arange(1000) % 10
    views = {"untuned": np.full((1000, 64), 0.125, "f4"), "unread": np.ones(1000)}
    kernel, _ = fit(views, table(labels)[1], labels, 10)
    assert len(set(kernel.cell_rows)) == 1000


def test_templates_calibrate_once_and_without_each_other():
    labels = np.arange(400) % 10
    views, texts = table(labels)
    rows = np.tile(np.arange(400), 4)
    numbered = [f"{texts[row]} {1000 + n}" for n, row in enumerate(rows)]
    kernel, results = fit(take(views, rows), numbered, labels[rows], 10)
    assert results.counted.sum() == 400
    assert (kernel.judge_views(*table(labels, 1))[1] > threshold(results)).mean() < 0.09


def test_a_saved_kernel_judges_a_text_alike_alone_and_in_a_batch():
    labels = np.arange(200) % 4
    kernel = fit(*table(labels, noise=4), labels, 4)[0]
    arrays, constants = kernel.state()
    loaded = Kernel.from_state(arrays, json.loads(json.dumps(constants)))
    views, texts = table(np.arange(12), 1)
    texts[:2] = "", "x" * 5000
    probabilities, scores = kernel.judge_views(views, texts)
    for row, text in enumerate(texts):
        alone = loaded.judge_views(take(views, [row]), [text])
        assert np.allclose(alone[0], probabilities[row], atol=1e-4)
        assert np.allclose(alone[1], scores[row], atol=1e-4)
    assert np.allclose(pickle.loads(pickle.dumps(loaded)).judge_views(views, texts)[1], scores)


def test_own_texts_get_their_labels_and_audit_finds_the_wrong_ones():
    labels = np.arange(220) % 11
    views, texts = table(labels)
    labels[:3] = 5
    kernel, results = fit(views, texts, labels, 10)
    probabilities, scores = kernel.judge_views(views, texts)
    assert (probabilities.argmax(1) == labels).all()
    assert ((scores > threshold(results)) == (labels == 10)).all()
    assert (kernel.judge_views(*table([10] * 20, 1))[1] > threshold(results)).all()
    assert set(likely_mislabelled(results, labels)) == {0, 1, 2}


@pytest.mark.parametrize("cone", [0, 30])
def test_two_classes_of_three_with_any_cosine_range(cone):
    labels, centres = np.arange(6) % 2, CENTRES + cone
    kernel, results = fit(*table(labels, 0, 0.4, centres), labels, 2)
    assert results.counted.all()
    assert (kernel.judge_views(*table(labels, 1, 0.4, centres))[0].argmax(1) == labels).all()
    assert (kernel.judge_views(*table(range(2, 12), 1, 0.4, centres))[1] > threshold(results)).all()


def test_what_the_encoder_cannot_read_is_judged_by_its_characters():
    texts = ["👍", "👍👍", "👍👌", "👎", "👎👎", "👎❌"]
    views = {"untuned": np.full((6, 4), 0.5, "f4"), "unread": np.ones(6)}
    kernel, results = fit(views, texts, np.arange(6) // 3, 2)
    probabilities, scores = kernel.judge_views(take(views, [0, 1, 2]), ["👍👍👍", "👎👎👎", "🍕"])
    assert probabilities[:2].argmax(1).tolist() == [0, 1]
    assert (scores > threshold(results)).tolist() == [False, False, True]


def test_an_illegible_text_is_rejected_however_lenient_the_threshold():
    labels = np.arange(20) % 2
    views, texts = table(labels, noise=20)
    kernel, results = fit(views, texts, labels, 2)
    assert (
        kernel.judge_views(take(views, [0]) | {"unread": np.ones(1)}, ["🍕"])[1]
        > results.scores.max()
    )


def test_rows_that_the_encoder_saw_never_calibrate():
    labels = np.arange(100) % 2
    views, texts = table(labels)
    texts[98], texts[99] = texts[0], texts[1] + " 1"
    views["tuned"], held_out = views["untuned"], np.arange(100) >= 70
    results = fit_views(views, texts, labels, 2, held_out)[1]
    assert np.flatnonzero(results.counted).tolist() == list(range(70, 98))


def test_tidying():
    tokenizer = Tokenizer(models.WordLevel({"cart": 0, "how": 1, "say": 2, "thank": 3, "you": 4}))
    tidier = Tidier.fit(["book a taxi", "cancel my card", "hello there"], np.arange(3))
    for text, expected in {
        "Hi there, book a txai. Thanks, Ann Lee": "book a taxi.",
        "cancel my cart": "cancel my cart",
        "hello there": "hello there",
        "how do I say thank you": "how do I say thank you",
    }.items():
        assert tidier.tidy(text, tokenizer) == expected
    texts = ["hi, how are you", "hello, what's new", "book a taxi", "cancel my card"]
    assert Tidier.fit(texts, np.array([0, 0, 1, 1])).tidy(texts[0], tokenizer) == texts[0]


def test_readable_names():
    assert readable_name("CardNotWorking") == readable_name("CARD_NOT_WORKING")
    assert readable_name("card-not-working") == "card not working"
    assert not any(map(readable_name, [3, "3", "LABEL_0", "LOC", "A12", "class b"]))

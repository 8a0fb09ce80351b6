"""The scikit-learn wrapper: that library's own checks, its tools, and what rejection adds."""

from dataclasses import replace
from unittest.mock import patch

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import accuracy_score
from sklearn.model_selection import (
    GridSearchCV,
    cross_val_predict,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.utils import InputTags, estimator_checks

from srlood import Detector, InputError
from srlood.sklearn import OpenSetClassifier

CLASSES = ["delete_account", "discount_code", "track_order"]
STRANGER = "who painted the ceiling of the sistine chapel"


@pytest.fixture(scope="module")
def table(support):
    rows = support[support["label"].isin(CLASSES)].groupby("label").head(16)
    return rows.sample(frac=1, random_state=0)


@pytest.fixture(scope="module")
def fitted(table):
    return OpenSetClassifier().fit(table["text"], table["label"])


@pytest.fixture(scope="module")
def asked(support, table, far):
    return support.drop(table.index)["text"].tolist()[::12] + far[:5] + [""]


class OnRows(OpenSetClassifier):
    """scikit-learn's checks bring only tables of numbers, so each row is written out as a text."""

    @staticmethod
    def written(X):
        return [" ".join(f"{cell:.1f}" for cell in row) for row in np.asarray(X)]

    def fit(self, X, y):
        return super().fit(self.written(X), y)

    def predict(self, X):
        return super().predict(self.written(X))

    def predict_proba(self, X):
        return super().predict_proba(self.written(X))

    def score_samples(self, X):
        return super().score_samples(self.written(X))

    def __sklearn_tags__(self):
        return replace(super().__sklearn_tags__(), input_tags=InputTags())


CHECKS_WITHOUT_DATA = [
    "estimator_cloneable",
    "estimator_repr",
    "estimator_tags_renamed",
    "valid_tag_types",
    "mixin_order",
    "no_attributes_set_in_init",
    "do_not_raise_errors_in_init_or_set_params",
    "parameters_default_constructible",
    "get_params_invariance",
    "set_params",
    "estimators_unfitted",
]
# Those left out are about numeric features (their number, type, sign and sparsity), sample weights,
# or a `predict` that always agrees with `predict_proba`, which one that rejects can't.
CHECKS_WITH_DATA = [
    "fit_score_takes_y",
    "estimators_overwrite_params",
    "dont_overwrite_parameters",
    "estimators_fit_returns_self",
    "readonly_memmap_input",
    "pipeline_consistency",
    "estimators_pickle",
    "classifiers_one_label",
    "classifiers_classes",
    "classifiers_regression_target",
    "supervised_y_no_nan",
    "supervised_y_2d",
    "requires_y_none",
    "dict_unchanged",
    "fit_idempotent",
    "fit_check_is_fitted",
    "fit2d_1sample",
]


@pytest.mark.parametrize("name", CHECKS_WITHOUT_DATA)
def test_scikit_learns_checks_of_the_interface(name):
    getattr(estimator_checks, f"check_{name}")("OpenSetClassifier", OpenSetClassifier())


@pytest.mark.parametrize("name", CHECKS_WITH_DATA)
def test_scikit_learns_checks_that_fit(name, encoder):
    getattr(estimator_checks, f"check_{name}")("OnRows", OnRows(tune=False, encoder=encoder))


@pytest.mark.parametrize("name", ["methods_sample_order_invariance", "methods_subset_invariance"])
def test_scikit_learns_checks_of_batches_at_the_precision_of_float32(name, encoder, monkeypatch):
    """As they stand they ask for seven digits, and encoders compute in float32."""

    def compare(found, expected, **_):
        assert found == pytest.approx(expected, abs=1e-5)

    monkeypatch.setattr(estimator_checks, "assert_allclose", compare)
    monkeypatch.setattr(estimator_checks, "assert_allclose_dense_sparse", compare)
    getattr(estimator_checks, f"check_{name}")("OnRows", OnRows(tune=False, encoder=encoder))


def test_it_gives_the_detectors_answers_in_scikit_learns_conventions(fitted, table, asked):
    detector = Detector().fit(table["text"], table["label"])
    verdicts = detector.predict(asked)
    assert 0 < verdicts["is_ood"].sum() < len(asked)
    assert fitted.classes_.tolist() == CLASSES
    expected = verdicts["label"].mask(verdicts["is_ood"], "unknown")
    assert fitted.predict(asked).tolist() == expected.tolist()
    assert fitted.predict_proba(asked) == pytest.approx(detector.predict_proba(asked).to_numpy())
    normality = fitted.score_samples(asked)
    assert normality == pytest.approx(-verdicts["score"].to_numpy())
    assert (normality < fitted.offset_).tolist() == verdicts["is_ood"].tolist()


@pytest.mark.parametrize(
    "classes, settings, unknown",
    [
        (np.array(["b", " c", "a"]), {}, "unknown"),  # too narrow a type for "unknown"
        (np.array([10, 2, 255], np.uint8), {}, -1),
        (np.array([1.0, 0.0, -1.0]), {"unknown_label": 9}, 9),
        (np.array([1, -1, -1]), {}, 0),
        (np.array([True, False, False]), {}, -1),
        (pd.Categorical(["other", "z", "A"], ["z", "other", "A", "unused"]), {}, "unknown"),
    ],
)
def test_labels_come_back_as_given_with_columns_in_sorted_order(table, classes, settings, unknown):
    y = classes[pd.Index(CLASSES).get_indexer(table["label"])]
    model = OpenSetClassifier(tune=False, **settings).fit(table["text"], y)
    texts, labels = table["text"].tolist()[:9], y[:9].tolist()
    assert model.classes_.tolist() == sorted(set(y.tolist()))
    assert model.predict([*texts, STRANGER]).tolist() == [*labels, unknown]
    assert model.classes_[model.predict_proba(texts).argmax(1)].tolist() == labels
    assert model.score(texts, y[:9]) == accuracy_score(y[:9], model.predict(texts)) == 1


def test_rows_with_the_unknown_label_are_examples_of_no_class(fitted, table, support):
    near = support["text"][support["label"] == "cancel_order"].tolist()
    texts, labels = [*table["text"], *near[:20]], [*table["label"], *["none"] * 20]
    model = OpenSetClassifier(unknown_label="none").fit(texts, labels)
    assert model.classes_.tolist() == CLASSES
    assert model.predict_proba(near).shape == (40, 3)
    rejected = np.mean(model.predict(near[20:]) == "none")
    assert rejected > np.mean(fitted.predict(near[20:]) == "unknown")


def test_traffic_reaches_the_detector_through_a_pipeline(table, asked, encoder):
    pipeline = make_pipeline(OpenSetClassifier(tune=False, encoder=encoder))
    with patch.object(Detector, "fit", autospec=True, side_effect=Detector.fit) as fit:
        pipeline.fit(table["text"], table["label"], opensetclassifier__traffic=pd.DataFrame(asked))
    assert list(fit.call_args.kwargs["traffic"]) == asked


def test_without_an_unknown_label_nothing_is_rejected(table):
    model = OpenSetClassifier(unknown_label=None).fit(table["text"], table["label"])
    assert model.predict([STRANGER])[0] == model.classes_[model.predict_proba([STRANGER]).argmax()]


def test_the_score_wants_texts_of_unseen_classes_rejected(fitted, table):
    text, label = table.iloc[0]
    texts, labels = (
        [text, STRANGER, STRANGER, STRANGER, text],
        [label, "art", "unknown", label, "x"],
    )
    assert fitted.score(texts, labels) == 3 / 5
    assert fitted.score(texts, labels, sample_weight=[1, 1, 1, 0, 7]) == pytest.approx(0.3)
    with pytest.raises(InputError, match="unlike"):
        fitted.score([text], [0])


def test_texts_may_be_any_one_column(fitted, asked):
    expected = fitted.predict(asked).tolist()
    frame = pd.DataFrame({"message": asked[:-1] + [None]}, index=range(len(asked), 0, -1))
    for X in (frame, frame["message"], np.array(asked), np.array(asked)[:, None], tuple(asked)):
        assert fitted.predict(X).tolist() == expected
    assert fitted.predict([]).shape == fitted.score_samples([]).shape == (0,)
    assert fitted.predict_proba([]).shape == (0, 3)


def test_a_grid_search_over_a_pipeline_survives_joblib(table, far, asked, tmp_path):
    frame = pd.DataFrame({"id": 0, "message": [*table["text"], *far[:12]]})
    y = [*table["label"], *["unknown"] * 12]
    pick = ColumnTransformer([("text", "passthrough", ["message"])])
    grid = {"opensetclassifier__reject_rate": np.array([0.9, 0.1])}
    search = GridSearchCV(make_pipeline(pick, OpenSetClassifier()), grid, cv=2, error_score="raise")
    joblib.dump(search.fit(frame, y), tmp_path / "search.joblib")
    assert search.best_params_ == {"opensetclassifier__reject_rate": 0.1}
    assert search.best_score_ > 0.8
    loaded, new = joblib.load(tmp_path / "search.joblib"), pd.DataFrame({"id": 1, "message": asked})
    assert loaded.predict(new).tolist() == search.predict(new).tolist()
    assert loaded.score_samples(new) == pytest.approx(search.score_samples(new))


def test_cross_validation_of_probabilities(table):
    X, y, model = table["text"], table["label"], OpenSetClassifier(tune=False)
    assert cross_val_score(model, X, y, cv=2, scoring="roc_auc_ovr").min() > 0.95
    found = cross_val_predict(model, X, y, cv=2, method="predict_proba")
    assert np.mean(np.array(CLASSES)[found.argmax(1)] == y) > 0.9


def test_settings_and_the_seed_reach_the_detector(table, encoder):
    model = OpenSetClassifier(encoder=encoder, settings={"epochs": 1}, random_state=np.int64(7))
    detector = clone(model).fit(table["text"], table["label"]).detector_
    assert detector.is_tuned
    assert (detector.settings.epochs, detector.settings.seed) == (1, 7)


@pytest.mark.parametrize("method", ["predict", "predict_proba", "score_samples"])
def test_a_clone_is_not_fitted(fitted, method):
    with pytest.raises(NotFittedError):
        getattr(clone(fitted), method)(["hello"])


TEXTS = ["one text", "another", "a third", "the last"]


@pytest.mark.parametrize(
    "settings, X, y, message",
    [
        ({}, "one text", "aabb", "not one str"),
        ({}, pd.DataFrame({"a": TEXTS, "b": TEXTS}), [0, 0, 1, 1], r"shape \(4, 2\)"),
        ({}, CountVectorizer().fit_transform(TEXTS), [0, 0, 1, 1], "sparse"),
        ({}, np.arange(4.0), [0, 0, 1, 1], "holds no text"),
        ({}, TEXTS, ["a", "a", np.nan, "b"], "row 3 is blank"),
        ({}, TEXTS, ["a", "a ", "b", "b"], "spaces"),
        ({}, TEXTS, [-1, 0, 1, 1], "unknown_label=-1"),
        ({"unknown_label": "none"}, TEXTS, [0, 0, 1, 1], "must be a number"),
        ({"unknown_label": -1}, TEXTS, list("aabb"), "must be a string"),
        ({"settings": {"seed": 1}}, TEXTS, list("aabb"), "random_state"),
        ({"reject_rate": 5}, TEXTS, list("aabb"), "reject_rate"),
    ],
)
def test_bad_input_is_named_and_leaves_it_unfitted(settings, X, y, message):
    model = OpenSetClassifier(**settings)
    with pytest.raises(InputError, match=message):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict(TEXTS)

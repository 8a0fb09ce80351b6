import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

from srlood import Detector, InputError, evaluate
from srlood.ood.scoring.scorers import SCORERS
from srlood.text import duplicate_key

TEXTS = ["where is my parcel", "play some jazz", "I forgot my password, and can't log in"]


@pytest.fixture(scope="module", params=["proto", "srlood"])
def each_head(request, fit):
    return fit(method=request.param, max_length=512)


def test_a_row_in_is_a_row_out(detector):
    texts = pd.Series([*TEXTS, "", None, " \n", 42, "\ud83d"], index=list("hgfedcba"), dtype=object)
    result = detector.predict(texts)
    assert list(result) == ["text", "label", "confidence", "score", "p_value", "is_ood"]
    assert list(result.index) == list(texts.index)
    assert result["text"].tolist()[:7] == [*TEXTS, "", "", " \n", "42"]
    assert result["is_ood"].iloc[3:6].all()
    assert set(result["label"]) <= set(detector.classes) and np.isfinite(result["score"]).all()
    assert (result["is_ood"] == (result["score"] > detector.calibration.threshold)).all()
    assert list(detector.predict([])) == list(result)


@pytest.mark.parametrize("method", ["proto", "srlood"])
@pytest.mark.parametrize("scorer", SCORERS)
def test_batch_mates_position_and_padding_change_nothing(fit, support, method, scorer):
    detector = fit(support[::2], method=method, scorer=scorer, epochs=1, max_length=512)
    alone = detector.predict(["play some jazz"])["score"][0]
    long = "my order never came and " * 60
    for texts in (["play some jazz", long], [long, *TEXTS[::2], "play some jazz"]):
        beside = detector.predict(texts)["score"][texts.index("play some jazz")]
        # Squared distances run to thousands, so theirs is a relative tolerance.
        assert beside == pytest.approx(alone, abs=1e-4, rel=1e-4 if scorer == "maha" else 0)


def test_long_texts_get_a_score_and_are_counted(each_head, caplog):
    texts = ["the " * (tokens - 3) + "arrived" for tokens in (511, 513, 5000)]
    result = each_head.predict(texts, explain=True)
    assert len(result) == 3 and np.isfinite(result["score"]).all()
    assert "512 tokens that the model reads: 2" in caplog.text


@pytest.mark.parametrize(
    "spellings",
    [
        ["What is an atom ?", "What is an atom?", "what is an atom", " WHAT IS  AN ATOM?! "],
        ["it does n't fit , sorry", "It doesn't fit, sorry.", "it doesn’t fit, sorry"],
    ],
)
def test_spelling_without_meaning_does_not_decide(each_head, spellings):
    assert np.ptp(each_head.predict(spellings)["score"]) < 1e-4


def test_the_seed_decides_and_the_callers_random_state_is_kept(fit, detector):
    before = torch.get_rng_state()
    scores = [d.predict(TEXTS)["score"].tolist() for d in (detector, fit(), fit(seed=1))]
    assert scores[0] == scores[1] != scores[2]
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("scorer", ["fused", "cosine", "maha"])
def test_no_calibration_text_or_copy_of_one_is_fitted_on(fit, support, scorer):
    doubled = pd.concat([support, support.assign(text=support["text"].str.upper() + " !")])
    detector = fit(doubled, scorer=scorer, epochs=1)
    fitted = set(detector.fitted_texts["text"].map(duplicate_key))
    unseen = support["text"][~support["text"].map(duplicate_key).isin(fitted)]
    scores = np.sort(detector.predict(unseen)["score"])
    np.testing.assert_allclose(detector.calibration.scores, scores, rtol=1e-3, atol=1e-4)


def test_settings_survive_into_a_new_process_with_no_network(fit, encoder, tmp_path):
    own = shutil.copytree(encoder, tmp_path / "encoder")
    detector = fit(encoder=str(own), method="srl", max_length=9, scorer="cosine", reject_rate=0.3)
    detector.save(tmp_path / "model")
    shutil.rmtree(own)
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}
    command = [sys.executable, "-m", "srlood", "predict", tmp_path / "model", "-", "--explain"]
    output = subprocess.check_output(command, input="\n".join(TEXTS), env=offline, text=True)
    loaded, expected = pd.DataFrame(map(json.loads, output.splitlines())), detector.predict(TEXTS)
    pd.testing.assert_frame_equal(loaded[expected.columns], expected, atol=1e-6)
    assert Detector.load(tmp_path / "model").settings == detector.settings


def test_calibrate_changes_verdicts_not_scores(saved, support, far):
    detector = Detector.load(saved)
    before, after = detector.predict(far), detector.calibrate(reject_rate=0.5).predict(far)
    assert before["score"].equals(after["score"]) and after["is_ood"].sum() > before["is_ood"].sum()
    detector.calibrate([*far, *far, ""], reject_rate=0.2, all_known=True)
    assert detector.predict(far)["is_ood"].mean() == pytest.approx(0.2, abs=0.02)
    detector.calibrate([*support["text"], *far[:30]], all_known=True)
    assert len(detector.calibration.scores) == 30
    with pytest.raises(InputError, match="at least 999"):
        detector.calibrate(reject_rate=0.001)
    assert detector.settings.reject_rate == 0.2


@pytest.mark.parametrize("names", [[7, 1], [True, False], ["NA", "007"], [0.5, 2.5]])
def test_labels_keep_their_type(fit, support, names, tmp_path):
    fit(support[:80].assign(label=np.repeat(names, 40)), epochs=1).save(tmp_path)
    label = Detector.load(tmp_path).predict(TEXTS)["label"].tolist()[0]
    assert label in names and type(label) is type(names[0])


def test_ten_texts_a_class_and_skewed_classes_are_enough(fit, support, caplog):
    assert len(fit(support.groupby("label").head(10)).calibration.scores) >= 19
    skewed = pd.concat([support[:81], pd.DataFrame({"text": [" ", "hi"], "label": ["a", None]})])
    assert len(fit(skewed).classes) == 3
    assert "left out 2 rows" in caplog.text and "1 classes have under 3" in caplog.text


@pytest.mark.parametrize(
    ("texts", "labels", "message"),
    [
        (["a", "b"], ["x", "x"], "at least 2 classes"),
        (["a", "b"], ["x"], "2 texts but 1 labels"),
        (["a", "b", "c"], [1, 2, 3], "3 different labels"),
        (["a", "b"], ["Bill", "bill"], "letter case"),
        ("a text", ["x"], "must be a list"),
        ([["a"], ["b"]], ["x", "y"], "row 1 holds a list"),
        ([], [], "no row"),
    ],
)
def test_bad_training_data_fails_before_any_model_loads(texts, labels, message):
    with pytest.raises(InputError, match=message):
        Detector(encoder="never-loaded").fit(texts, labels)


def test_evaluating_on_training_texts_says_so(detector, support):
    evaluation = evaluate(detector, support["text"], support["label"])
    assert evaluation.to_dict()["training_texts"] == 400 and "400 of the known" in str(evaluation)


def test_bad_settings_are_named():
    with pytest.raises(InputError, match="did you mean reject_rate"):
        Detector(rejectrate=0.1)
    with pytest.raises(InputError, match="reject_rate.* less than 1, not 5"):
        Detector(reject_rate=5)
    with pytest.raises(InputError, match="isn't fitted"):
        Detector().predict(TEXTS)


def test_explanations(detector):
    seen = detector.fitted_texts["text"][0]
    result = detector.predict([seen, "I want to return a xylophone quartet", ""], explain=True)
    assert result["nearest"][0][0]["text"] == seen and result["nearest"][0][0]["similarity"] == 1
    phrase = result["least_familiar"][1]
    assert phrase["role"] == "a1" and phrase["text"].endswith("a xylophone quartet")
    assert result["least_familiar"][2] is None


def test_the_default_detector_knows_its_classes_from_the_rest(support, far):
    test = support[::5]
    training = support.drop(test.index)
    detector = Detector().fit(training["text"], training["label"])
    figures = evaluate(detector, test["text"], test["label"], far).to_dict()
    assert figures["accuracy"] > 80 and figures["auroc"] > 95


def test_a_loaded_detector_outlives_its_folder(fit, far, tmp_path, monkeypatch):
    (detector := fit(method="srl", epochs=1)).save(tmp_path / "model")
    expected = detector.predict(far, explain=True)["least_familiar"].tolist()
    loaded = Detector.load(tmp_path / "model")
    shutil.rmtree(tmp_path / "model")
    monkeypatch.delattr("srlood.roles.tagger.RoleTagger.pretrained")
    assert loaded.predict(far, explain=True)["least_familiar"].tolist() == expected

import json
import logging
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import ROOT, SAMPLE

from srlood import Detector, InputError, export
from srlood.deploy import export as exporting
from srlood.deploy.quantise import round_weights
from srlood.ood.scoring.scorers import SCORERS, Examples

NEAR = pd.read_csv(SAMPLE / "near.csv")["text"].tolist()
LONG = "my order " * 400


@pytest.fixture(scope="module")
def exact(detector):
    return export(detector, int8=False)


def test_fp32_gives_the_same_results_with_every_scorer(detector, exact, support, far):
    texts = [*far, "", LONG]
    before, after = (d.predict(texts, explain=True) for d in (detector, exact))
    pd.testing.assert_frame_equal(
        before.drop(columns="nearest"), after.drop(columns="nearest"), atol=1e-3
    )
    known = Examples(detector.classifier.features_of(support), np.arange(10).repeat(40))
    features = [d.classifier.extract(d.inputs_of(far)) for d in (detector, exact)]
    for scorer, kind in SCORERS.items():
        old, new = map(kind.fit(known).score, features)
        np.testing.assert_allclose(new, old, rtol=1e-3, atol=1e-3, err_msg=scorer)


@pytest.mark.parametrize("method", ["ce", "srlood"])
def test_other_heads_export_too(fit, far, method):
    original = fit(method=method)
    with torch.no_grad():
        exported = pickle.loads(pickle.dumps(export(original, int8=False)))
    pd.testing.assert_frame_equal(exported.predict(far), original.predict(far), atol=1e-3)


def test_every_command_opens_an_export_and_predict_needs_no_torch(
    srlood, saved, detector, far, tmp_path
):
    srlood("export", saved, "--out", out := tmp_path / "export")
    code = "import sys; sys.modules['torch'] = None; from srlood.cli import main; main()"
    lines = subprocess.check_output(
        [sys.executable, "-c", code, "predict", out, SAMPLE / "far.csv"]
    )
    rows = pd.DataFrame(map(json.loads, lines.splitlines()))
    pd.testing.assert_frame_equal(rows, detector.predict(far), atol=1e-3)
    assert "auroc" in srlood("evaluate", out, SAMPLE / "support.csv", "--ood", SAMPLE / "far.csv")
    srlood("calibrate", out, SAMPLE / "near.csv", "--reject-rate", 0.2)
    Detector.load(out).save(out)
    assert Detector.load(out).predict(NEAR)["is_ood"].mean() == pytest.approx(0.2, abs=0.015)
    assert str(ROOT).encode() not in (out / "classifier/model.onnx").read_bytes()
    for arguments, message in [
        ([saved, "--out", saved], "apart"),
        ([saved, "--out", tmp_path], "aren't part of a detector"),
        ([out, "--out", tmp_path / "again"], "an export already"),
    ]:
        assert message in srlood("export", *arguments, status=2)


@pytest.mark.parametrize("settings", [{}, {"epochs": 2, "scorer": "fused"}])
def test_int8_changes_little_and_is_blind_to_the_batch(support, far, monkeypatch, settings):
    """With the gate held open, since on so few texts it is left to chance."""
    monkeypatch.setattr(exporting.Agreement, "is_close", True)
    known = support["text"][::4].tolist()
    table = support.drop(support.index[::4])
    original = Detector(**settings).fit(table["text"], table["label"]).calibrate(known)
    small, texts = export(original, known=known), known + NEAR + far
    assert small.classifier.precision == "int8"
    np.testing.assert_allclose(small.calibration.scores, np.sort(small.predict(known)["score"]))
    before, after = (d.predict([*texts, LONG])[:-1] for d in (original, small))
    moved, spread = np.abs(before["score"] - after["score"]), before["score"].std()
    assert 0 < moved.median() < 0.02 * spread
    assert (before["is_ood"] == after["is_ood"]).mean() >= 0.98
    alone = pd.concat((small.predict([text]) for text in texts), ignore_index=True)
    assert (alone["is_ood"] == after["is_ood"]).mean() >= 0.99
    assert np.abs(alone["score"] - after["score"]).max() < 0.02 * spread


def test_a_detector_that_learnt_all_its_texts_is_checked_on_a_stand_in(encoder, support, caplog):
    unknown = pd.DataFrame({"text": NEAR, "label": "near"})
    table = pd.concat([support, unknown])
    original = Detector(encoder=encoder, tune=False).fit(table["text"], table["label"])
    caplog.set_level(logging.INFO, "srlood")
    exported = export(original)
    assert "of 100 texts" in caplog.text
    assert exported.calibration.threshold == original.calibration.threshold


def test_int8_that_changes_too_much_is_dropped(detector, monkeypatch, caplog):
    def crudely(weights, covariance):
        rounded, scales = round_weights(weights, covariance)
        return rounded // 64 * 64, scales

    monkeypatch.setattr("srlood.deploy.quantise.round_weights", crudely)
    assert export(detector, known=NEAR).classifier.precision == "fp32"
    assert "int8 changes too much" in caplog.text


def test_onnx_runtimes_telemetry_is_off(exact, tmp_path):
    """When it is on, it leaves a device's identifier under the home folder."""
    exact.save(tmp_path / "export")
    (home := tmp_path / "home").mkdir()
    command = [sys.executable, "-m", "srlood", "predict", tmp_path / "export", SAMPLE / "far.csv"]
    subprocess.check_output(command, env={"HOME": str(home), "PYTHONPATH": str(ROOT)})
    assert not list(home.iterdir())


def test_the_gate():
    good = exporting.Agreement(1000, verdicts=99, labels=99, auroc_shift=-0.19)
    worse = [{"verdicts": 98.9}, {"labels": 98.9}, {"auroc_shift": -0.2}, {"auroc_shift": 0.2}]
    assert good.is_close and not any(replace(good, **change).is_close for change in worse)


def test_an_export_keeps_a_newer_calibration_and_no_held_out_text(fit):
    detector = fit(scorer="fused")
    assert detector.calibration.texts
    newer = detector.calibrate(NEAR)
    assert not newer.calibration.texts
    exported = export(newer)
    assert exported.calibration.threshold == newer.calibration.threshold
    with pytest.raises(InputError, match="needs at least 19"):
        export(newer, known=NEAR[:5])


def test_rounding_with_correlated_inputs_beats_rounding_to_the_nearest():
    rng = np.random.default_rng(0)
    inputs, weights = rng.normal(size=(500, 8)) @ rng.normal(size=(8, 32)), rng.normal(size=(32, 6))
    rounded, scales = round_weights(weights, np.cov(inputs.T))
    errors = [
        np.std(inputs @ (w * scales - weights)) for w in (rounded, (weights / scales).round())
    ]
    assert errors[0] < 0.7 * errors[1]

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT, SAMPLE

from srlood import Detector, InputError, export
from srlood.deploy import export as exporting
from srlood.deploy.quantise import round_weights
from srlood.ood.scoring.scorers import SCORERS

NEAR = pd.read_csv(SAMPLE / "near.csv")["text"].tolist()
ENDINGS = [
    "please",
    "thanks",
    "thank you",
    "can you help",
    "regards",
    "any news",
    "cheers",
    "hello",
]
LONG = "my order " * 400


@pytest.fixture(scope="module")
def exact(detector):
    return export(detector, int8=False)


def test_fp32_gives_the_same_results_with_every_scorer(detector, exact, far):
    texts = [*far, "", LONG]
    before, after = (d.predict(texts, explain=True) for d in (detector, exact))
    pd.testing.assert_frame_equal(
        before.drop(columns="nearest"), after.drop(columns="nearest"), atol=1e-3
    )
    for scorer in SCORERS:
        old, new = (
            d.parts.scoring.score(d.parts.classifier.extract(d.inputs_of(far)), scorer)
            for d in (detector, exact)
        )
        np.testing.assert_allclose(new, old, rtol=1e-3, atol=1e-3, err_msg=scorer)


@pytest.mark.parametrize("method", ["ce", "srlood"])
def test_other_heads_export_too(fit, far, method):
    original = fit(method=method)
    pd.testing.assert_frame_equal(export(original).predict(far), original.predict(far), atol=1e-3)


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


def test_int8_passes_the_gate_calibrated_anew_and_blind_to_the_batch(real, far):
    # On so small a sample, ties between classes or at the threshold would leave the gate to chance.
    texts = real.predict(f"{text} {end}" for text in real.calibration.texts for end in ENDINGS)
    known = texts.query("confidence > 0.55")["text"].tolist()
    small = export(real.calibrate(known, reject_rate=0.01), known=known)
    assert small.parts.classifier.precision == "int8"
    np.testing.assert_allclose(
        small.calibration.scores, np.sort(small.predict(small.usable(known))["score"])
    )
    before, after = (d.predict(NEAR + far) for d in (real, small))
    assert 0 < np.median(np.abs(before["score"] - after["score"])) < 0.02 * before["score"].std()
    alone = pd.concat(small.predict([text]) for text in far)["score"]
    assert np.median(np.abs(alone.to_numpy() - small.predict([*far, LONG])["score"][:-1])) < 1e-4


def test_int8_that_changes_too_much_is_dropped(detector, monkeypatch, caplog):
    def crudely(weights, covariance):
        rounded, scales = round_weights(weights, covariance)
        return rounded // 64 * 64, scales

    monkeypatch.setattr("srlood.deploy.quantise.round_weights", crudely)
    assert export(detector, known=NEAR).parts.classifier.precision == "fp32"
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


def test_an_export_keeps_a_newer_calibration_and_no_held_out_text(saved, tmp_path):
    newer = Detector.load(saved).calibrate(NEAR)
    assert Detector.load(saved).calibration.texts and not newer.calibration.texts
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

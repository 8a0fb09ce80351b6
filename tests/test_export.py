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
from srlood.nn.runtime import Int8Rows
from srlood.ood.model.features import unit
from srlood.ood.scoring.neighbours import nearest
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
    srlood("export", saved, "--fp32", "--out", out := tmp_path / "export")
    code = "import sys; sys.modules['torch'] = None; from srlood.cli import main; main()"
    lines = subprocess.check_output(
        [sys.executable, "-c", code, "predict", out, SAMPLE / "far.csv"]
    )
    rows = pd.DataFrame(map(json.loads, lines.splitlines()))
    pd.testing.assert_frame_equal(rows, detector.predict(far), atol=1e-3)
    assert "auroc" in srlood("evaluate", out, SAMPLE / "support.csv", "--ood", SAMPLE / "far.csv")
    srlood("calibrate", out, SAMPLE / "near.csv", "--reject-rate", 0.2, "--all-known")
    Detector.load(out).save(out)
    assert Detector.load(out).predict(NEAR)["is_ood"].mean() == pytest.approx(0.2, abs=0.015)
    assert str(ROOT).encode() not in (out / "classifier/model.onnx").read_bytes()
    for arguments, message in [
        ([saved, "--out", saved], "apart"),
        ([saved, "--out", tmp_path], "aren't part of a detector"),
        ([out, "--out", tmp_path / "again"], "an export already"),
    ]:
        assert message in srlood("export", *arguments, status=2)


def same_share(before, after, column):
    return (before[column] == after[column]).mean()


@pytest.fixture(scope="module")
def small(real):
    return export(real, ood=NEAR)


def test_a_small_table_passes_the_gate_with_near_unknowns(real, small, far):
    assert small.classifier.precision == "int8" and small.classifier.tie_graph
    assert small.calibration.threshold == real.calibration.threshold
    before, after = (d.predict([*NEAR, *far, "", LONG]) for d in (real, small))
    assert 0 < np.abs(before["score"] - after["score"]).median() < 0.02 * before["score"].std()
    assert min(same_share(before, after, column) for column in ("is_ood", "label")) >= 0.99


def test_int8_is_blind_to_the_batch_and_to_threads(small, far, monkeypatch):
    texts = [*NEAR, *far, "", LONG]
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    together = small.predict_records(texts, top_k=2)
    alone = pd.concat((small.predict([text], top_k=2) for text in texts), ignore_index=True)
    pd.testing.assert_frame_equal(pd.DataFrame(together), alone, atol=1e-4)
    assert json.loads(json.dumps(together)) == together


def test_a_tuned_int8_export_stays_close_and_known_texts_set_its_threshold(support, far):
    known, table = support["text"][::3].tolist(), support.drop(support.index[::3])
    original = Detector(epochs=2).fit(table["text"], table["label"])
    exported = export(original, known=known)
    assert exported.classifier.precision == "int8"
    scores = np.sort(exported.predict(known)["score"])
    np.testing.assert_allclose(exported.calibration.scores, scores, atol=1e-4)

    texts = NEAR + far  # which the gate didn't see
    before, after = (
        d.predict(texts) for d in (original.calibrate(known, all_known=True), exported)
    )
    assert same_share(before, after, "is_ood") >= 0.98
    alone = [exported.predict_records([text])[0]["score"] for text in texts]
    np.testing.assert_allclose(alone, after["score"], atol=1e-4)
    # The kernel never reads the heads, which the other scorers rest on.
    table = table.sort_values("label")
    learnt = Examples(original.classifier.features_of(table), pd.factorize(table["label"])[0])
    features = [d.classifier.extract(d.inputs_of(texts)) for d in (original, exported)]
    for scorer in ("kernel", "fused"):
        old, new = map(SCORERS[scorer].fit(learnt).score, features)
        assert 0 < np.median(np.abs(old - new)) < 0.02 * old.std(), scorer


def test_an_int8_kernel_is_saved_and_stays_close(small, far, tmp_path):
    decider = exporting._with_int8_kernel(small.decider, True)
    Detector.of(small.classifier, decider, small.roles).save(tmp_path / "export")
    before, after = (d.predict(NEAR + far) for d in (small, Detector.load(tmp_path / "export")))
    assert 1e-5 < np.abs(before["score"] - after["score"]).median() < 0.002 * before["score"].std()
    assert before["label"].equals(after["label"])
    code = f"import srlood, sys; srlood.Detector.load({str(tmp_path / 'export')!r}).predict(['a'])"
    slow_imports = "; sys.exit(any(name in sys.modules for name in ('onnx', 'torch')))"
    subprocess.check_call([sys.executable, "-c", code + slow_imports])


def test_int8_rows_find_the_neighbours():
    rng = np.random.default_rng(0)
    points, rows = (unit(rng.normal(size=(n, 384))).astype(np.float32) for n in (40, 2001))
    points[0], points[1] = rows[-1], 0
    cosines = points @ rows.T
    np.testing.assert_allclose(Int8Rows(rows).products(points), cosines, atol=0.003)
    for references, tolerance in ((rows, 1e-6), (Int8Rows(rows), 0.003)):
        found = nearest(points, references, 10)
        np.testing.assert_allclose(found.cosines, -np.sort(-cosines)[:, :10], atol=tolerance)
        picked = np.take_along_axis(cosines, found.rows, 1)
        np.testing.assert_allclose(found.cosines, picked, atol=tolerance)


def test_a_detector_that_learnt_all_its_texts_is_checked_on_stand_ins(encoder, support, caplog):
    original = Detector(encoder=encoder, tune=False).fit(support["text"], support["label"])
    caplog.set_level(logging.INFO, "srlood")
    export(original)
    assert "of 390 texts" in caplog.text  # all but one of each class
    tiny = support.groupby("label").head(6)
    exported = export(Detector(encoder=encoder, tune=False).fit(tiny["text"], tiny["label"]))
    assert exported.classifier.precision == "fp32" and "to check it, not 50" in caplog.text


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
    newer = detector.calibrate(NEAR, all_known=True)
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

"""Folders that earlier releases wrote, with what those releases predicted."""

import json
import shutil

import pandas as pd
import pytest
from conftest import ROOT

from srlood import Detector, RoleTagger

VERSION_1 = ROOT / "tests/saved/version1"


@pytest.fixture(scope="module")
def unzipped(tmp_path_factory):
    """The role models are kept without their copies of the role tagger, which are 47 MB each."""
    folder, tagger = tmp_path_factory.mktemp("version1"), RoleTagger.pretrained().to_files()
    for name in ("others", "roles"):
        shutil.unpack_archive(VERSION_1 / f"{name}.zip", folder)
    for method in ("srl", "srlood"):
        (folder / method / "scoring/tagger").mkdir()
        for name, content in tagger.items():
            (folder / method / "scoring/tagger" / name).write_bytes(content)
    return folder


def check_predictions(folder, predictions):
    expected = pd.read_json(predictions, lines=True)
    found = Detector.load(folder).predict(expected["text"], explain=True)
    columns = expected.columns.drop("nearest")
    pd.testing.assert_frame_equal(found[columns], expected[columns], atol=1e-3)
    for ours, theirs in zip(found["nearest"], expected["nearest"], strict=True):
        assert (ours[0]["text"], ours[0]["label"]) == (theirs[0]["text"], theirs[0]["label"])


def test_a_version_1_detector_opens_whole_and_saves_over_itself_as_version_2(tmp_path):
    folder = shutil.copytree(VERSION_1 / "detector", tmp_path / "model")
    check_predictions(folder, VERSION_1 / "predictions.jsonl")
    Detector.load(folder).save(folder)
    assert json.loads((folder / "scoring/manifest.json").read_text())["srlood_format"] == 2
    check_predictions(folder, VERSION_1 / "predictions.jsonl")


def test_a_version_2_detector_opens_whole(tmp_path):
    """Its scores also rest on how texts are tidied, folded and hashed, which this holds still."""
    shutil.unpack_archive(ROOT / "tests/saved/version2/detectors.zip", tmp_path)
    for name in ("tuned", "export"):
        check_predictions(tmp_path / name, tmp_path / f"{name}.jsonl")


def test_a_version_2_detector_with_traffic_and_slots_opens_whole(tmp_path):
    shutil.unpack_archive(ROOT / "tests/saved/version2/assistant.zip", tmp_path)
    expected = pd.read_json(tmp_path / "predictions.jsonl", lines=True)
    detector = Detector.load(tmp_path / "model")
    found, columns = detector.predict(expected["text"]), expected.columns.drop("slots")
    pd.testing.assert_frame_equal(found[columns], expected[columns], atol=1e-3)
    for ours, theirs in zip(found["slots"], expected["slots"], strict=True):
        assert ours == [pytest.approx(slot, abs=1e-3) for slot in theirs]
    assert detector.has_learnt(expected["text"][:2].tolist()).tolist() == [True, False]


def test_a_version_1_detector_calibrates_in_place(srlood, tmp_path):
    folder = shutil.copytree(VERSION_1 / "detector", tmp_path / "model")
    srlood("calibrate", folder, "--reject-rate", 0.4)
    assert Detector.load(folder).calibration.reject_rate == 0.4


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("int8", 0.05)])
def test_a_version_1_export_opens_whole(unzipped, precision, tolerance):
    expected = pd.read_json(unzipped / f"{precision}.jsonl", lines=True)
    found = Detector.load(unzipped / precision).predict(expected["text"])
    pd.testing.assert_frame_equal(found, expected, atol=tolerance)


@pytest.mark.parametrize("method", ["srl", "srlood"])
def test_version_1_role_models_give_their_old_scores_with_every_scorer(unzipped, method):
    expected = json.loads((unzipped / f"{method}.json").read_text())
    assert len(expected["scores"]) == 6
    for scorer, scores in expected["scores"].items():
        manifest = {"srlood_format": 1, "scorer": scorer}
        (unzipped / method / "scoring/manifest.json").write_text(json.dumps(manifest))
        found = Detector.load(unzipped / method).predict(expected["texts"])["score"]
        assert found.tolist() == pytest.approx(scores, rel=1e-3, abs=1e-4), scorer

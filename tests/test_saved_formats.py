"""Folders that earlier releases wrote, with what those releases predicted."""

import shutil

import pandas as pd
import pytest
from conftest import ROOT

from srlood import Detector, SlotTagger


def test_a_version_1_detector_opens_whole():
    folder = ROOT / "tests/saved/version1"
    expected = pd.read_json(folder / "predictions.jsonl", lines=True)
    found = Detector.load(folder / "detector").predict(expected["text"], explain=True)
    columns = expected.columns.drop("nearest")
    pd.testing.assert_frame_equal(found[columns], expected[columns], atol=1e-3)
    for ours, theirs in zip(found["nearest"], expected["nearest"], strict=True):
        assert (ours[0]["text"], ours[0]["label"]) == (theirs[0]["text"], theirs[0]["label"])


@pytest.fixture(scope="module")
def others(tmp_path_factory):
    """Zipped, since a tagger's table of n-grams is 4 MB, mostly zeros here."""
    folder = tmp_path_factory.mktemp("version1")
    shutil.unpack_archive(ROOT / "tests/saved/version1/others.zip", folder)
    return folder


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("int8", 0.05)])
def test_a_version_1_export_opens_whole(others, precision, tolerance):
    expected = pd.read_json(others / f"{precision}.jsonl", lines=True)
    found = Detector.load(others / precision).predict(expected["text"])
    pd.testing.assert_frame_equal(found, expected, atol=tolerance)


@pytest.mark.parametrize("kind", ["compact", "transformer", "bilstm", "love"])
def test_a_version_1_slot_tagger_opens_whole(others, kind):
    expected = pd.read_json(others / f"{kind}.jsonl", lines=True)
    found = SlotTagger.load(others / kind).predict(expected["text"])
    slots = [pd.DataFrame(table["slots"].sum()) for table in (found, expected)]
    assert len(slots[1])
    pd.testing.assert_frame_equal(*slots, atol=1e-3)

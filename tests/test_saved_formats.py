"""Folders that earlier releases wrote, with what those releases predicted."""

import pandas as pd
from conftest import ROOT

from srlood import Detector


def test_a_version_1_detector_opens_whole():
    folder = ROOT / "tests/saved/version1"
    expected = pd.read_json(folder / "predictions.jsonl", lines=True)
    found = Detector.load(folder / "detector").predict(expected["text"], explain=True)
    columns = expected.columns.drop("nearest")
    pd.testing.assert_frame_equal(found[columns], expected[columns], atol=1e-3)
    for ours, theirs in zip(found["nearest"], expected["nearest"], strict=True):
        assert (ours[0]["text"], ours[0]["label"]) == (theirs[0]["text"], theirs[0]["label"])

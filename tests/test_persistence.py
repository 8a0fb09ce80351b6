"""A saved model is whole, or says truly why it isn't."""

import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from srlood import Detector, InputError, persistence
from srlood.atomic import atomic_folder
from srlood.persistence import DETECTOR

TEXTS = ["where is my parcel", "play some jazz"]


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "model")


@pytest.fixture(scope="module")
def other(fit):
    return fit(seed=1, epochs=1)


def files_in(folder):
    return [file for file in folder.rglob("*") if file.is_file()]


def test_a_folder_holds_no_pickle_and_no_needless_role_tagger(saved):
    assert {file.suffix for file in files_in(saved)} == {".safetensors", ".json", ".parquet"}
    assert not (saved / "scoring/tagger").exists()
    assert json.loads((saved / "classifier/manifest.json").read_text())["srlood_format"] == 2


def test_files_get_the_modes_that_the_umask_gives(detector, tmp_path):
    before = os.umask(0o022)
    try:
        detector.save(tmp_path / "model")
    finally:
        os.umask(before)
    assert {file.stat().st_mode & 0o777 for file in files_in(tmp_path)} == {0o644}
    assert (tmp_path / "model").stat().st_mode & 0o777 == 0o755


def test_any_zeroed_or_missing_file_is_noticed(folder):
    for file in files_in(folder):
        content = file.read_bytes()
        half = len(content) // 2
        file.write_bytes(content[:half] + bytes(len(content) - half))
        with pytest.raises(InputError, match="damaged"):
            Detector.load(folder)
        file.unlink()
        with pytest.raises(InputError, match=f"{file.name} is missing"):
            Detector.load(folder)
        file.write_bytes(content)


@pytest.mark.parametrize("piece", ["classifier", "scoring", "scoring/calibration.json"])
def test_pieces_of_two_models_are_refused(folder, other, tmp_path, piece):
    other.save(tmp_path / "other")
    (folder / piece).rename(tmp_path / "aside")
    (tmp_path / "other" / piece).rename(folder / piece)
    with pytest.raises(InputError, match="two models"):
        Detector.load(folder)


def test_a_load_during_a_save_gives_the_new_model_whole(folder, other, monkeypatch):
    read_part, saves = persistence.read_part, [lambda: other.save(folder)]

    def overtaken(path):
        part = read_part(path)
        while saves:
            saves.pop()()
        return part

    monkeypatch.setattr(persistence, "read_part", overtaken)
    pd.testing.assert_frame_equal(Detector.load(folder).predict(TEXTS), other.predict(TEXTS))


@pytest.mark.parametrize("is_late", [False, True])
def test_a_calibration_never_reaches_a_model_saved_meanwhile(folder, other, monkeypatch, is_late):
    read_part = persistence.read_part
    with DETECTOR.opened(folder) as stored:
        calibration = Detector.from_parts(stored.parts).calibrate(reject_rate=0.5).calibration
    if is_late:  # after the last check
        monkeypatch.setattr(
            persistence, "read_part", lambda p: (read_part(p), other.save(folder))[0]
        )
    else:
        other.save(folder)
    with pytest.raises(InputError, match="replaced meanwhile"):
        stored.replace_calibration(calibration.to_dict())
    monkeypatch.undo()
    assert Detector.load(folder).calibration.threshold == other.calibration.threshold


def test_a_failed_save_says_why_and_keeps_the_old_detector(detector, folder, monkeypatch):
    def fill_the_disk(self, content):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(InputError, match="unchanged: No space"):
        detector.save(folder)
    assert list(folder.parent.iterdir()) == [folder]
    assert Detector.load(folder).classes == detector.classes


def test_a_save_clears_what_a_killed_one_left_but_not_a_running_one(detector, folder):
    code = (
        "import os, pathlib, sys; from srlood.atomic import atomic_folder\n"
        "with atomic_folder(pathlib.Path(sys.argv[1])): os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", code, folder]).returncode == 9
    (killed,) = folder.parent.glob(".*.partial")
    with atomic_folder(folder) as running:
        detector.save(folder)
        assert running.exists() and not killed.exists()
    assert list(folder.parent.iterdir()) == [folder]


def test_saving_replaces_only_a_detector(detector, folder, tmp_path):
    detector.save(folder)
    (folder / "notes.txt").write_text("mine")
    for target in (folder, tmp_path, folder / "notes.txt"):
        with pytest.raises(InputError, match="choose a"):
            detector.save(target)
    assert (folder / "notes.txt").read_text() == "mine"
    (folder / "notes.txt").rename(folder / "scoring/notes.txt")
    with pytest.raises(InputError, match="scoring/notes.txt"):
        detector.save(folder)


def test_what_is_not_damage_is_not_called_so(folder, tmp_path, monkeypatch):
    def forbid(self):
        raise PermissionError(13, "Permission denied", str(self))

    with pytest.raises(InputError, match="isn't a saved detector"):
        Detector.load(tmp_path)
    monkeypatch.delitem(sys.modules, "srlood.ood.model.torch_classifier")
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match=r"^this needs torch.*\[train\]"):
        Detector.load(folder)
    (folder / "classifier/manifest.json").write_text('{"srlood_format": 99}')
    with pytest.raises(InputError, match="newer srlood"):
        Detector.load(folder)
    monkeypatch.setattr(Path, "read_bytes", forbid)
    with pytest.raises(InputError, match="no permission"):
        Detector.load(folder)


def test_detectors_pickle_before_fitting_and_after_predicting(detector):
    expected = detector.predict(TEXTS, explain=True)
    copy = pickle.loads(pickle.dumps(detector))
    pd.testing.assert_frame_equal(copy.predict(TEXTS, explain=True), expected)
    assert pickle.loads(pickle.dumps(Detector(reject_rate=0.1))).settings.reject_rate == 0.1

import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from conftest import SAMPLE
from sklearn.metrics import roc_auc_score

from srlood import Detector

SUPPORT, FAR = SAMPLE / "support.csv", SAMPLE / "far.csv"


def test_help_imports_nothing_heavy():
    code = "import sys, srlood.cli; print({'torch', 'pandas', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_fit_predict_and_calibrate_match_python(srlood, encoder, detector, far, tmp_path):
    model = tmp_path / "model"
    assert srlood("fit", SUPPORT, "--out", model, "--encoder", encoder, "--epochs", 2) == ""
    rows = pd.DataFrame(map(json.loads, srlood("predict", model, FAR).splitlines()))
    pd.testing.assert_frame_equal(rows, detector.predict(far))
    srlood("calibrate", model, FAR, "--reject-rate", 0.1, "--all-known")
    calibration = Detector.load(model).calibration
    assert (calibration.reject_rate, len(calibration.scores)) == (0.1, 100)


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_output_formats_and_formulas(srlood, saved, tmp_path, suffix):
    texts, output = ["=1+1", "", "@me where is it", "-5"], tmp_path / f"out{suffix}"
    (tmp_path / "in.txt").write_text("\n".join(texts))
    srlood("predict", saved, tmp_path / "in.txt", "--explain", "--output", output)
    if suffix == ".csv":
        table = pd.read_csv(output, keep_default_na=False)
        texts = ["'=1+1", "", "'@me where is it", "-5"]
    else:
        table = pd.read_json(output, lines=True) if suffix == ".jsonl" else pd.read_parquet(output)
    assert table["text"].tolist() == texts and table["is_ood"][1] and "nearest" in table


def test_evaluate_matches_scikit_learn_and_keeps_text_as_text(
    srlood, saved, detector, far, tmp_path
):
    attack = "<script>alert(1)</script>"
    known = pd.read_csv(SAMPLE / "near.csv").assign(label=detector.classes[0])
    known["text"] = attack + known["text"]
    known.to_csv(tmp_path / "test.csv")
    arguments = ["evaluate", saved, tmp_path / "test.csv", "--report", tmp_path / "r.html"]
    figures = json.loads(srlood(*arguments, "--ood", FAR, "--json"))
    result = detector.predict([*known["text"], *far])
    auroc = 100 * roc_auc_score([0] * 100 + [1] * 100, result["score"])
    assert figures["auroc"] == pytest.approx(auroc, abs=0.02)
    assert figures["known_rejected"] == result["is_ood"][:100].sum()
    assert figures["ood_accepted"] == 100 - result["is_ood"][100:].sum()
    assert figures["intervals"]["auroc"][0] <= auroc <= figures["intervals"]["auroc"][1]
    page = (tmp_path / "r.html").read_text()
    assert (
        "&lt;script&gt;" in page and "<script" not in page and "http" not in page.split("<body")[1]
    )
    table = srlood(*arguments)
    assert "accuracy" in table and "auroc" not in table


def test_roles(srlood, tmp_path):
    (tmp_path / "in.jsonl").write_text('{"text": "The dog chased a cat."}\n{"text": null}\n')
    assert list(map(json.loads, srlood("roles", tmp_path / "in.jsonl").splitlines())) == [
        {"text": "The dog chased a cat.", "a0": [[0, 7]], "v": [[8, 14]], "a1": [[15, 20]]},
        {"text": "", "a0": [], "v": [], "a1": []},
    ]


def test_bad_input_exits_with_one_line_and_loses_nothing(srlood, saved, tmp_path):
    mine = shutil.copyfile(FAR, tmp_path / "mine.csv")
    (tmp_path / "link.csv").symlink_to(mine)
    (tmp_path / "late.jsonl").write_text('{"text": "a"}\n' * 2100 + "oops\n")
    for arguments, message in [
        (["predict", saved, mine, "--output", tmp_path / "link.csv"], "apart"),
        (["predict", saved, mine, "--output", saved / "scoring/texts.parquet"], "apart"),
        (["predict", saved, tmp_path / "late.jsonl", "--output", mine], "line 2101"),
        (["predict", saved, tmp_path / "missing.csv"], "no such file"),
        (["predict", tmp_path, mine], "isn't a saved detector"),
        (["fit", SUPPORT, "--out", tmp_path], "aren't part of a detector"),
        (["fit", mine, "--out", tmp_path / "new"], "Columns found: 'text'"),
        (["fit", SUPPORT, "--out", tmp_path / "new", "--method", "best"], "'srlood'"),
        (["fit", SUPPORT, "--out", tmp_path / "new", "--encoder", tmp_path], "can't load"),
        (["evaluate", saved, SUPPORT, "--ood", mine, "--report", mine], "apart"),
        (["fit", SUPPORT, "--out", mine / "model"], "can't write"),
        (["calibrate", saved], "--reject-rate"),
    ]:
        error = srlood(*arguments, status=2).splitlines()[-1]
        assert error.startswith("error: ") and message in error
    assert mine.read_bytes() == FAR.read_bytes() and len(list(tmp_path.iterdir())) == 3

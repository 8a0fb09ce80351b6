"""The real slots pipeline, in a scratch repository, with tiny models."""

import json

import pytest
import yaml
from conftest import ROOT
from project import new_project
from seqeval.metrics import f1_score

from pipelines.slots.params import load_params
from research.reports.slots import markdown
from srlood import InputError, SlotTagger
from srlood.files.slot_files import read_words_and_tags

PIPELINE, PARAMS_FILE = "pipelines/slots/dvc.yaml", "pipelines/slots/params.yaml"
PARAMS = yaml.safe_load((ROOT / PARAMS_FILE).read_text())


def test_a_run_reports_and_only_what_changed_runs_again(tmp_path, encoder, infiller):
    project, run = new_project(tmp_path), PARAMS["run"]
    run = run | {"runs": [entry for entry in run["runs"] if entry["method"] != "light"]}
    run |= {"adapt": run["adapt"] | {"model": infiller}}
    run |= {"train": run["train"] | {"encoder": encoder, "epochs": 15, "learning_rate": 5e-3}}
    (tmp_path / PARAMS_FILE).write_text(yaml.safe_dump(PARAMS | {"run": run}))
    project.run("dvc", "repro", PIPELINE)

    summary = json.loads((tmp_path / "metrics/slots.json").read_text())["sample"]
    assert set(summary) == {"crf", "cmda"}
    assert set(summary["cmda"]) == {"f1", "f1_ov", "f1_noise", "f1_unseen_noise"}
    words, tags = read_words_and_tags(tmp_path / "data/sample/slots/test.conll")
    found = SlotTagger.load(tmp_path / "models/slots/sample-cmda-0").tag(words)
    assert 0 < summary["cmda"]["f1"] == pytest.approx(100 * f1_score(tags, found), abs=0.01)

    project.append("srlood/slots/evaluation.py")
    assert project.stale(PIPELINE) == {"evaluate"}


@pytest.mark.parametrize("preset", sorted(set(PARAMS) - {"datasets", "infill"}))
def test_every_preset_is_valid(preset, tmp_path):
    (tmp_path / "params.yaml").write_text(yaml.safe_dump(PARAMS | {"run": PARAMS[preset]}))
    params = load_params(tmp_path / "params.yaml")
    assert all(params.train_settings(run).method == run.method for run in params.runs)


def test_a_run_must_watch_what_it_reads(tmp_path):
    text = (ROOT / PARAMS_FILE).read_text().replace("reads: fillings", "reads: texts")
    (tmp_path / "params.yaml").write_text(text)
    with pytest.raises(InputError, match="reads: fillings"):
        load_params(tmp_path / "params.yaml")


def test_the_tables_set_our_gains_beside_the_papers():
    noisy = {("cmda", 0): 80, ("cmda", 1): 82, ("love", 0): 60}
    tables = markdown({("snips", *run): {"f1": 90, "f1_noise": f1} for run, f1 in noisy.items()})
    assert "| cmda | 90.0 ±0.0 |  | 81.0 ±1.4 |  | 2 |" in tables
    assert "| snips | f1_noise | love | +21.00 | +9.1 |" in tables

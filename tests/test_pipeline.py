"""The real DVC pipeline, in a scratch repository, with a tiny encoder."""

import json
import shutil

import pandas as pd
import pytest
import yaml
from conftest import ROOT
from project import new_project

from srlood import Detector, InputError
from srlood.ood.model.features import Features
from srlood.ood.scoring.decider import Decider
from stages.params import load_params

PARAMS = yaml.safe_load((ROOT / "params.yaml").read_text())
PRESETS = [name for name, block in PARAMS.items() if isinstance(block, dict) and "methods" in block]
EXPERIMENTS = ("python", "-m", "pipelines.experiments")


@pytest.fixture(scope="module")
def project(tmp_path_factory, encoder):
    project = new_project(tmp_path_factory.mktemp("project"))
    train = PARAMS["run"]["train"] | {"encoder": encoder, "epochs": 2}
    params = PARAMS | {"run": PARAMS["run"] | {"train": train}}
    (project.folder / "params.yaml").write_text(yaml.safe_dump(params))
    project.run("dvc", "repro")
    project.run("git", "add", ".")
    project.run("git", "commit", "-m", "Run")
    return project


def test_a_run_reports_and_a_second_one_runs_nothing(project):
    methods = project.summary()["support"]
    assert set(methods) == {"untuned", "ce", "srlood"}
    assert set(methods["srlood"]) == {"accuracy", "fused", "msp", "energy", "maha", "cosine"}
    assert set(methods["srlood"]["maha"]) == {"auroc", "far95"}
    assert project.stages_run("repro") == set()
    plots = json.loads(project.run("dvc", "plots", "show", "--json"))
    assert set(plots["data"]) == {"metrics/roc.csv", "metrics/scores.csv"}


def test_mask_prob_retrains_only_what_masks(project, tmp_path):
    project = project.copy(tmp_path / "copy")
    stages = project.stages_run("exp", "run", "-S", "mask_prob=0.5")
    assert ("train", "support-srlood-0") in stages
    assert {target for _, target in stages} == {"support-srlood-0", ""}
    changed = json.loads(project.run("dvc", "metrics", "diff", "--json"))["metrics/summary.json"]
    assert changed and all(name.startswith("support.srlood.") for name in changed)


def test_editing_a_scorer_retrains_nothing(project, tmp_path):
    project = project.copy(tmp_path / "copy")
    with (project.folder / "srlood/ood/scorers.py").open("a") as scorers:
        scorers.write("# edited\n")
    assert {stage for stage, _ in project.stages_run("repro")} == {"fit", "evaluate"}


def test_the_pipeline_and_detector_give_the_same_scores(project):
    run = project.folder / "models/support-srlood-0"
    train, validation, test = (
        pd.read_parquet(project.folder / f"data/texts/support/{split}.parquet")
        for split in ("train", "validation", "test")
    )
    features = Features.load(project.folder / "data/features/support-srlood-0/test.safetensors")
    scores, loaded = Decider.load(run / "scoring").score(features), Detector.load(run)
    fitted = Detector(**loaded.settings.model_dump())
    fitted.fit(train["text"], train["label"], (validation["text"], validation["label"]))
    for detector in (loaded, fitted):
        assert detector.predict(test["text"])["score"].tolist() == pytest.approx(scores, abs=1e-4)
    assert fitted.calibration.threshold == pytest.approx(loaded.calibration.threshold, abs=1e-4)


def test_training_and_fitting_never_read_test_or_ood_texts_and_repeat_exactly(project, tmp_path):
    blind = project.copy(tmp_path / "copy")
    for file in [*blind.folder.glob("data/*/*/test.*"), *blind.folder.glob("data/*/*/ood.*")]:
        file.unlink()
    shutil.rmtree(blind.folder / "models")
    for stage in ("train", "fit"):
        blind.run("python", "-m", f"stages.{stage}", "support-srlood-0")
    for file in ("classifier/tuned.safetensors", "scoring/calibration.json"):
        first, second = (p.folder / "models/support-srlood-0" / file for p in (project, blind))
        assert first.read_bytes() == second.read_bytes()


def test_workers_share_a_matrix_and_a_remote_shares_its_runs(project, tmp_path):
    first, second = project.copy(tmp_path / "first"), project.copy(tmp_path / "second")
    for machine in (first, second):
        machine.run("dvc", "remote", "add", "--local", "--default", "shared", tmp_path / "remote")
    matrix = ["-S", "run.seeds=[1,2]", "-S", "run.methods=[{name: proto, mask_key: no_mask}]"]
    output = first.run(*EXPERIMENTS, "spread", "run", "--devices", "cpu,cpu", *matrix)
    assert "stages.train" not in output  # the workers did it
    assert first.run("dvc", "queue", "status").count("Success") == 2
    assert "±" in (first.folder / "metrics/tables.md").read_text().split("## Accuracy")[1]

    first.run("dvc", "push", "--run-cache")
    assert second.stages_run("exp", "run", "--pull", *matrix) == {("report", "")}
    assert second.summary() == first.summary()


def test_the_sweep_gives_a_point_for_each_value(project, tmp_path):
    project = project.copy(tmp_path / "copy")
    shutil.copyfile(ROOT / "data/sample/support.csv", project.folder / "data/own/mine.csv")
    own_table = ["-S", "datasets.support.source=data/own/mine.csv"]
    project.run(
        *EXPERIMENTS, "sweep", "run", "--values", "0.3,0.7", "--devices", "cpu,cpu", *own_table
    )
    points = pd.read_csv(project.folder / "metrics/sweep.csv").query("line == 'maha'")
    assert points["mask_prob"].tolist() == [0.3, 0.7] and points["auroc"].nunique() == 2
    assert "mask_prob" in (project.folder / "dvc_plots/index.html").read_text()


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_is_valid(preset, tmp_path):
    (tmp_path / "params.yaml").write_text(yaml.safe_dump(PARAMS | {"run": PARAMS[preset]}))
    params = load_params(tmp_path / "params.yaml")
    assert all(params.train_settings(run).method == run.method for run in params.runs)
    assert preset != "paper" or len(params.runs) == 100


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("mask_prob: null", "mask_prob: 5", "mask_prob.*less than or equal to 1, not 5"),
        ("    epochs: 10", "    epoch: 10", "run.train.*'epoch'; did you mean epochs"),
        ("datasets: [support]", "datasets: [suport]", "'suport' isn't among"),
        ("srlood, mask_key: mask_prob", "srlood, mask_key: no_mask", "must be mask_prob"),
        ("data/sample/near.csv", "near.csv", "data/own"),
        ("    epochs: 10", "    seed: 10", "see methods, seeds"),
    ],
)
def test_bad_parameters_are_named(old, new, message, tmp_path):
    (tmp_path / "params.yaml").write_text((ROOT / "params.yaml").read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        load_params(tmp_path / "params.yaml")

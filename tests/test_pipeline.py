"""The real DVC pipeline, in a scratch repository, with a tiny encoder."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml
from conftest import ROOT
from project import new_project

from pipelines.experiments import worker_gpus
from research.data.benchmark import Benchmark, Caps
from research.data.logs import check_log, draw_trials
from research.params import checksum, write_checksums
from research.reports.results import measure_verdicts
from research.reports.traffic import FIGURES
from srlood import Detector, InputError
from srlood.ood.model.features import Features
from srlood.ood.scoring.decider import Decider
from srlood.persistence import read_part
from stages import download
from stages.params import load_params

PARAMS = yaml.safe_load((ROOT / "params.yaml").read_text())
PRESETS = [name for name, block in PARAMS.items() if isinstance(block, dict) and "methods" in block]
ENCODER = "models/own/tiny"
EXPERIMENTS = ("python", "-m", "pipelines.experiments")


@pytest.fixture(scope="module")
def project(tmp_path_factory, encoder):
    project = new_project(tmp_path_factory.mktemp("project"))
    shutil.copytree(encoder, project.folder / ENCODER)
    train = PARAMS["run"]["train"] | {"encoder": ENCODER, "epochs": 2}
    params = PARAMS | {"run": PARAMS["run"] | {"train": train}}
    (project.folder / "params.yaml").write_text(yaml.safe_dump(params))
    project.run("dvc", "repro")
    project.run("git", "add", ".")
    project.run("git", "commit", "-m", "Run")
    return project


def test_a_run_reports_and_a_second_one_runs_nothing(project):
    methods = project.summary()["support"]
    assert set(methods) == {"untuned", "spelling", "ce", "srlood"}
    assert set(methods["spelling"]) == {"habits"}
    assert set(methods["srlood"]) == {
        "accuracy",
        "kernel",
        "fused",
        "msp",
        "energy",
        "maha",
        "cosine",
    }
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
    project.append("srlood/ood/scoring/scorers.py")
    # Their other deps are unchanged, and nothing that comes before them is stale.
    assert project.stale() == {"fit", "evaluate"}


def test_roles_are_skipped_where_no_method_reads_them_and_that_retrains_nothing(project, tmp_path):
    project = project.copy(tmp_path / "copy")
    params = yaml.safe_load((project.folder / "params.yaml").read_text())
    params["run"]["methods"] = [{"name": "ce", "mask_key": "no_mask"}]
    (project.folder / "params.yaml").write_text(yaml.safe_dump(params))
    assert {stage for stage, _ in project.stages_run("repro", "train")} == {"checksum", "annotate"}
    assert not list(project.folder.glob("data/roles/*/*.parquet"))


def test_a_local_encoder_is_watched_by_its_contents(project, tmp_path):
    project = project.copy(tmp_path / "copy")
    project.append("models/own/unrelated.txt")
    assert project.stages_run("repro") == {("checksum", "")}
    project.append(f"{ENCODER}/config.json", "\n")
    project.run("dvc", "repro", "checksum")
    assert project.stale() == {"annotate", "train"}


def test_a_method_that_reads_roles_watches_those_that_it_learns_from(project):
    roles = project.folder / "data/roles/support"
    learnt = [checksum(roles / f"{split}.parquet") for split in ("train", "validation")]
    assert (roles / "srlood.txt").read_text().split() == learnt


def test_a_local_model_that_dvc_cannot_watch_is_named(tmp_path, encoder, caplog):
    write_checksums(tmp_path, encoder="sentence-transformers/all-MiniLM-L6-v2", archive=None)
    assert not caplog.text
    write_checksums(tmp_path, encoder=encoder)
    assert f"won't see {encoder} change: move it into models/own" in caplog.text


def test_a_checkpoint_is_named_after_all_that_training_depends_on(tmp_path, monkeypatch):
    params = load_params(ROOT / "params.yaml")
    shutil.copyfile(ROOT / "dvc.yaml", tmp_path / "dvc.yaml")
    monkeypatch.chdir(tmp_path)

    def renamed_by(file):
        before = params.checkpoint(params.runs[0])
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_text("new")
        return params.checkpoint(params.runs[0]) != before

    assert renamed_by("srlood/ood/model/deep/down.py")
    assert renamed_by("data/texts/support/train.parquet")
    assert renamed_by("data/roles/support/ce.txt")
    assert renamed_by("data/checksums/encoder.txt")
    assert not renamed_by("srlood/ood/model/deep/__pycache__/down.pyc")
    assert not renamed_by("srlood/ood/scoring/scorers.py")
    assert not renamed_by("data/texts/support/test.parquet")


def test_the_pipeline_and_detector_give_the_same_scores(project, monkeypatch):
    monkeypatch.chdir(project.folder)  # the encoder's path is relative
    run = project.folder / "models/support-srlood-0"
    train, validation, test = (
        pd.read_parquet(project.folder / f"data/texts/support/{split}.parquet")
        for split in ("train", "validation", "test")
    )
    features = Features.load(project.folder / "data/features/support-srlood-0/test.safetensors")
    loaded = Detector.load(run)
    scores = Decider.from_part(read_part(run / "scoring")).judge(features).scores
    fitted = Detector(**loaded.settings.model_dump())
    fitted.fit(train["text"], train["label"], (validation["text"], validation["label"]))
    for detector in (loaded, fitted):
        assert detector.predict(test["text"])["score"].tolist() == pytest.approx(scores, abs=1e-4)
    assert fitted.calibration.threshold == pytest.approx(loaded.calibration.threshold, abs=1e-4)


def test_training_and_fitting_never_read_test_or_ood_texts_and_repeat_exactly(project, tmp_path):
    blind = project.copy(tmp_path / "copy")
    for file in [*blind.folder.glob("data/*/*/test.*"), *blind.folder.glob("data/*/*/ood.*")]:
        file.unlink()
    shutil.rmtree(blind.folder / "models/support-srlood-0")
    for stage in ("train", "fit"):
        blind.run("python", "-m", f"stages.{stage}", "support-srlood-0")
    for file in ("classifier/tuned.safetensors", "scoring/calibration.json"):
        first, second = (p.folder / "models/support-srlood-0" / file for p in (project, blind))
        assert first.read_bytes() == second.read_bytes()


def test_workers_share_a_matrix_and_a_remote_shares_its_runs(project, tmp_path):
    first, second = project.copy(tmp_path / "first"), project.copy(tmp_path / "second")
    for machine in (first, second):
        machine.run("dvc", "remote", "add", "--local", "--default", "shared", tmp_path / "remote")
    matrix = ["-S", "run.seeds=[1,2]", "-S", "run.methods=[{name: instant, mask_key: no_mask}]"]
    output = first.run(*EXPERIMENTS, "spread", "run", "--devices", "cpu,cpu", *matrix)
    assert "stages.train" not in output  # the workers did it
    assert first.run("dvc", "queue", "status").count("Success") == 2
    assert "±" in (first.folder / "metrics/tables.md").read_text().split("## Accuracy")[1]

    train, validation, test = (
        pd.read_parquet(first.folder / f"data/texts/support/{split}.parquet")
        for split in ("train", "validation", "test")
    )
    table, run = (
        pd.concat([train, validation]),
        Detector.load(first.folder / "models/support-instant-1"),
    )
    fitted = Detector(encoder=str(first.folder / ENCODER), tune=False).fit(
        table["text"], table["label"]
    )
    pd.testing.assert_frame_equal(
        run.predict(test["text"]), fitted.predict(test["text"]), atol=1e-3
    )

    first.run("dvc", "push", "--run-cache")
    assert second.stages_run("exp", "run", "--pull", *matrix) == {("report", "")}
    assert second.summary() == first.summary()


def test_the_traffic_stage_agrees_with_a_detector_on_that_log(support, tmp_path, monkeypatch):
    project = new_project(tmp_path)  # with the default encoder: a random one's log teaches nothing
    monkeypatch.chdir(project.folder)
    support[::2].to_csv("data/own/train.csv")
    pd.concat([support[1::2], support[1::6]]).to_csv("data/own/test.csv")  # with repeats
    params = yaml.safe_load(Path("params.yaml").read_text())
    files = {"source": "data/own/train.csv", "test": "data/own/test.csv"}
    params["datasets"] = {
        "live": params["datasets"]["support"] | files | {"live_traffic": True, "shots": 10}
    }
    run = {"datasets": ["live"], "methods": [], "seeds": [0, 1], "mask_default": {}}
    params["run"] |= run | {"logs": {"live": ["unlabelled", "labelled"]}}
    Path("params.yaml").write_text(yaml.safe_dump(params))
    ran = {stage for stage, _ in project.stages_run("repro")}
    assert ran == {"checksum", "download", "annotate", "traffic", "report"}
    assert list(project.summary()["live"]) == ["no_log", "unlabelled", "labelled"]

    # The second draw, whose table respells other words than the first one's.
    pool, benchmark = pd.read_parquet("data/texts/live/pool.parquet"), params["datasets"]["live"]
    table, log, test = draw_trials(pool, Benchmark.parse(benchmark), "labelled", 1)[1]
    labels = log["label"].where(log["is_known"], "unknown").where(log["is_labelled"])
    logs = {"no_log": None, "unlabelled": log["text"], "labelled": (log["text"], labels)}
    stored = {
        t["method"]: t for t in json.loads(Path("data/results/traffic/live.json").read_text())
    }
    for name, traffic in logs.items():
        detector = Detector(tune=False)
        detector.fit(table["text"], table["label"], traffic=traffic)
        figures = measure_verdicts(test, detector.predict(test["text"]))
        edges = (result["histograms"]["edges"] for result in (figures, stored[name]))
        assert next(edges) == pytest.approx(next(edges), abs=1e-3)  # the range of the scores
        for key in FIGURES:
            assert figures[key] == pytest.approx(stored[name][key], abs=0.02), (name, key)
    assert len({trial["auroc"] for trial in stored.values()}) == 3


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


@pytest.mark.parametrize(
    ("devices", "setting", "gpus"),
    [
        (None, "auto", ["2", "3"]),
        (None, "cuda", ["2", "3"]),
        (None, "cpu", [""]),
        (None, "cuda:1", [None]),
        ("0,cpu", "auto", ["0", ""]),
        ("cpu,cpu", "cpu", ["", ""]),
        ("0,1", "cuda", ["0", "1"]),
    ],
)
def test_workers_follow_the_device_setting(devices, setting, gpus, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    assert worker_gpus(devices, setting) == gpus


@pytest.mark.parametrize(("devices", "setting"), [("0", "cpu"), ("cpu", "cuda"), ("0", "cuda:1")])
def test_devices_that_the_setting_rules_out_are_refused(devices, setting):
    with pytest.raises(InputError, match="conflicts with run.train.device"):
        worker_gpus(devices, setting)


def test_every_data_set_is_valid():
    for settings in PARAMS["datasets"].values():
        assert all((ROOT / file).is_file() for file in Benchmark.parse(settings).files)


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_is_valid(preset, tmp_path):
    (tmp_path / "params.yaml").write_text(yaml.safe_dump(PARAMS | {"run": PARAMS[preset]}))
    params = load_params(tmp_path / "params.yaml")
    assert all(params.train_settings(run).method == run.method for run in params.runs)
    Caps.parse(params.run.download)
    for dataset, logs in params.run.logs.items():
        for log in logs:
            check_log(Benchmark.parse(params.datasets[dataset]), log)
    assert preset != "paper" or len(params.runs) == 100


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("mask_prob: null", "mask_prob: 5", "mask_prob.*less than or equal to 1, not 5"),
        ("    epochs: 10", "    epoch: 10", "run.train.*'epoch'; did you mean epochs"),
        ("datasets: [support]", "datasets: [suport]", "'suport' isn't among"),
        ("srlood, mask_key: mask_prob", "srlood, mask_key: no_mask", "must be mask_prob"),
        ("data/sample/near.csv", "near.csv", "data/own"),
        ("csv, ood: [data", "csv, odd: [data", "datasets.support.*'odd'; did you mean ood"),
        ("download: {}", "download: {max_ood: 0}", "run.download: max_ood.*not 0"),
        ("logs: {}", "logs: {support: [standard]}", "needs `shots` or `live_traffic`"),
        ("logs: {}", "logs: {trec: [standard]}", "list it under `datasets`"),
        ("    epochs: 10", "    seed: 10", "see methods, seeds"),
    ],
)
def test_bad_parameters_are_named(old, new, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "params.yaml").write_text((ROOT / "params.yaml").read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        download.main(load_params(), "support")  # the first stage

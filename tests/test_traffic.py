"""Learning from a log, and what goes with it: `review` and `calibrate`."""

import json
import pickle
import tracemalloc
from copy import copy

import numpy as np
import pandas as pd
import pytest
from conftest import SAMPLE
from scipy import sparse
from sklearn.metrics import roc_auc_score
from test_instant import needs_mirror

from benchmarks.data import trials
from srlood import Detector, InputError, review
from srlood.ood import logs
from srlood.ood.model.features import Features, unit
from srlood.ood.scoring.calibration import Calibration, precise_threshold
from srlood.ood.scoring.decider import Decider, ScoringSettings
from srlood.ood.scoring.held_out import ScoringData
from srlood.ood.scoring.scorers import Examples
from srlood.ood.scoring.traffic import UNLABELLED, Traffic
from srlood.ood.scoring.traffic.diffusion import diffuse, excess_share

SECRET = "Zygmunt Quixby here, card 4929381776, my llama ate the invoice"


class World:
    """Overlapping classes of points, of which the first 12 are known."""

    def __init__(self):
        self.rng = np.random.default_rng(0)
        self.centres = self.rng.normal(size=(24, 10))
        self.axes = self.rng.normal(size=(10, 48))

    def draw(self, classes, each):
        labels = np.repeat(classes, each)
        points = (self.centres[labels] + 0.55 * self.rng.normal(size=(len(labels), 10))) @ self.axes
        points = unit(points + 1.2 * self.rng.normal(size=points.shape)).astype(np.float32)
        letters = self.rng.choice(list("abcdefghijklmnopqrstuvwxyz"), (len(labels), 12))
        texts, none = np.array(list(map("".join, letters)), object), points[:, :0]
        unread = np.zeros(len(labels), np.float32)
        return Examples(Features(texts, texts, unread, none, none, none, points, points), labels)

    def fit(self, table, log=None):
        traffic = None
        if log:
            ones = np.ones(len(log.labels), int)
            traffic = Traffic(log.features, UNLABELLED * ones, ones > 0, ones)
        return Decider.fit(ScoringData.of(table, traffic=traffic), ScoringSettings())


@pytest.mark.parametrize(
    ("logged", "most_errors"), [(range(12, 18), 0.6), (range(0), None), (range(18, 24), None)]
)
def test_a_log_removes_errors_on_its_unknown_classes_and_costs_nothing_on_others(
    logged, most_errors
):
    world = World()
    table, test = world.draw(range(12), 25), world.draw(range(18), 150)
    log = Examples.joined(world.draw(range(12), 120), world.draw(np.array(logged, int), 80))
    (plain, _), (decider, results) = world.fit(table), world.fit(table, log)
    before, after = (d.judge(test.features) for d in (plain, decider))
    old, new = (1 - roc_auc_score(test.labels >= 12, j.scores) for j in (before, after))
    assert new < (most_errors * old if most_errors else old + 0.005)
    assert np.array_equal(before.probabilities, after.probabilities)
    assert decider.rejects(after)[test.labels < 12].mean() == pytest.approx(0.05, abs=0.025)
    assert results.traffic.unknown_share == pytest.approx(np.mean(log.labels >= 12), abs=0.06)
    # A logged text isn't its own witness, so it is rejected no less than a new one.
    rejected = decider.rejects(decider.judge(log.features))[log.labels < 12]
    assert rejected.mean() == pytest.approx(0.05, abs=0.025)


def test_diffusion_approaches_its_closed_form():
    rng = np.random.default_rng(0)
    walk, values = rng.dirichlet(np.ones(20), 20), rng.random(20)
    exact = 0.15 * np.linalg.solve(np.eye(20) - 0.85 * walk, values)
    np.testing.assert_allclose(diffuse(sparse.csr_array(walk), values, 0.85), exact, atol=0.01)


def test_the_unknown_share_of_a_worked_example():
    known, log = np.arange(100.0), np.r_[np.arange(100.0), [500]]
    assert excess_share(log, known, 0.8, np.r_[np.ones(100), 25]) == pytest.approx(0.2)


def test_a_precision_threshold_is_the_best_that_brute_force_finds():
    rng = np.random.default_rng(0)
    for _ in range(20):
        scores = rng.integers(30, size=80).astype(float)
        is_right = rng.random(80) > scores / 40
        good = [t for t in scores if is_right[scores <= t].mean() >= 0.8]
        assert precise_threshold(scores, is_right, 0.8) == max(good)
        calibration = Calibration.at(max(good), scores[:25])
        assert np.array_equal(calibration.rejects(scores), scores > max(good))
    with pytest.raises(InputError, match="the best is 0.50"):
        precise_threshold(np.array([1.0, 2]), np.array([False, True]), 0.9)


def test_a_large_log_is_sampled_evenly_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(logs, "SAMPLED_ROWS", 2000)
    monkeypatch.setattr(logs, "MOST_TEXTS", 500)
    letters, digits = "abcdefghij", "0123456789"
    spelt, read = str.maketrans(digits, letters), str.maketrans(letters, digits)
    tracemalloc.start()
    texts = ("yo" if n % 2 else f"{n:0200}".translate(spelt) for n in range(100_000))
    sample = logs.sample_log(texts, "log")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    counts = sample.unlabelled.set_index("text")["count"]
    assert sample.rows == 100_000 and len(counts) == 500 and peak < 6e6  # the log has 12 MB
    assert counts["yo"] / counts.sum() == pytest.approx(0.5, abs=0.05)
    assert np.mean(
        [int(text.translate(read)) for text in counts.index.drop("yo")]
    ) == pytest.approx(5e4, rel=0.1)


@pytest.fixture(scope="module")
def table(support):
    return support[::3]


@pytest.fixture(scope="module")
def traffic(support, table, far):
    near = pd.read_csv(SAMPLE / "near.csv")["text"].tolist()
    unknown = pd.DataFrame({"text": [*near[:60], *far[:20]], "label": "unknown"})
    return pd.concat([support.drop(table.index), unknown]).sample(frac=1, random_state=0)


@pytest.fixture(scope="module")
def plain(table):
    return Detector().fit(table["text"], table["label"])


@pytest.fixture(scope="module")
def learnt(table, traffic):
    labelled = pd.concat([traffic[:150], pd.DataFrame({"text": [SECRET], "label": "unknown"})])
    log = pd.concat([labelled, traffic[150:].assign(label=None)])
    return Detector().fit(table["text"], table["label"], traffic=log)


def test_a_model_stores_no_text_of_its_traffic(learnt, table, traffic, tmp_path):
    learnt.save(tmp_path)
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("*/*")).lower()
    for word in ("zygmunt", "quixby", "4929381776"):
        assert word.encode() not in stored
    assert not any(text.lower().encode() in stored for text in traffic["text"] if len(text) > 30)
    kept = pd.read_parquet(tmp_path / "scoring/texts.parquet")["text"]
    assert set(kept) <= set(table["text"])
    texts = [*traffic["text"][140:160], SECRET, ""]
    for loaded in (Detector.load(tmp_path), pickle.loads(pickle.dumps(learnt))):
        pd.testing.assert_frame_equal(loaded.predict(texts), learnt.predict(texts))


def test_labelled_traffic_is_learnt_and_sets_the_threshold(learnt, table, traffic):
    given = pd.concat([table, traffic[:150]])
    found, is_known = learnt.predict(given["text"]), given["label"] != "unknown"
    assert found["is_ood"].equals(~is_known)
    assert (found["label"] == given["label"])[is_known].all()
    summary = learnt.summary.traffic
    assert summary.sets_threshold and len(learnt.calibration.scores) == summary.fair_known > 100
    assert "by its labels" in str(learnt.summary) and learnt.decider.graph


def test_a_text_is_still_judged_alone(learnt, far):
    texts = ["has it been sent off yet", *far[50:55]]
    alone = [learnt.predict([text])["score"][0] for text in texts]
    np.testing.assert_allclose(learnt.predict(texts)["score"], alone, atol=1e-3)


@pytest.mark.parametrize(
    "log", [[], ["", " "], ["hello"] * 500, [f"where is order {n}" for n in range(200)]]
)
def test_a_log_with_nothing_to_teach_changes_nothing(table, plain, far, log):
    detector = Detector().fit(table["text"], table["label"], traffic=log)
    pd.testing.assert_frame_equal(detector.predict(far[:20]), plain.predict(far[:20]))


def test_bad_traffic_is_named(table):
    def fit(traffic, **settings):
        Detector(**settings).fit(table["text"], table["label"], traffic=traffic)

    with pytest.raises(InputError, match=r"no class of the table: 'trak_order' \(1\)"):
        fit((["where is it", "hi"], ["trak_order", None]))
    with pytest.raises(InputError, match="a list or one column"):
        fit("log.csv")
    with pytest.raises(InputError, match="column named text"):
        fit(pd.DataFrame({"message": ["hi"]}))
    with pytest.raises(InputError, match="maha can't learn"):
        fit(["hi"], scorer="maha")


def test_a_tuned_model_learns_from_a_log_too(encoder, table, traffic):
    log = pd.concat([traffic[:100], traffic[100:].assign(label=None)])
    detector = Detector(encoder=encoder, epochs=1).fit(table["text"], table["label"], traffic=log)
    assert detector.decider.graph and detector.summary.traffic.sets_threshold
    assert detector.predict(log["text"][:100])["is_ood"].equals(log["label"][:100] == "unknown")


def test_the_loop_from_review_to_fit(srlood, plain, table, traffic, tmp_path):
    log, todo, model = (tmp_path / name for name in ("log.txt", "todo.csv", "model"))
    truth = dict(zip(traffic["text"], traffic["label"], strict=True)) | {"=1+1 please": "unknown"}
    log.write_text("\n".join([*truth, *table["text"], *["=1+1 please"] * 300]))
    table.to_csv(tmp_path / "train.csv")
    plain.save(model)
    srlood("review", model, log, "--output", todo, "--count", 120)
    assert "may hold your labels" in srlood("review", model, log, "--output", todo, status=2)
    sheet = pd.read_csv(todo)
    assert len(sheet) == sheet["text"].nunique() == 120 and sheet["label"].isna().all()
    assert "'=1+1 please" in set(sheet["text"]) and set(sheet["sample"]) == {"random", "chosen"}
    sheet["label"] = sheet["text"].str.removeprefix("'").map(truth)
    found = plain.predict(sheet["text"].str.removeprefix("'"))
    assert sheet["suggestion"].tolist() == found["label"].mask(found["is_ood"], "unknown").tolist()
    sheet.to_csv(todo, index=False)

    srlood("fit", tmp_path / "train.csv", "--out", model, "--traffic", log, "--traffic", todo)
    detector = Detector.load(model)
    fair = sheet.query("sample == 'random' and label != 'unknown'")
    assert len(fair) - 2 <= len(detector.calibration.scores) <= len(fair)
    assert not set(review(detector, list(truth), 300)["text"]) & set(sheet["text"])


def test_the_random_rows_of_a_review_ignore_the_scores(plain, learnt, traffic):
    first, second = (review(d, traffic["text"][150:], 90) for d in (plain, learnt))
    assert first["text"][:30].equals(second["text"][:30])


def test_calibrate_refuses_a_log_with_unknown_texts(srlood, plain, traffic, tmp_path):
    plain.save(model := tmp_path / "model")
    before = (model / "scoring/calibration.json").read_bytes()
    traffic[["text"]].to_csv(tmp_path / "log.csv")
    assert "nothing was changed" in srlood("calibrate", model, tmp_path / "log.csv", status=2)
    assert "labelled traffic" in srlood(
        "calibrate", model, tmp_path / "log.csv", "--precision", 0.9, status=2
    )
    assert (model / "scoring/calibration.json").read_bytes() == before


def test_a_few_unknown_texts_never_loosen_the_threshold(plain, traffic, far):
    known = traffic.query("label != 'unknown'")["text"].tolist()
    for count in (0, 4):
        detector = copy(plain).calibrate(known + far[:count])
        assert detector.calibration.threshold <= plain.calibration.threshold


def test_a_precision_holds_on_its_texts_and_both_errors_are_shown(srlood, plain, traffic, tmp_path):
    plain.save(model := tmp_path / "model")
    traffic.replace("unknown", "n/a").to_csv(file := tmp_path / "labelled.csv")
    srlood("calibrate", model, file, "--precision", 0.8, "--ood-label", "n/a")
    found = pd.DataFrame(map(json.loads, srlood("predict", model, file).splitlines()))
    answered = ~found["is_ood"].to_numpy()
    is_right = found["label"].to_numpy() == traffic["label"].to_numpy()
    assert is_right[answered].mean() == pytest.approx(0.8, abs=0.01)
    figures = copy(plain).calibrate(traffic, precision=0.8).summary.figures
    is_unknown = traffic["label"].to_numpy() == "unknown"
    assert figures["traffic answered"][1] == pytest.approx(100 * answered.mean(), abs=0.5)
    accepted = ~plain.predict(traffic["text"])["is_ood"][is_unknown]
    assert figures["unknown texts accepted"][0] == pytest.approx(100 * accepted.mean())


def test_learnt_traffic_calibrates_by_its_verdicts_from_before(learnt, traffic):
    again = copy(learnt).calibrate(traffic[:150])
    assert again.calibration.threshold == pytest.approx(learnt.calibration.threshold)


@needs_mirror
def test_a_log_removes_most_errors_on_banking():
    ((table, log, test),) = trials("banking_10shot", "standard", 0)
    plain, learnt = (
        Detector().fit(table["text"], table["label"], traffic=traffic)
        for traffic in (None, log["text"])
    )
    before, after = (d.evaluate(test["text"], test["label"]) for d in (plain, learnt))
    assert 100 - after["auroc"] < 0.4 * (100 - before["auroc"])


def test_validation_texts_are_never_learnt_as_traffic(table, support):
    held_out = support[1::3]
    options = {"validation": (held_out["text"], held_out["label"])}
    alone, both = (
        Detector().fit(table["text"], table["label"], traffic=traffic, **options)
        for traffic in (None, held_out.assign(sample="chosen"))
    )
    assert both.calibration.threshold == alone.calibration.threshold


def test_chosen_rows_and_copies_of_the_table_never_set_the_threshold(table, plain, traffic):
    log = pd.concat([traffic[:100].assign(sample="chosen"), table, *[table[:1]] * 50])
    detector = Detector().fit(table["text"], table["label"], traffic=log)
    assert detector.summary.texts == len(table) and detector.summary.traffic.fair_known == 0
    assert len(detector.calibration.scores) == len(plain.calibration.scores)


def test_traffic_can_set_a_rate_that_the_table_cannot(table, plain, traffic):
    detector = Detector(reject_rate=0.005).fit(table["text"], table["label"], traffic=traffic)
    assert detector.summary.traffic.sets_threshold
    with pytest.raises(InputError, match="too few to check these against"):
        copy(plain).calibrate(traffic["text"], reject_rate=0.005)


def test_learnt_traffic_is_flagged_by_evaluate_and_a_precision_is_not_kept(learnt, traffic):
    rows = traffic[:150]
    assert "flatters" in learnt.evaluate(rows["text"], rows["label"]).caveat
    assert copy(learnt).calibrate(rows, precision=0.9).settings.reject_rate == 0.05
    with pytest.raises(InputError, match="'trak_order'"):
        copy(learnt).calibrate(rows.replace("track_order", "trak_order"), precision=0.9)


def test_a_catch_all_class_and_unknown_traffic_keep_the_rate(table, traffic, far):
    table = pd.concat([table, pd.DataFrame({"text": far[-15:], "label": "out_of_scope"})])
    detector = Detector().fit(table["text"], table["label"], traffic=traffic[:250])
    assert detector.summary.reject_rate == 5 and "It accepts" in str(detector.summary)
    assert detector.predict(far[-15:])["is_ood"].all()
    assert (
        detector.predict(traffic[250:].query("label != 'unknown'")["text"])["is_ood"].mean() < 0.1
    )


def test_labels_of_one_kind_do_not_decide_the_unknown_share(table, traffic):
    log = traffic.assign(label=traffic["label"].where(traffic["label"] == "unknown"))
    summary = Detector().fit(table["text"], table["label"], traffic=log).summary.traffic
    assert summary.unknown_share == pytest.approx(100 * log["label"].notna().mean(), abs=8)

import json

import numpy as np
import pandas as pd
import pytest
from conftest import SAMPLE
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from srlood import Detector, InputError, discover
from srlood.ood import discovery
from srlood.ood.model.features import unit


@pytest.mark.parametrize("groups", [2, 7])
def test_the_number_of_groups_is_found_and_points_beyond_the_sample_join(groups, monkeypatch):
    monkeypatch.setattr(discovery, "TREE_POINTS", 200)
    points, truth = make_blobs(600, 16, centers=groups, random_state=0)
    points = unit(points)
    assert adjusted_rand_score(truth, discovery.cluster(points)) == 1
    assert len(set(discovery.cluster(points, 3))) == 3


@pytest.mark.parametrize("size", [1, 2, 5, 6])
def test_a_few_points_are_enough(size):
    points = unit(np.random.default_rng(0).normal(size=(size, 4)))
    assert len(discovery.cluster(points)) == len(discovery.cluster(points, 9)) == size
    assert len(set(discovery.cluster(points, 2))) == min(size, 2)
    assert len(set(discovery.cluster(points, 9))) == size


def test_a_common_class_stays_whole_beside_rare_ones():
    points, truth = make_blobs([400, 100, 30, 20, 15], 32, cluster_std=4, random_state=0)
    assert adjusted_rand_score(truth, discovery.cluster(unit(points))) == 1


@pytest.mark.parametrize("count", [None, 5])
def test_texts_that_the_encoder_cannot_tell_apart_stay_together(count):
    points = np.eye(2, dtype=np.float32)[[0, 1] * 20]
    assert adjusted_rand_score([0, 1] * 20, discovery.cluster(points, count)) == 1
    assert set(discovery.cluster(points[::2], count)) == {0}


def test_groups_are_described_and_their_labels_teach_a_new_detector(
    srlood, real, encoder, tmp_path
):
    real.save(saved := tmp_path / "saved")
    things = ["a violin", "the drums", "a flute", "the harp", "a cello", "the tuba"]
    texts = [
        f"@{who} plays {thing} superbly" for who in ("Mozart", "Bach", "Zoë") for thing in things
    ]
    texts += [f"{n} volcanoes erupted zzz 火山 {n}" for n in range(12)]
    texts += [texts[0].upper(), ""]
    (tmp_path / "log.txt").write_text("\n".join(texts) + "\n")
    arguments = [
        "discover",
        saved,
        tmp_path / "log.txt",
        "--groups",
        2,
        "--output",
        tmp_path / "new.csv",
    ]
    found = json.loads(srlood(*arguments, "--json"))

    rejected = real.predict(texts[:-1]).query("is_ood")["text"]
    assert (found["texts"], found["rejected"]) == (len(texts), len(rejected))
    verbs = {candidate["verbs"][0]: candidate for candidate in found["candidates"]}
    assert set(verbs) == {"plays", "erupted"} and set(verbs["plays"]["phrases"]) <= set(things)
    table = pd.read_csv(tmp_path / "new.csv")
    assert table["label"].isna().all() and table["count"].sum() == len(rejected)

    table["label"] = table["group"].map({verbs["plays"]["group"]: "music"})
    table.to_csv(tmp_path / "new.csv")
    assert "may hold your labels" in srlood(*arguments, status=2)
    pd.read_csv(SAMPLE / "support.csv", header=0, names=["a", "b"]).to_csv(tmp_path / "old.csv")
    files = [
        tmp_path / "old.csv",
        tmp_path / "new.csv",
        "--text-column",
        "a",
        "--label-column",
        "b",
    ]
    srlood("fit", *files, "--out", tmp_path / "model", "--encoder", encoder, "--epochs", 1)
    taught = Detector.load(tmp_path / "model")
    assert set(taught.classes) == {*real.classes, "music"}
    assert set(taught.fitted_texts["text"]) & set(texts)


def test_nothing_rejected_and_bad_input(detector):
    found = discover(detector, iter(detector.fitted_texts["text"][:3]))
    assert found.table.empty and repr(found) == "0 of 3 texts rejected"
    for texts, groups in (("one text", None), (["a"], 0)):
        with pytest.raises(InputError):
            discover(detector, texts, groups)

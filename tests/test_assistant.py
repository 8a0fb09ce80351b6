"""One model for intents, rejection and slots."""

import json
import pickle
import shutil
import sys
from collections import Counter
from copy import copy
from dataclasses import replace

import pandas as pd
import pytest
from conftest import ROOT

from srlood import Detector, InputError, SlotTagger
from srlood.files.examples import read_examples

PROJECT = ROOT / "data/rasa-sample"


@pytest.fixture(scope="module")
def examples():
    return read_examples(PROJECT)


@pytest.fixture(scope="module")
def joined(encoder, examples, tmp_path_factory):
    texts, labels, slots, synonyms = examples
    detector = Detector(encoder=encoder, tune=False)
    detector.fit(texts, labels, slots=slots, synonyms=synonyms)
    detector.save(folder := tmp_path_factory.mktemp("joined") / "model")
    return detector, folder


def spans(slots):
    return {(slot["type"], slot["start"], slot["end"]) for slot in slots}


def test_evaluate_counts_what_predict_gives(srlood, joined, examples):
    texts, labels, slots, _ = examples
    found = pd.DataFrame(joined[0].predict_records(texts)).assign(truth=labels, marked=slots)
    found = found[found["truth"] != "out_of_scope"]
    ours, theirs = found["slots"].map(spans), found["marked"].map(spans)
    right = sum(len(a & b) for a, b in zip(ours, theirs, strict=True))
    f1 = 200 * right / (ours.map(len).sum() + theirs.map(len).sum())
    figures = json.loads(srlood("evaluate", joined[1], PROJECT, "--json"))
    assert right and figures["slot_f1"] == pytest.approx(f1, abs=0.01)
    is_whole = (ours == theirs) & (found["label"] == found["truth"])
    assert figures["whole_sentences"] == pytest.approx(100 * is_whole.mean(), abs=0.01)


def test_slots_are_saved_pickled_and_kept_by_calibrate(srlood, joined, examples, tmp_path):
    detector, texts = joined[0], examples.texts[::5]
    shutil.copytree(joined[1], model := tmp_path / "model")
    srlood("calibrate", model, "--reject-rate", 0.2)
    expected = detector.predict(texts)["slots"].map(spans)
    assert expected.map(len).sum()
    for other in (Detector.load(model), pickle.loads(pickle.dumps(detector))):
        assert other.predict(texts)["slots"].map(spans).equals(expected)


def test_a_folder_with_another_tagger_or_none_is_refused(encoder, joined, examples, tmp_path):
    shutil.copytree(joined[1], model := tmp_path / "model")
    shutil.rmtree(model / "slots")
    with pytest.raises(InputError, match="incomplete"):
        Detector.load(model)
    other = SlotTagger(encoder=encoder, epochs=1).fit_texts(examples.texts, examples.slots)
    other.save(tmp_path / "tagger")
    shutil.move(tmp_path / "tagger/slots", model)
    with pytest.raises(InputError, match="mixes the files of two models"):
        Detector.load(model)


def test_without_torch_slots_are_refused_or_left_out(srlood, joined, monkeypatch, tmp_path):
    shutil.copytree(joined[1], model := tmp_path / "model")
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "transformers", None)
        assert "--no-slots" in srlood("fit", PROJECT, "--out", model, status=2)
        srlood("fit", PROJECT, "--out", model, "--no-slots")
    assert "slots" not in Detector.load(model).predict(["hello"]) and not (model / "slots").exists()


def test_slots_settle_doubtful_labels_and_change_no_rejection(joined, examples, support):
    detector, finder = copy(joined[0]), joined[0].tagger.finder
    assert finder.intent_sizes == Counter(examples.labels)
    texts = [*examples.texts, *(f"{text} with two large pizzas" for text in support["text"][::4])]
    detector.tagger = None
    alone, odds = detector.predict(texts), detector.predict_proba(texts)

    def with_sizes(size):
        sizes = dict.fromkeys(detector.classes, size)
        detector.tagger = SlotTagger.of(replace(finder, intent_sizes=sizes))
        return detector.predict(texts)

    pd.testing.assert_frame_equal(with_sizes(10).drop(columns="slots"), alone)
    found = with_sizes(200)
    pd.testing.assert_frame_equal(found[["score", "is_ood"]], alone[["score", "is_ood"]])
    assert found["label"].equals(detector.predict_proba(texts).idxmax(axis=1))
    changed = found.index[found["label"] != alone["label"]]
    assert len(changed) > 3 and changed.min() >= len(examples.texts)
    assert (found["label"][changed] == "order_pizza").mean() > 0.5
    assert all(20 * odds.loc[row, found["label"][row]] > odds.loc[row].max() for row in changed)

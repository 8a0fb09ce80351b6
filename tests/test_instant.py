"""The default detector, with the default encoder: what it learns, promises and says."""

import json
import logging
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT, SAMPLE
from scipy.stats import beta

from benchmarks import hard_tables, quality
from benchmarks.data import tables
from srlood import Detector, InputError, audit
from srlood.ood import fitting
from srlood.ood.model.train import untrained_classifier
from srlood.text import duplicate_key

CASES = ROOT / "tests/cases"
needs_mirror = pytest.mark.skipif("SRLOOD_MIRROR" not in os.environ, reason="needs SRLOOD_MIRROR")


def case(name):
    return pd.read_csv(CASES / f"{name}.csv")


def fitted(table, **options):
    return Detector().fit(table["text"], table["label"], **options)


def test_the_commands_need_no_torch(tmp_path, real, far):
    def run(*arguments):
        code = "import sys; sys.modules['torch'] = None; from srlood.cli import main; main()"
        return subprocess.run(
            [sys.executable, "-c", code, *arguments], capture_output=True, text=True
        )

    said = run("fit", SAMPLE / "support.csv", "--out", tmp_path).stderr
    for words in ("without fine-tuning", "cross-validated accuracy", "weakest", "like the table's"):
        assert words in said
    done = run("predict", tmp_path, SAMPLE / "far.csv", "--explain")
    rows, expected = pd.DataFrame(map(json.loads, done.stdout.splitlines())), real.predict(far)
    pd.testing.assert_frame_equal(rows[expected.columns], expected)
    assert "[train]" in done.stderr and len(rows["nearest"][0]) == 3


def test_the_graph_gives_the_features_that_torch_gives(real, support):
    table = support[::40]
    in_torch = untrained_classifier(support, real.classifier.settings).features_of(table)
    for ours, theirs in zip(real.classifier.features_of(table)[2:], in_torch[2:], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_batch_mates_and_spelling_change_nothing(real):
    spellings = ["What is an atom ?", "What is an atom?", " WHAT IS  AN ATOM?! "]
    together = real.predict(["my order never came and " * 80, *spellings])["score"][1:]
    np.testing.assert_allclose(together, real.predict(spellings[:1])["score"][0], atol=1e-4)


@pytest.mark.parametrize("settings", [{}, {"epochs": 1}])
def test_every_row_is_learnt_tuned_or_not(settings):
    table = pd.concat([case("own-examples-missed"), *[case("own-examples-missed")[:1]] * 40])
    found = Detector(**settings).fit(table["text"], table["label"]).predict(table["text"])
    assert found["label"].tolist() == table["label"].tolist() and not found["is_ood"].any()


def test_given_validation_texts_set_the_threshold_and_are_not_learnt(support):
    held_out = support[::4]
    detector = fitted(
        support.drop(held_out.index), validation=(held_out["text"], held_out["label"])
    )
    scores = np.sort(detector.predict(held_out["text"])["score"])
    np.testing.assert_allclose(detector.calibration.scores, scores, atol=1e-4)
    assert len(detector.usable(held_out["text"].tolist())) == len(held_out)


def test_the_rate_and_accuracy_hold_for_new_texts_and_for_templates(support):
    """Five folds, with each training text four times under another order number."""
    rng, verdicts, promised = np.random.default_rng(0), [], []

    def numbered(table):
        return table.assign(text=[f"{t} order {rng.integers(10**4, 10**5)}" for t in table["text"]])

    for fold in range(5):
        test = numbered(support[fold::5])
        detector = fitted(pd.concat(numbered(support.drop(test.index)) for _ in range(4)))
        verdicts.append(detector.predict(test["text"]).assign(truth=test["label"]))
        promised.append(detector.summary.accuracy)
    found = pd.concat(verdicts)
    assert 0.02 <= found["is_ood"].mean() <= 0.08
    assert 100 * (found["label"] == found["truth"]).mean() == pytest.approx(
        np.mean(promised), abs=4
    )


def test_fillings_of_learnt_templates_never_set_the_threshold(support):
    table = pd.concat(support[::2].assign(text=support["text"] + f" no. {n}") for n in range(3))
    copies = "Hi there, " + table["text"][:200].str.replace("no. 0", "no. 77")
    plain, validated = fitted(table), fitted(table, validation=(copies, table["label"][:200]))
    assert validated.calibration.threshold == plain.calibration.threshold
    with pytest.raises(InputError, match="worded otherwise"):
        plain.calibrate(copies)


def test_calibrate_leaves_out_texts_labelled_as_unknown(srlood, support, far, tmp_path):
    known = support[::2]
    fitted(support[1::2]).save(model := tmp_path / "model")
    pd.concat([known, pd.DataFrame({"text": far, "label": "NONE"})]).to_csv(tmp_path / "log.csv")
    expected = Detector.load(model).calibrate(known["text"], all_known=True).calibration.threshold
    srlood("calibrate", model, tmp_path / "log.csv")
    assert Detector.load(model).calibration.threshold == pytest.approx(expected)


def test_classes_of_one_template_accept_new_wordings(caplog):
    stems = {"a": "where is my parcel", "b": "cancel my order", "c": "change my password"}
    rows = [(f"{stem} {n}", label) for label, stem in stems.items() for n in range(5)]
    detector = fitted(pd.DataFrame(rows, columns=["text", "label"]))
    texts = ["where has my parcel got to", "please cancel that order", "who won the World Cup"]
    assert detector.predict(texts)["is_ood"].tolist() == [False, False, True]
    assert "the reject rate is a guess" in caplog.text


def test_what_a_catch_all_takes_counts_in_the_summary(support):
    table = support.assign(label=support["label"].where(support.index % 3 > 0, "other"))
    summary = fitted(table).summary
    assert summary.reject_rate > 15 and summary.accuracy < 70


def test_texts_that_differ_by_a_greeting_keep_their_labels(support):
    added = pd.DataFrame(
        {"text": ["hello, how are you", "how are you"], "label": support["label"][:41:40].tolist()}
    )
    assert (
        fitted(pd.concat([support, added])).predict(added["text"])["label"].tolist()
        == added["label"].tolist()
    )


def test_the_summary_has_the_rates_interval(real):
    count = len(real.calibration.scores)
    rank = (count + 1) // 20
    assert real.summary.interval == pytest.approx(
        100 * np.array(beta(rank, count + 1 - rank).interval(0.95))
    )
    assert list(real.summary.weakest.values()) == sorted(real.summary.weakest.values())


@pytest.mark.parametrize(("classes", "each"), [(2, 3), (5, 8)])
def test_tiny_tables_give_a_model(support, far, classes, each):
    detector = fitted(support[: 40 * classes].groupby("label").head(each))
    known = support[: 40 * classes].groupby("label").tail(20)
    figures = detector.evaluate(known["text"], known["label"], far)
    assert figures["auroc"] > 90 and figures["ood_accepted"] < 50 and figures["known_rejected"] < 30


def test_a_strict_rate_that_a_table_cannot_keep_is_refused(support):
    with pytest.raises(InputError, match="at least 99 .* there are 20"):
        Detector(reject_rate=0.01).fit(support["text"][30:50], support["label"][30:50])


def test_a_readable_class_name_is_an_example():
    texts = ["one", "two", "three", "four", "five", "six"]
    detector = Detector().fit(texts, ["weather_forecast"] * 3 + ["OrderPizza"] * 3)
    found = detector.predict(["order a pizza", "the weather forecast, please"])
    assert found["label"].tolist() == ["OrderPizza", "weather_forecast"]


def test_a_catch_all_class_is_named_in_the_label_and_rejected(caplog, tmp_path):
    table, asked = case("out-of-scope-label"), ["sing a song", "who is the prime minister"]
    fitted(table).save(tmp_path)
    assert "'out_of_scope' counts as" in caplog.text and "--no-catch-all" in caplog.text
    detector = Detector.load(tmp_path)
    found = detector.predict([*asked, "recommend a book"])
    assert found["is_ood"].all() and set(found["label"]) == {"out_of_scope"}
    figures = detector.evaluate(table["text"], table["label"])
    assert (figures["known_texts"], figures["ood_texts"], figures["ood_accepted"]) == (60, 12, 0)
    ordinary = fitted(table, catch_all=False).predict(table["text"])
    assert "out_of_scope" in set(ordinary["label"]) and not ordinary["is_ood"].any()


def test_a_class_against_a_catch_all_is_enough(support, far):
    table = pd.concat([support[:40], pd.DataFrame({"text": far[::2], "label": "Other"})])
    assert fitted(table).predict(far[1::2])["is_ood"].mean() > 0.9


def test_unknown_examples_help_and_are_never_a_label(srlood, support, tmp_path):
    near, test = pd.read_csv(SAMPLE / "near.csv")["text"], support[::4]
    table = pd.concat([support.drop(test.index), pd.DataFrame({"text": near[::2], "label": "X"})])
    plain, taught = fitted(table[:300]), fitted(table[:300], ood=near[::2])
    before, after = (d.evaluate(test["text"], test["label"], near[1::2]) for d in (plain, taught))
    assert after["auroc"] > before["auroc"] + 1 and taught.classes == plain.classes

    assert "50 of the unknown" in str(taught.evaluate(test["text"], test["label"], near))

    table.to_csv(file := tmp_path / "table.csv")
    srlood("fit", file, "--out", model := tmp_path / "model", "--ood-label", "x")
    pd.testing.assert_frame_equal(Detector.load(model).predict(near), taught.predict(near))
    known = table["label"].iloc[0]
    figures = json.loads(srlood("evaluate", model, file, "--ood-label", known, "--json"))
    assert figures["ood_texts"] == 50 + 30
    assert "no row has" in srlood("fit", file, "--out", model, "--ood-label", "y", status=2)


def test_emoji_and_thai_are_told_apart(caplog):
    found = fitted(case("emoji-all-alike")).predict(["👍", "👎", "🍕", "สวัสดี"])
    assert found["label"][:2].tolist() == ["agree", "refuse"]
    assert found["is_ood"].tolist() == [False, False, True, True]
    stems = {"a": "ยกเลิกคำสั่งซื้อ", "b": "พัสดุอยู่ที่ไหน"}
    ends = ["ครับ", "ค่ะ", "หน่อย", "ได้ไหม", "ด่วน", "นะ"]
    table = pd.DataFrame(
        [(s + e, n) for n, s in stems.items() for e in ends], columns=["text", "label"]
    )
    found = fitted(table).predict([f"ช่วย{stem}" for stem in stems.values()])
    assert found["label"].tolist() == ["a", "b"] and "multilingual" in caplog.text


def test_a_slip_a_greeting_or_a_signature_changes_nothing(real):
    text = "has my package been dispatched yet"
    messy = [
        text.replace("package", "pakcage"),
        f"Hi there, {text}",
        f"{text}? Kind regards, Ann Lee",
    ]
    found = real.predict([text, *messy])
    assert np.ptp(found["score"]) < 1e-4 and found["text"][1:].tolist() == messy


def test_a_negated_order_is_rejected_unless_its_class_has_such_orders():
    rows = {
        "taxi": ["book a taxi", "get me a cab", "I need a ride", "call a car to the station"],
        "card": ["I did not receive my card", "where is my card", "my card never came"],
    }
    table = pd.DataFrame([(t, n) for n in rows for t in rows[n]], columns=["text", "label"])
    texts = ["book a taxi now", "Don't book a taxi", "dont receive my card"]
    assert fitted(table).predict(texts)["is_ood"].tolist() == [False, True, False]
    table.loc[len(table)] = "do not forget my cab", "taxi"
    assert fitted(table).predict(texts)["is_ood"][1]
    table.loc[len(table)] = "do not keep the taxi waiting", "taxi"
    assert not fitted(table).predict(texts)["is_ood"][1]


def test_marks_with_a_meaning_make_texts_distinct():
    texts = ["C++", "C#", "C", "1.50", "150", "15.0", "-5", "5"]
    assert len(set(map(duplicate_key, texts))) == len(texts)
    assert duplicate_key("Is n't it 1.50 ?") == duplicate_key("isn't it 1.50")
    detector = Detector().fit(
        [f"{w} {n}" for n in ("C++", "C#") for w in ("learn", "use", "in")], [0] * 3 + [1] * 3
    )
    assert detector.predict(["teach me C++", "teach me C#"])["label"].tolist() == [0, 1]


def test_rankings_and_probabilities_agree_with_the_verdict(real, far):
    texts = pd.Series(far[:9], list("abcdefghi"))
    found, probabilities = real.predict(texts, top_k=3), real.predict_proba(texts)
    assert list(probabilities) == real.classes
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    for name, row in found.iterrows():
        best = probabilities.loc[name].nlargest(3)
        assert row["ranking"] == [{"label": n, "confidence": p} for n, p in best.items()]
        assert row["ranking"][0] == {"label": row["label"], "confidence": row["confidence"]}
    assert len(real.predict(far[:1], top_k=99)["ranking"][0]) == len(real.classes)
    with pytest.raises(InputError, match="top_k"):
        real.predict(far, top_k=0)


def test_fit_and_audit_name_a_text_under_two_labels(srlood, caplog):
    fitted(case("one-text-two-labels"))
    texts = {"good night", "that works", "opening times"}
    assert all(text in caplog.text for text in texts)
    found = json.loads(srlood("audit", CASES / "one-text-two-labels.csv", "--json"))
    assert list(found) == ["mislabelled", "conflicts", "confusions"]
    assert {conflict["text"].lower() for conflict in found["conflicts"]} == texts


def test_audit_finds_flipped_labels_first(support):
    labels, rows = support["label"].copy(), np.arange(5, 400, 40)
    labels[rows] = support["label"][(rows + 160) % 400].tolist()
    found = audit(support["text"], labels)
    first = {suspect.text: suspect.suggestion for suspect in found.mislabelled[:20]}
    assert sum(first.get(support["text"][n]) == support["label"][n] for n in rows) >= 8
    errors = [pair.errors for pair in found.confusions]
    assert errors == sorted(errors, reverse=True) and "reads like" in str(found)


@pytest.mark.parametrize(
    ("settings", "pays", "has_torch", "is_tuned", "words"),
    [
        ({}, False, True, False, "unlikely to pay"),
        ({}, True, True, True, "likely to raise"),
        ({}, True, False, False, "[train]"),
        ({"tune": False}, True, True, False, "without fine-tuning"),
        ({"batch_size": 64}, False, True, True, "fine-tuning on"),
        ({"scorer": "fused"}, False, True, True, "fine-tuning on"),
    ],
)
def test_when_it_tunes(
    encoder, support, monkeypatch, caplog, settings, pays, has_torch, is_tuned, words
):
    monkeypatch.setattr("srlood.ood.scoring.held_out.worth_tuning", lambda *_: pays)
    monkeypatch.setattr(fitting, "find_spec", lambda _: has_torch)
    caplog.set_level(logging.INFO, "srlood")
    detector = Detector(encoder=encoder, **settings).fit(
        support["text"][:80:3], support["label"][:80:3]
    )
    assert detector.is_tuned == is_tuned and words in caplog.text


def test_training_options_contradict_no_tune(srlood, tmp_path):
    arguments = ["fit", SAMPLE / "support.csv", "--out", tmp_path, "--no-tune", "--epochs", 2]
    assert "epochs=2 needs tuning" in srlood(*arguments, status=2)


@needs_mirror
@pytest.mark.parametrize("name", ["clinc150", "banking50"])
def test_the_rate_holds_on_public_data(name):
    assert 3 <= quality.measure(tables(name))["known_rejected"] <= 7


@needs_mirror
def test_the_rate_holds_on_templated_skewed_and_tiny_public_tables():
    assert 2 <= hard_tables.over_seeds("templated")["rejected"].mean() <= 8
    assert hard_tables.over_seeds("skewed", 2).mean().max() < 10
    assert np.ptp(hard_tables.over_seeds("tiny")["accepted"]) < 20


@needs_mirror
def test_messy_texts_and_flipped_labels_on_public_data():
    found = hard_tables.messy(0)
    for kind in ("a slip", "a greeting", "a signature"):
        assert found[f"with {kind}"] < found["as typed"] + 8
    assert hard_tables.flipped(0)["found"] >= 90

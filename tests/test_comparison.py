import json
import tracemalloc
from collections import Counter
from copy import copy
from itertools import product
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from srlood import Detector, InputError
from srlood.files.candidates import TableRow
from srlood.ood.comparison import Comparer, Difference, compare
from srlood.text import duplicate_key


def difference(lost, gained, texts):
    return Difference.of(
        Counter({(True, False): lost, (False, True): gained, (True, True): texts - lost - gained})
    )


def test_the_interval_agrees_with_a_paired_bootstrap():
    pairs = np.repeat([[1, 0], [0, 1], [1, 1]], [90, 50, 860], 0)
    low, high = stats.bootstrap([100 * (pairs[:, 1] - pairs[:, 0])], np.mean).confidence_interval
    assert difference(90, 50, 1000) == pytest.approx((95, 91, -4, low, high, 1000), abs=0.25)


@pytest.mark.parametrize("texts", [10, 40])
@pytest.mark.parametrize("chances", [(0.02, 0.02), (0.1, 0.02), (0.2, 0.2), (0.05, 0.4)])
def test_the_interval_covers_the_truth_on_few_texts(texts, chances):
    outcomes = [(a, b, texts - a - b) for a, b in product(range(texts + 1), repeat=2)]
    outcomes = np.array([counts for counts in outcomes if counts[2] >= 0])
    found = pd.DataFrame(difference(a, b, texts) for a, b, _ in outcomes)
    truth = 100 * (chances[1] - chances[0])
    covered = outcomes[(found["low"] <= truth) & (truth <= found["high"])]
    assert stats.multinomial.pmf(covered, texts, [*chances, 1 - sum(chances)]).sum() > 0.94


def scripted(word, classes, fitted=(), catch_all=()):
    """A detector that answers with one word of the text. A dash before that word rejects it."""

    def predict_chunks(chunks):
        for texts in chunks:
            words = [(text.split() or ["-a", "-a"])[word] for text in texts]
            verdicts = [(w.lstrip("-"), w.startswith("-"), 0.5) for w in words]
            yield pd.DataFrame(verdicts, columns=["label", "is_ood", "p_value"])

    return SimpleNamespace(
        classes=classes,
        decider=SimpleNamespace(catch_all=[*map(classes.index, catch_all)]),
        has_learnt=lambda texts: np.isin(
            [*map(duplicate_key, texts)], [*map(duplicate_key, fitted)]
        ),
        predict_chunks=predict_chunks,
    )


def test_a_worked_example_with_other_classes_repeats_and_gaps():
    old = scripted(0, ["a", "b", "gone", "other"], ["a b learnt"], ["other"])
    new = scripted(1, ["A", "b", "added"], ["b -a LEARNT!"])
    rows = [
        ("a A", "a"),  # only the label's case changed
        ("a b", "b"),
        ("a b!", "b"),  # a repeat
        ("b -b", "b"),
        ("-a added", "added"),  # known to both, and so the old one's error
        ("gone -a", "gone"),
        ("-a -b", "other"),  # rejected by both: no change
        ("a -a", "oos"),
        ("-b b", "weather"),
        ("b -a", "weather"),
        ("a b unlabelled", None),
        ("a b learnt", "b"),
        ("b -a learnt", "b"),
        (" ", "oos"),
    ]
    found = compare(old, new, *zip(*rows, strict=True), ood_label="oos")
    assert found.changed == {"now_rejected": 5, "now_accepted": 2, "relabelled": 4}
    assert found.table["row"].tolist() == [2, 3, 4, 5, 6, 8, 9, 10, 11, 12, 13]
    assert [e["text"] for e in found.examples["relabelled"]] == [
        "a b",
        "a b unlabelled",
        "a b learnt",
    ]
    assert (found.added_classes, found.removed_classes) == (["added"], ["gone", "other"])
    assert found.left_out == {"repeats": 1, "fitted": 2, "blank": 1}
    counts = {
        name: (round(d.old * d.texts / 100), round(d.new * d.texts / 100), d.texts)
        for name, d in found.metrics.items()
    }
    assert counts == {
        "overall_accuracy": (5, 6, 9),
        "known_rejected": (1, 2, 5),
        "ood_accepted": (2, 1, 4),
    }
    assert "'-a added': rejected -> 'added'" in repr(found) and not found.is_worse


OLD, NEW = scripted(0, ["a", "b"]), scripted(1, ["a", "b"])


def test_the_label_that_review_asks_for_needs_no_option(caplog):
    found = compare(OLD, NEW, ["a -a"], ["Unknown"])
    assert found.metrics["ood_accepted"][:2] == (100, 0) and not caplog.text


def test_the_gate_needs_evidence_which_repeats_do_not_add():
    def is_worse(lost, copies=1, **options):
        texts = [f"a {'b' if n < lost else 'a'} {n}" for n in range(200)] * copies
        return compare(OLD, NEW, iter(texts), ["a"] * len(texts), **options).is_worse

    assert not is_worse(3) and not is_worse(3, copies=20)
    assert is_worse(20) and is_worse(20, tolerance=5) and not is_worse(20, tolerance=10)


@pytest.mark.parametrize(
    ("texts", "labels", "options", "message"),
    [
        ("a a", None, {}, "must be a list"),
        (["a a"], [], {}, "as many labels"),
        ([], ["a"], {}, "as many labels"),
        (["a a"], ["x"], {}, "neither detector knows"),
        (["a a"], ["a"], {"tolerance": float("nan")}, "tolerance must"),
        (["a a"], ["a"], {"ood_label": " "}, "blank"),
        (["a a"], None, {"tolerance": 1}, "needs labelled texts"),
        ([" "], ["a"], {"tolerance": 0}, "left out as blank: 1"),
    ],
)
def test_bad_input_is_refused(texts, labels, options, message):
    with pytest.raises(InputError, match=message):
        compare(OLD, NEW, texts, labels, **options)


def test_a_long_log_takes_no_more_memory():
    def peak(count):
        rows = (TableRow(f"a b {n}", None, True) for n in range(count))
        tracemalloc.start()
        assert sum(map(len, Comparer(OLD, NEW, None, None).changes(rows))) == count
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(30_000) < 1.3 * peak(7_000)


def test_the_command_agrees_with_predict_and_gates(srlood, encoder, support, far, tmp_path):
    train, test = support[::2], support[1::2]
    good = Detector(encoder=encoder, tune=False).fit(train["text"], train["label"])
    strict = copy(good).calibrate(reject_rate=0.9)
    old, new, file, output = (tmp_path / n for n in ("old", "new", "log.csv", "changed.csv"))
    good.save(old), strict.save(new)
    fair = pd.concat([test, pd.DataFrame({"text": far[:10], "label": "oos"})], ignore_index=True)
    chosen = pd.DataFrame({"text": [f"={text}" for text in far[10:]], "label": "oos"})
    log = pd.concat([fair.assign(sample="random"), chosen.assign(sample="chosen")])
    log.to_csv(file, index=False)

    found = json.loads(srlood("compare", new, old, file, "--json", "--output", output))
    verdicts = [detector.predict(log["text"]) for detector in (strict, good)]
    changed = pd.read_csv(output)
    differs = verdicts[0]["is_ood"] != verdicts[1]["is_ood"]
    assert (changed["row"] - 1).tolist() == np.flatnonzero(differs).tolist()
    assert found["changed"]["now_accepted"] == len(changed) and found["left_out"] == {"chosen": 90}
    assert changed["text"].iloc[-1].startswith("'=")
    for key, table in zip(("old", "new"), verdicts, strict=True):
        answers = table["label"].mask(table["is_ood"], "oos")[: len(fair)]
        right = 100 * (answers == fair["label"]).mean()
        assert found["metrics"]["overall_accuracy"][key] == pytest.approx(right, abs=0.01)

    srlood("compare", old, new, file, status=1)
    assert "beyond the tolerance of 90" in srlood("compare", old, new, file, "--tolerance", 90)
    assert "apart" in srlood("compare", old, new, file, "--output", file, status=2)
    log[["text"]].to_csv(file, index=False)
    assert "no labelled text counts" in srlood("compare", old, new, file)
    before = output.read_bytes()
    srlood("compare", old, new, file, "--tolerance", 1, "--output", output, status=2)
    assert output.read_bytes() == before


def test_labelled_traffic_that_was_learnt_does_not_flatter_the_new_detector(encoder, support):
    train, log = support[::2], support[1::2]
    old, new = (
        Detector(encoder=encoder, tune=False).fit(train["text"], train["label"], traffic=traffic)
        for traffic in (None, log[::2])
    )
    found = compare(old, new, log["text"], log["label"])
    assert found.left_out == {"fitted": 100} and found.metrics["overall_accuracy"].texts == 100

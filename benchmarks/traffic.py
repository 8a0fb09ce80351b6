"""What `review` and `calibrate` achieve, and what a log costs. The preset `traffic` has the rest.

python -m benchmarks.traffic review precision calibrate time
"""

import argparse
import time
from copy import copy

import pandas as pd

from benchmarks.data import pool, trials
from srlood import Detector, InputError, review

DRAWS = range(3)
BOTS = ("sofmattress", "powerplay11")


def _fit(table, traffic=None):
    return Detector().fit(table["text"], table["label"], traffic=traffic)


def _labelled(rows):
    return rows.assign(label=rows["label"].where(rows["is_known"], "unknown"))


def _measure(detector, test):
    found = detector.evaluate(test["text"], _labelled(test)["label"])
    return {name: found[name] for name in ("accuracy", "auroc", "far95", "known_rejected")}


def review_against_random():
    """150 labels, picked by `review` or at random, beside the unlabelled log."""
    for dataset, kind in (("banking_10shot", "standard"), *((b, "unlabelled") for b in BOTS)):
        for table, log, test in (t for draw in DRAWS for t in trials(dataset, kind, draw)):
            truth = _labelled(log).drop_duplicates("text").set_index("text")["label"]
            unlabelled = _fit(table, log["text"])
            yield {"set": dataset, "case": "no labels", **_measure(unlabelled, test)}
            at_random = log[["text"]].drop_duplicates()[:150].assign(sample="random")
            for case, rows in (("random", at_random), ("review", review(unlabelled, log["text"]))):
                traffic = pd.concat([rows.assign(label=rows["text"].map(truth)), log[["text"]]])
                yield {"set": dataset, "case": case, **_measure(_fit(table, traffic), test)}


def precision():
    """A precision of 0.9 from 150 labelled texts, measured on the other half of the traffic."""
    for bot in BOTS:
        for table, log, test in (t for draw in DRAWS for t in trials(bot, "labelled", draw)):
            rows = _labelled(log)
            for case, traffic in (
                ("labels only calibrate", None),
                ("labels learnt too", rows.assign(label=rows["label"].where(rows["is_labelled"]))),
            ):
                row = {"set": bot, "case": case}
                try:
                    detector = _fit(table, traffic)
                    detector.calibrate(rows[rows["is_labelled"]], precision=0.9)
                except InputError:
                    yield row | {"refused": 100}
                    continue
                found = detector.predict(test["text"])
                right = 100 * (found["label"] == test["label"])[~found["is_ood"]].mean()
                answered = 100 * (1 - found["is_ood"].mean())
                within = 100 * (86 <= right <= 94)
                yield row | {"refused": 0, "right": right, "answered": answered, "86-94": within}


def calibrate():
    """The points of unknown texts that are accepted after `calibrate` on 2,000 unlabelled ones."""
    for dataset in ("banking_50shot", "clinc_10shot"):
        for ((table, log, test),) in (trials(dataset, "standard", draw) for draw in DRAWS):
            detector, unknown = _fit(table), test["text"][~test["is_known"]]
            scores = detector.predict(unknown)["score"].to_numpy()
            for share in (0, 5, 10, 20):
                sides = (
                    log[log["is_known"]][: 2000 - 20 * share],
                    log[~log["is_known"]][: 20 * share],
                )
                changed, refused = copy(detector), 0
                try:
                    changed.calibrate(pd.concat(sides)["text"])
                except InputError:
                    refused = 100
                before, after = (d.calibration.rejects(scores).mean() for d in (detector, changed))
                row = {"set": dataset, "case": f"{share}% unknown", "refused": refused}
                yield row | {"more accepted": 100 * (before - after)}


def seconds():
    """What a log of 10,000 texts adds to `fit`, as a multiple of the time to encode it."""

    def timed(step):
        start = time.perf_counter()
        return step(), time.perf_counter() - start

    for dataset in ("clinc_10shot", "clinc_50shot"):
        ((table, _, _),) = trials(dataset, "standard", 0)
        log = pool(dataset).query("not is_test").sample(10_000, random_state=0)
        _fit(table[::5])  # imports
        detector, plain = timed(lambda table=table: _fit(table))
        encoding = timed(lambda log=log, d=detector: d.classifier.features_of(log))[1]
        added = timed(lambda table=table, log=log: _fit(table, log["text"]))[1] - plain
        yield {"set": dataset, "case": "", "encoding": encoding, "ratio": added / encoding}


STUDIES = {
    "review": review_against_random,
    "precision": precision,
    "calibrate": calibrate,
    "time": seconds,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="+", choices=STUDIES)
    for name in parser.parse_args().studies:
        rows = pd.DataFrame(STUDIES[name]())
        print(rows.groupby(["set", "case"], sort=False).mean().round(1).to_string(), flush=True)

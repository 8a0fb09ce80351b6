import numpy as np
import pandas as pd
import pytest

from research.reports.habits import HABITS, habit_scores
from research.reports.results import measure_verdicts
from research.reports.study import Study
from research.reports.tables import markdown
from research.reports.traffic import FIGURES, TrafficStudy


def result(auroc):
    pairs = [
        {"scorer": scorer, "ood_set": name, "auroc": value, "far95": 100 - value}
        for name, bonus in (("sst2", 0), ("a|b", 4))
        for scorer, value in (("maha", auroc + bonus), ("knn", 50), ("habits", 70))
    ]
    return {
        "accuracy": auroc,
        "untuned_accuracy": 60,
        "known_rejected": 5,
        "pairs": pairs,
        "roc": {"maha": {"5": auroc}},
        "histograms": {"edges": [0, 1], "shares": {"known": [100]}},
    }


STUDY = Study.of(
    {("trec", m, seed): result(90 + 2 * seed) for m in ("srl", "srlood") for seed in (0, 1)}
)


def test_the_summary_averages_over_sets_and_seeds():
    trained = {"accuracy": 91, "maha": {"auroc": 93, "far95": 7}}
    untuned = {"accuracy": 60, "knn": {"auroc": 50, "far95": 50}}
    baselines = {"untuned": untuned, "spelling": {"habits": {"auroc": 70, "far95": 30}}}
    assert STUDY.summary() == {"trec": baselines | {"srl": trained, "srlood": trained}}


def test_tables_show_the_spread_and_the_published_figures():
    tables = markdown(STUDY)
    assert "| srlood | maha | 93.0 ±1.4 / 7.0 ±1.4 (99.9 / 0) |\n" in tables
    assert "| srlood | maha | 91.0 ±1.4 / 9.0 ±1.4 (99.8 / 0) | 95.0 ±1.4 / 5.0 ±1.4 |\n" in tables
    assert "| maha | srl | 93.0 ±1.4 / 7.0 ±1.4 (99.2 / 0.6) |\n" in tables
    assert tables.count("| spelling | habits | 70.0 ±0.0 / 30.0 ±0.0 |") == 2  # mean, and by set
    assert "| sst2 | a\\|b |" in tables


def test_habit_scores_on_a_worked_example():
    # With add-one smoothing, a habit that both training texts have has the rate 3/4, and one that
    # neither has 1/4. Only the capital letter, which one of them has, is at 1/2.
    training = ["Who won ?", "who lost ?"]
    usual = -np.log(1 / 2) - (len(HABITS) - 1) * np.log(3 / 4)
    surprises = {
        "what is an atom ?": 0,
        "Quite other words ?": 0,
        "who won?": 2,  # no space before the mark, and a letter before it
        "who won": 3,  # no spaced mark, no final question mark, and none at all
        "who won NBA ?": 1,  # a capital inside
    }
    expected = [usual + count * np.log(3) for count in surprises.values()]
    assert habit_scores(training, surprises) == pytest.approx(expected)


def test_overall_accuracy_on_a_worked_example():
    # The known text at 2 can be accepted only with both of the unknown ones that tie with it.
    truth = pd.DataFrame({"label": [*"aab", *"???"], "is_known": [True] * 3 + [False] * 3})
    verdicts = pd.DataFrame({"label": [*"abbaaa"], "score": [0, 1, 2, 2, 2, 3]})
    figures = measure_verdicts(truth, verdicts.assign(is_ood=verdicts["score"] > 2))
    expected = {"accuracy": 4 / 6, "known_rejected": 0, "overall": 3 / 6, "best_overall": 4 / 6}
    assert {name: figures[name] / 100 for name in expected} == pytest.approx(expected)
    assert "overall" not in measure_verdicts(truth, verdicts)


def test_the_halves_of_a_draw_are_averaged_before_the_spread_is_taken():
    def trial(method, draw, value, names=FIGURES):
        return {"method": method, "scorer": "s", "draw": draw} | dict.fromkeys(names, value)

    ours = [trial("labelled", *pair) for pair in ((0, 70), (0, 90), (1, 82), (1, 82))]
    study = TrafficStudy.of({"bot": [trial("bert", 0, 60, ["accuracy", "auroc"]), *ours]})
    assert "| labelled |" + " 81.0 ±1.4 |" * 6 in study.markdown()
    assert "| bert | 60.0 | 60.0 |  |  |  |  |" in study.markdown()
    assert study.summary()["bot"]["bert"] == {"accuracy": 60, "s": {"auroc": 60}}

from research.reports.study import Study
from research.reports.tables import markdown


def result(auroc):
    pairs = [
        {"scorer": scorer, "ood_set": name, "auroc": value, "far95": 100 - value}
        for name, bonus in (("sst2", 0), ("a|b", 4))
        for scorer, value in (("maha", auroc + bonus), ("knn", 50))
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
    assert STUDY.summary() == {"trec": {"untuned": untuned, "srl": trained, "srlood": trained}}


def test_tables_show_the_spread_and_the_published_figures():
    tables = markdown(STUDY)
    assert "| srlood | maha | 93.0 ±1.4 / 7.0 ±1.4 (99.9 / 0) |\n" in tables
    assert "| srlood | maha | 91.0 ±1.4 / 9.0 ±1.4 (99.8 / 0) | 95.0 ±1.4 / 5.0 ±1.4 |\n" in tables
    assert "| maha | srl | 93.0 ±1.4 / 7.0 ±1.4 (99.2 / 0.6) |\n" in tables
    assert "| sst2 | a\\|b |" in tables

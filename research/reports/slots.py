"""A study of slot filling, as a summary and as the CMDA paper's tables."""

from typing import Any

import pandas as pd

from research.reports.tables import markdown_table, mean_and_spread, titled

FIGURES = ["f1", "f1_ov", "f1_noise", "f1_unseen_noise"]
ABLATION = ["cmda", "cmda_no_word", "cmda_no_slot", "cmda_no_contrast", "crf"]
# CMDA's gains in the prose of Guo et al. (2023), which doesn't say which NAT objective it means.
PUBLISHED_GAINS = [
    ("snips", "f1_ov", "ovslot", 0.92),
    ("snips", "f1_noise", "love", 9.1),
    ("snips", "f1_noise", "nat_augment", 5.5),
    ("snips", "f1_noise", "nat_stability", 5.5),
    ("mit_restaurant", "f1_noise", "love", 11.8),
    ("mit_restaurant", "f1_noise", "nat_augment", 11.9),
    ("mit_restaurant", "f1_noise", "nat_stability", 11.9),
]
INTRODUCTION = """# Slot filling

Span F1 in percent. With several seeds it is their mean, and ± is the standard deviation.
"""

Results = dict[tuple[str, str, int], dict[str, Any]]  # by data set, method and seed


def _runs(results: Results) -> Any:
    rows = [{"dataset": d, "method": m, **scores} for (d, m, _), scores in results.items()]
    table = pd.DataFrame(rows).reindex(columns=["dataset", "method", *FIGURES])
    return table.groupby(["dataset", "method"], sort=False)[FIGURES]


def summary(results: Results) -> dict[str, Any]:
    """{data set: {method: {figure: its mean over seeds}}}"""
    means: dict[str, Any] = {}
    for (dataset, method), figures in _runs(results).mean().round(2).iterrows():
        means.setdefault(dataset, {})[method] = figures.dropna().to_dict()
    return means


def markdown(results: Results) -> str:
    runs, means, sections = _runs(results), summary(results), {}
    cells = runs.agg(lambda v: mean_and_spread(v) if v.notna().all() else "").assign(
        seeds=runs.size()
    )

    def table(dataset: str, methods: list[str]) -> str:
        rows = cells.loc[dataset].loc[methods].itertuples()
        return markdown_table(["method", *cells.columns], rows)

    for dataset, methods in means.items():
        sections[dataset] = table(dataset, [m for m in methods if m not in ABLATION[1:-1]])
        if set(ABLATION[1:-1]) & set(methods):
            sections[f"{dataset}: ablation"] = table(dataset, [m for m in ABLATION if m in methods])
    gains = [
        (dataset, figure, rival, f"{ours['cmda'][figure] - ours[rival][figure]:+.2f}", f"{gain:+}")
        for dataset, figure, rival, gain in PUBLISHED_GAINS
        if figure in (ours := means.get(dataset, {})).get("cmda", {}) and rival in ours
    ]
    if gains:
        header = ["data set", "figure", "over", "ours", "published"]
        sections["CMDA's gains"] = markdown_table(header, gains)
    return INTRODUCTION + titled(sections)

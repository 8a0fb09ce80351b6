"""A study as the paper's tables, in Markdown, with the published figures beside ours."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from research.reports.study import FIGURES, Study

PUBLISHED = Path(__file__).with_name("published.csv")  # Zou et al. 2024, Tables 1, 4, 5 and 6
ABLATION = ["margin", "srl", "srlood"]  # adding the role head, and then the masking loss
KEYS = ["method", "scorer", "id_set", "ood_set"]

INTRODUCTION = """# Results

Cells are AUROC / FAR95 in percent: higher / lower is better. With several seeds they are means,
and ± is the standard deviation. In brackets, where there is one, is the figure that Zou et al.
(2024) published for RoBERTa-large on the whole benchmark.
"""


def markdown(study: Study) -> str:
    cells = _cells(study)
    means = cells[cells["ood_set"] == "mean"]
    sections = {
        "Mean over OOD sets (the paper's Table 1)": _pivot(means, ["method", "scorer"], "id_set"),
        "Accuracy": _per_run(study, "accuracy"),
        "Known test texts rejected at the calibrated threshold": _per_run(study, "known_rejected"),
    }
    if set(ABLATION[1:]) <= set(cells["method"]):
        steps = pd.concat(means[means["method"] == method] for method in ABLATION)
        steps = steps.sort_values("scorer", kind="stable")
        sections["Ablation (Table 6)"] = _pivot(steps, ["scorer", "method"], "id_set")
    for id_set, pairs in cells[cells["ood_set"] != "mean"].groupby("id_set", sort=False):
        title = f"{id_set} against each OOD set (Tables 4 and 5)"
        sections[title] = _pivot(pairs, ["method", "scorer"], "ood_set")
    return INTRODUCTION + titled(sections)


def titled(tables: dict[str, str]) -> str:
    return "".join(f"\n## {title}\n\n{table}" for title, table in tables.items())


def markdown_table(header: Iterable[object], rows: Iterable[Iterable[object]]) -> str:
    def line(cells: Iterable[object]) -> str:
        # Sets are named by users, and their names must stay text.
        escapes = {ord(mark): f"\\{mark}" for mark in "\\|<[*`"}
        return "| " + " | ".join(str(cell).translate(escapes) for cell in cells) + " |\n"

    header = list(header)
    return line(header) + "|---" * len(header) + "|\n" + "".join(map(line, rows))


def mean_and_spread(values: pd.Series) -> str:
    return f"{values.mean():.1f}" + (f" ±{values.std():.1f}" if len(values) > 1 else "")


def _cells(study: Study) -> pd.DataFrame:
    ours = study.with_means().groupby(KEYS, sort=False)[FIGURES].agg(mean_and_spread)
    published = pd.read_csv(PUBLISHED, dtype=str).set_index(KEYS)
    id_sets = set(study.pairs["id_set"])
    if id_sets | {"mean"} != set(published.index.unique("id_set")):  # its mean is over four sets
        published = published.drop("mean", level="id_set")
    if len(id_sets) == 1:
        ours = ours.drop("mean", level="id_set")
    theirs = (" (" + published["auroc"] + " / " + published["far95"] + ")").reindex(ours.index)
    return (ours["auroc"] + " / " + ours["far95"] + theirs.fillna("")).rename("cell").reset_index()


def _per_run(study: Study, figure: str) -> str:
    runs = study.runs.dropna(subset=figure).groupby(["method", "id_set"], sort=False)[figure]
    return _pivot(runs.agg(mean_and_spread).rename("cell").reset_index(), ["method"], "id_set")


def _pivot(cells: pd.DataFrame, rows: list[str], column: str) -> str:
    names = list(cells[column].unique())
    lines = (
        [*keys, *group.set_index(column)["cell"].reindex(names).fillna("")]
        for keys, group in cells.groupby(rows, sort=False)
    )
    return markdown_table([*rows, *names], lines)

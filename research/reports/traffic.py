"""What each kind of log is worth, over the draws of each data set."""

from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from research.reports.study import mean_curves, score_shares
from research.reports.tables import markdown_table, mean_and_spread, titled

FIGURES = {
    "accuracy": "accuracy",
    "auroc": "AUROC",
    "far95": "FAR95",
    "known_rejected": "known rejected",
    "overall": "overall",
    "best_overall": "best overall",
}
INTRODUCTION = """# Learning from a log

Figures are in percent. With several draws they are means, and ± is the standard deviation.
Accuracy is that of the known texts, whether they are rejected or not. Overall, a known text is
right if it is accepted with its label, and an unknown one if it is rejected. The last column does
that at the threshold that is best for the test texts, and the two before it at the saved one.

`other_unknown` is tested on fewer unknown classes, and has its own baseline. On live
traffic, every row is the mean over the two halves. That includes the published systems, whose
predictions are from 2020 (Arora et al.).
"""


@dataclass(frozen=True)
class TrafficStudy:
    trials: pd.DataFrame  # id_set, method, scorer, draw, roc, histograms and the figures

    @classmethod
    def of(cls, results: dict[str, list[dict[str, Any]]]) -> Self:
        rows = [{"id_set": name} | trial for name, trials in results.items() for trial in trials]
        return cls(pd.DataFrame(rows))

    @property
    def _draws(self) -> pd.DataFrame:
        groups = self.trials.groupby(["id_set", "method", "scorer", "draw"], sort=False)
        return groups[list(FIGURES)].mean()

    def summary(self) -> dict[str, Any]:
        """As `Study.summary`, with more figures for each scorer."""
        summary: dict[str, Any] = {}
        means = self._draws.groupby(["id_set", "method", "scorer"], sort=False).mean().round(2)
        for (id_set, method, scorer), row in means.iterrows():
            figures = row.dropna().to_dict()
            methods = summary.setdefault(id_set, {})
            methods[method] = {"accuracy": figures.pop("accuracy"), scorer: figures}
        return summary

    def markdown(self) -> str:
        tables = {}
        for id_set, draws in self._draws.groupby("id_set", sort=False):
            cells = draws.groupby("method", sort=False).agg(
                lambda values: "" if values.isna().all() else mean_and_spread(values)
            )
            tables[id_set] = markdown_table(["method", *FIGURES.values()], cells.itertuples())
        return INTRODUCTION + titled(tables)

    @property
    def roc(self) -> pd.DataFrame:
        points = [
            (f"{trial.id_set}, logs", trial.method, float(x), y)
            for trial in self.trials.itertuples()
            for x, y in trial.roc.items()
        ]
        return mean_curves(points)

    @property
    def scores(self) -> pd.DataFrame:
        """The first trial of each data set with no log, and with its first log."""
        firsts = self.trials.dropna(subset="histograms").drop_duplicates(["id_set", "method"])
        shown = firsts.groupby("id_set").head(2).itertuples()
        return pd.concat(score_shares(f"{t.id_set}, {t.method}", t.histograms) for t in shown)

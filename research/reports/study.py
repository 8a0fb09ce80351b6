"""Many runs' results, gathered for averaging."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

FIGURES = ["auroc", "far95"]
# Scorers that involve no training, and so are the same in every run, with their rows' names.
BASELINES = {"knn": "untuned", "habits": "spelling"}


@dataclass(frozen=True)
class Study:
    pairs: pd.DataFrame  # id_set, method, seed, scorer, ood_set, auroc, far95
    runs: pd.DataFrame  # id_set, method, seed, accuracy, known_rejected
    roc: pd.DataFrame  # panel, line (a scorer), known_rejected, ood_rejected
    scores: pd.DataFrame  # panel, line (a set of texts), score, share: each method's first seed

    @classmethod
    def of(cls, results: dict[tuple[str, str, int], dict[str, Any]]) -> Self:
        pairs, runs, roc, scores = [], [], [], []
        for (id_set, method, seed), result in results.items():
            run = {"id_set": id_set, "method": method, "seed": seed}
            panel = f"{id_set}, {method}"
            runs.append(run | {key: result[key] for key in ("accuracy", "known_rejected")})
            runs.append(run | {"method": BASELINES["knn"], "accuracy": result["untuned_accuracy"]})
            for pair in result["pairs"]:
                pairs.append(run | pair | {"method": BASELINES.get(pair["scorer"], method)})
            for scorer, curve in result["roc"].items():
                roc += [(panel, scorer, float(x), y) for x, y in curve.items()]
            if seed == next(iter(results))[2]:
                scores.append(score_shares(panel, result["histograms"]))
        return cls(
            _once(pairs, ["id_set", "method", "seed", "scorer", "ood_set"]),
            _once(runs, ["id_set", "method", "seed"]),
            mean_curves(roc),
            pd.concat(scores, ignore_index=True),
        )

    def with_means(self) -> pd.DataFrame:
        """The pairs, and each seed's rows with `mean` for ood_set, and then for id_set too."""
        keys = ["method", "scorer", "seed"]
        by_set = self.pairs.groupby(["id_set", *keys], sort=False)[FIGURES].mean().reset_index()
        overall = by_set.groupby(keys, sort=False)[FIGURES].mean().reset_index()
        means = pd.concat([by_set, overall.assign(id_set="mean")]).assign(ood_set="mean")
        return pd.concat([self.pairs, means], ignore_index=True)

    def summary(self) -> dict[str, Any]:
        """{id_set: {method: {scorer: {auroc, far95}, accuracy}}}: means over OOD sets and seeds."""
        summary: dict[str, Any] = {}
        for (id_set, method), runs in self.runs.groupby(["id_set", "method"], sort=False):
            summary.setdefault(id_set, {})[method] = {"accuracy": round(runs["accuracy"].mean(), 2)}
        groups = self.pairs.groupby(["id_set", "method", "scorer"], sort=False)
        for (id_set, method, scorer), pairs in groups:
            summary[id_set].setdefault(method, {})[scorer] = (
                pairs[FIGURES].mean().round(2).to_dict()
            )
        return summary


def mean_curves(points: list[tuple[str, str, float, float]]) -> pd.DataFrame:
    curves = pd.DataFrame(points, columns=["panel", "line", "known_rejected", "ood_rejected"])
    return curves.groupby(["panel", "line", "known_rejected"], as_index=False).mean().round(2)


def score_shares(panel: str, histograms: dict[str, Any]) -> pd.DataFrame:
    edges = np.array(histograms["edges"])
    points = [
        (panel, texts, *point)
        for texts, shares in histograms["shares"].items()
        for point in zip((edges[:-1] + edges[1:]) / 2, shares, strict=True)
    ]
    return pd.DataFrame(points, columns=["panel", "line", "score", "share"]).round(3)


def _once(rows: list[dict[str, Any]], keys: list[str]) -> pd.DataFrame:
    """Without repeats of the baselines, and with them first."""
    table = pd.DataFrame(rows).drop_duplicates(keys)
    return table.sort_values("method", key=lambda m: ~m.isin(BASELINES.values()), kind="stable")

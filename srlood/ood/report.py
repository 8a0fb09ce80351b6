"""An evaluation as one HTML page, with no script and nothing to fetch."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from srlood.atomic import write_text
from srlood.ood.evaluation import MEANINGS, DetectorEvaluation, confused_pairs
from srlood.ood.scoring import metrics

MISTAKES_SHOWN = 15
PLOT = {"width": 400, "height": 220}


def write_report(evaluation: DetectorEvaluation, path: Path) -> None:
    known, unknown = evaluation.known, evaluation.unknown
    wrong = known["label"] != known["true_label"]
    mistakes = {"rejected": known[known["is_ood"]].nlargest(MISTAKES_SHOWN, "score")}
    mistakes["mislabelled"] = known[wrong & ~known["is_ood"]].nlargest(MISTAKES_SHOWN, "confidence")
    if len(unknown):
        mistakes["accepted"] = unknown[~unknown["is_ood"]].nsmallest(MISTAKES_SHOWN, "score")
    # autoescape keeps users' texts and labels from becoming markup.
    templates = Environment(
        loader=PackageLoader("srlood.ood", ""), autoescape=True, undefined=StrictUndefined
    )
    page = templates.get_template("report.html").render(
        evaluation=evaluation,
        meanings=MEANINGS,
        plot=PLOT,
        distributions=_distributions(evaluation),
        trade_off=_trade_off(evaluation) if len(unknown) else None,
        classes=_by_class(known.assign(wrong=wrong), unknown),
        confusions=confused_pairs(known["true_label"].tolist(), known["label"].tolist())[
            :MISTAKES_SHOWN
        ],
        mistakes={kind: rows.to_dict("records") for kind, rows in mistakes.items()},
    )
    write_text(path, page)


def _axis(low: float, high: float) -> list[str]:
    return [f"{tick:.3g}" for tick in np.linspace(low, high, 5)]


def _points(x: np.ndarray, y: np.ndarray) -> str:
    """SVG coordinates of points whose x and y run from 0 to 1."""
    pairs = zip(x * PLOT["width"], (1 - y) * PLOT["height"], strict=True)
    return " ".join(f"{across:.1f},{down:.1f}" for across, down in pairs)


def _distributions(evaluation: DetectorEvaluation) -> dict[str, Any]:
    groups = {"known": evaluation.known, "unknown": evaluation.unknown}
    counted = metrics.histograms({n: t["score"].to_numpy() for n, t in groups.items() if len(t)})
    edges, shares = np.array(counted["edges"]), counted["shares"]
    low, high = min(edges[0], evaluation.threshold), max(edges[-1], evaluation.threshold)
    top = 4 * np.ceil(max(map(max, shares.values())) / 4)
    steps = np.repeat((edges - low) / (high - low), 2)
    return {
        "areas": {n: _points(steps, np.pad(np.repeat(s, 2), 1) / top) for n, s in shares.items()},
        "threshold": (evaluation.threshold - low) / (high - low) * PLOT["width"],
        "x": _axis(low, high),
        "y": _axis(0, top),
    }


def _trade_off(evaluation: DetectorEvaluation) -> dict[str, Any]:
    saved = [evaluation.metrics[name].value for name in ("known_rejected", "ood_accepted")]
    right = 40 if saved[0] < 40 else 100  # nobody would reject more known texts than that
    rejected = np.linspace(0, right, 201)
    scores = (evaluation.known["score"].to_numpy(), evaluation.unknown["score"].to_numpy())
    accepted = 100 - metrics.roc(*scores, rejected)
    return {
        "line": _points(rejected / right, accepted / 100),
        "saved": _points(np.array([saved[0] / right]), np.array([saved[1] / 100])).split(","),
        "x": _axis(0, right),
        "y": _axis(0, 100),
    }


def _by_class(known: pd.DataFrame, unknown: pd.DataFrame) -> list[dict[str, Any]]:
    classes = known.groupby("true_label").agg(
        texts=("is_ood", "size"), rejected=("is_ood", "mean"), wrong=("wrong", "mean")
    )
    let_in = unknown.loc[~unknown["is_ood"].astype(bool), "label"].value_counts()
    classes["let_in"] = let_in.reindex(classes.index, fill_value=0)
    return classes.sort_values("rejected", ascending=False).reset_index().to_dict("records")

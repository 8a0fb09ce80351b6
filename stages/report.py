"""The summary, the tables and the plots' data, over all runs and logs."""

from pathlib import Path
from typing import Any

import pandas as pd

from research.reports.study import Study
from research.reports.tables import markdown
from research.reports.traffic import TrafficStudy
from srlood.atomic import read_json, write_json, write_text
from stages.params import Params, run_stage, traffic_result

METRICS = Path("metrics")


def main(params: Params) -> None:
    # From the parameters, never from the folder: it may still hold other presets' runs.
    studies: list[Study | TrafficStudy] = []
    pages = []
    if runs := params.runs:
        study = Study.of({(r.dataset, r.method, r.seed): read_json(r.result) for r in runs})
        studies.append(study)
        pages.append(markdown(study))
    if logs := {dataset: read_json(traffic_result(dataset)) for dataset in params.run.logs}:
        studies.append(traffic := TrafficStudy.of(logs))
        pages.append(traffic.markdown())
    summary: dict[str, dict[str, Any]] = {}
    for part in studies:
        for id_set, methods in part.summary().items():
            summary.setdefault(id_set, {}).update(methods)
    write_json(METRICS / "summary.json", summary)
    write_text(METRICS / "tables.md", "\n".join(pages))
    write_text(METRICS / "roc.csv", pd.concat(s.roc for s in studies).to_csv(index=False))
    write_text(METRICS / "scores.csv", pd.concat(s.scores for s in studies).to_csv(index=False))


if __name__ == "__main__":
    run_stage(main)

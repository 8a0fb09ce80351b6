"""The summary, the tables and the plots' data, over all runs."""

from pathlib import Path

from research.reports.study import Study
from research.reports.tables import markdown
from srlood.atomic import read_json, write_json, write_text
from stages.params import Params, run_stage

METRICS = Path("metrics")


def main(params: Params) -> None:
    # From the parameters, never from the folder: it may still hold other presets' runs.
    study = Study.of({(r.dataset, r.method, r.seed): read_json(r.result) for r in params.runs})
    write_json(METRICS / "summary.json", study.summary())
    write_text(METRICS / "tables.md", markdown(study))
    write_text(METRICS / "roc.csv", study.roc.to_csv(index=False))
    write_text(METRICS / "scores.csv", study.scores.to_csv(index=False))


if __name__ == "__main__":
    run_stage(main)

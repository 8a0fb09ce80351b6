"""The summary and the tables, over all runs."""

from pathlib import Path

from pipelines.slots.params import Params, run_stage
from research.reports.slots import Results, markdown, summary
from srlood.atomic import read_json, write_json, write_text


def main(params: Params) -> None:
    results: Results = {(r.dataset, r.method, r.seed): read_json(r.result) for r in params.runs}
    write_json(Path("metrics/slots.json"), summary(results))
    write_text(Path("metrics/slots.md"), markdown(results))


if __name__ == "__main__":
    run_stage(main)

"""A data set's figures with and without each of its logs.

One stage loops over the logs and draws, since they share their texts, and a fit takes seconds.
"""

import pandas as pd

from research.data.benchmark import Benchmark
from research.data.logs import draw_trials
from research.params import parse_section
from research.traffic import measure_logs
from srlood.atomic import write_json
from srlood.ood.scoring.decider import ScoringSettings
from stages.params import Params, run_stage, texts_file, traffic_result


def main(params: Params, dataset: str) -> None:
    benchmark = Benchmark.parse(params.datasets[dataset])
    pool, published = (pd.read_parquet(texts_file(dataset, n)) for n in ("pool", "published"))
    draws = {
        draw: {log: draw_trials(pool, benchmark, log, draw) for log in params.run.logs[dataset]}
        for draw in (benchmark.draw + seed for seed in params.run.seeds)
    }
    scoring = parse_section(ScoringSettings, params.fit, "fit")
    figures = measure_logs(pool, draws, published, params.run.train, scoring)
    write_json(traffic_result(dataset), list(figures))


if __name__ == "__main__":
    run_stage(main)

"""A data set's known and unknown texts, verified and split."""

from research.data.benchmark import Benchmark, Caps, build_benchmark
from research.data.logs import build_pool, check_log
from research.data.published_systems import published_predictions
from research.params import check_watched, parse_section
from srlood.atomic import atomic_folder
from stages.params import Params, run_stage, texts_file


def main(params: Params, dataset: str) -> None:
    benchmark = parse_section(Benchmark, params.datasets[dataset], f"datasets.{dataset}")
    check_watched(benchmark.files)
    caps = parse_section(Caps, params.run.download, "run.download")
    for log in params.run.logs.get(dataset, ()):
        check_log(benchmark, log)
    tables = build_benchmark(benchmark, caps)
    if dataset in params.run.logs:
        tables["pool"] = build_pool(benchmark, caps)
        tables["published"] = published_predictions(benchmark, tables["pool"])
    with atomic_folder(texts_file(dataset, "train").parent) as draft:
        for split, table in tables.items():
            table.to_parquet(draft / texts_file(dataset, split).name)


if __name__ == "__main__":
    run_stage(main)

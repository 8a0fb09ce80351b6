"""A data set's known and unknown texts, verified and split."""

from research.data.benchmark import Benchmark, Caps, build_benchmark
from research.params import check_watched, parse_section
from srlood.atomic import atomic_folder
from stages.params import Params, run_stage, texts_file


def main(params: Params, dataset: str) -> None:
    benchmark = parse_section(Benchmark, params.datasets[dataset], f"datasets.{dataset}")
    check_watched(benchmark.files)
    tables = build_benchmark(benchmark, parse_section(Caps, params.run.download, "run.download"))
    with atomic_folder(texts_file(dataset, "train").parent) as draft:
        for split, table in tables.items():
            table.to_parquet(draft / texts_file(dataset, split).name)


if __name__ == "__main__":
    run_stage(main)

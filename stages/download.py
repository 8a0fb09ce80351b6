"""A data set's known and unknown texts, verified and split."""

from research.data.benchmark import build_benchmark
from srlood.atomic import atomic_folder
from stages.params import Params, run_stage, texts_file


def main(params: Params, dataset: str) -> None:
    tables = build_benchmark(params.datasets[dataset], params.run.download)
    with atomic_folder(texts_file(dataset, "train").parent) as draft:
        for split, table in tables.items():
            table.to_parquet(draft / texts_file(dataset, split).name)


if __name__ == "__main__":
    run_stage(main)

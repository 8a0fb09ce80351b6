"""Checksums of the encoder and of BART, where they are local folders."""

from pipelines.slots.params import DATA, Params, run_stage
from research.params import write_checksums


def main(params: Params) -> None:
    bart = params.run.adapt.model if params.run.adapt else None
    write_checksums(DATA / "checksums", encoder=params.run.train.encoder, bart=bart)


if __name__ == "__main__":
    run_stage(main)

"""The commands that put a detector into production."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from srlood.cli.options import Device, Keep, Model, OodFiles, TextColumn, check_output, texts_in
from srlood.errors import extra_needed

app = typer.Typer()


@app.command()
def export(
    model: Model,
    out: Annotated[Path, Option(help="The folder to save the export in.")],
    known: Annotated[
        Path | None, Option(help="Texts of the known classes, to set the threshold by.")
    ] = None,
    ood: OodFiles = None,
    int8: Annotated[
        bool, Option("--int8/--fp32", help="int8 is kept only if it changes next to nothing.")
    ] = True,
    text_column: TextColumn = "text",
) -> None:
    """Write a faster copy of a detector, which runs on ONNX Runtime without torch."""
    from srlood.persistence import DETECTOR

    check_output(out, model)
    DETECTOR.check_replaceable(out)
    known_texts = texts_in([known], text_column) if known else None
    unknown = texts_in(ood, text_column)

    import srlood

    detector = srlood.Detector.load(model)
    srlood.export(detector, known_texts, unknown, int8).save(out)
    typer.echo(f"saved the export in {out}", err=True)


@app.command()
def serve(
    model: Model,
    host: Annotated[
        str, Option(envvar="SRLOOD_SERVE_HOST", help="0.0.0.0 opens it to other machines.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(envvar="SRLOOD_SERVE_PORT", min=0, max=65535)] = 8000,
    host_name: Annotated[
        list[str] | None, Option(help="A further name that it answers to, as behind a proxy.")
    ] = None,
    device: Device = "auto",
    workers: Annotated[int, Option(min=1, help="Processes, which share the cores.")] = 1,
) -> None:
    """Answer predictions over HTTP, with the newest model that is saved in DIR."""
    with extra_needed("serve"):
        from srlood.deploy import server

    server.serve(model, host, port, host_name or (), device, workers)


@app.command()
def bulk(
    model: Model,
    shards: Annotated[Path, Argument(help="A folder of Parquet files.")],
    out: Annotated[Path, Option(help="A new folder, for a file of verdicts for each shard.")],
    address: Annotated[
        str | None, Option(help="Of a running Ray cluster, or auto. Default: this machine alone.")
    ] = None,
    text_column: TextColumn = "text",
    keep: Keep = None,
    workers: Annotated[
        int | None, Option(min=1, help="Shards at once. Default: one for each core or GPU.")
    ] = None,
    device: Device = "cpu",
) -> None:
    """Predict over many Parquet shards, on all cores or on a Ray cluster."""
    from srlood.deploy.shards import predict_shards

    check_output(out, model, shards)
    count = predict_shards(model, shards, out, text_column, keep or (), address, workers, device)
    typer.echo(f"wrote {count:,} shards in {out}", err=True)

"""The commands that work on a log of users' texts."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from srlood.cli.options import (
    FORMATS,
    RATE_HELP,
    AsJson,
    Device,
    LabelColumn,
    Model,
    OodLabel,
    TextColumn,
    Texts,
    check_output,
)
from srlood.errors import InputError

app = typer.Typer()

ToLabel = Annotated[Path | None, Option(help="A table to label: .csv, .jsonl or .parquet.")]


def _check_new_table(output: Path | None, *inputs: Path) -> None:
    from srlood.files.output import check_ending

    check_output(output, *inputs)
    if output:
        check_ending(output)
        if output.exists():
            raise InputError(f"{output} exists, and may hold your labels: choose a new name")


@app.command()
def review(
    model: Model,
    file: Texts,
    output: ToLabel = None,
    count: Annotated[int, Option(min=1, help="How many texts to label.")] = 150,
    seed: Annotated[int, Option(min=0)] = 0,
    text_column: TextColumn = "text",
    device: Device = "auto",
) -> None:
    """Pick the texts of a log that are most worth labelling."""
    from srlood.files.candidates import REVIEW_SCHEMA
    from srlood.files.output import write_chunks
    from srlood.files.traffic import read_traffic

    _check_new_table(output, file, model)
    rows = read_traffic(file, text_column)

    import srlood

    table = srlood.review(srlood.Detector.load(model, device), rows, count, seed)
    write_chunks([table], output, REVIEW_SCHEMA)
    fair = (table["sample"] == "random").sum()
    typer.echo(
        f"{len(table):,} texts to label, of which the first {fair:,} are a random sample: label "
        "all of those. Write a class or `unknown` under label, and give the table to "
        "`srlood fit --traffic`, beside the log",
        err=True,
    )


@app.command()
def calibrate(
    model: Model,
    file: Annotated[
        Path | None, Argument(help=f"Newer texts, best with labels: {FORMATS}.")
    ] = None,
    reject_rate: Annotated[float | None, Option(help=RATE_HELP)] = None,
    precision: Annotated[
        float | None, Option(help="The share of accepted answers that should be right.")
    ] = None,
    ood_label: OodLabel = None,
    all_known: Annotated[
        bool, Option("--all-known", help="Trust that every unlabelled text is of a known class.")
    ] = False,
    text_column: TextColumn = "text",
    label_column: LabelColumn = "label",
    device: Device = "auto",
) -> None:
    """Change a detector's threshold in place, without training."""
    from srlood.files.traffic import read_traffic

    if file is None and reject_rate is None and precision is None:
        raise InputError("give --reject-rate, a FILE of newer texts, or both")
    rows = read_traffic(file, text_column, label_column) if file else None

    from srlood import Detector
    from srlood.persistence import DETECTOR

    with DETECTOR.opened(model) as stored:
        detector = Detector.from_parts(stored.parts, device)
    detector.calibrate(
        rows, reject_rate, precision=precision, ood_label=ood_label, all_known=all_known
    )
    stored.replace_calibration(detector.calibration.to_dict())
    typer.echo(detector.summary, err=True)


@app.command()
def discover(
    model: Model,
    file: Texts,
    output: ToLabel = None,
    groups: Annotated[int | None, Option(min=1, help="Default: as the texts suggest.")] = None,
    as_json: AsJson = False,
    text_column: TextColumn = "text",
    device: Device = "auto",
) -> None:
    """Group the rejected texts into candidates for new classes."""
    from srlood.files.candidates import SCHEMA
    from srlood.files.output import write_chunks
    from srlood.files.rowwise import TextFile

    _check_new_table(output, file, model)
    texts = TextFile(file, text_column).texts()

    import srlood

    found = srlood.discover(srlood.Detector.load(model, device), texts, groups)
    typer.echo(json.dumps(found.to_dict()) if as_json else found)
    if output:
        write_chunks([found.table], output, SCHEMA)
        typer.echo(f"fill in the labels in {output}, and give it to `srlood fit` too", err=True)

"""The command that compares two detectors."""

import json
from collections import deque
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from srlood.cli.options import (
    AsJson,
    Device,
    LabelColumn,
    OodLabel,
    TextColumn,
    Texts,
    check_output,
)

app = typer.Typer()


@app.command()
def compare(
    old: Annotated[Path, Argument(help="The saved detector that is in use.")],
    new: Annotated[Path, Argument(help="The one that may replace it.")],
    file: Texts,
    tolerance: Annotated[
        float | None,
        Option(help="Points of overall accuracy that may be lost. It needs labels. Default: 0."),
    ] = None,
    ood_label: OodLabel = None,
    output: Annotated[
        Path | None, Option(help="Write every changed row to a .csv, .jsonl or .parquet file.")
    ] = None,
    as_json: AsJson = False,
    text_column: TextColumn = "text",
    label_column: LabelColumn = "label",
    device: Device = "auto",
) -> None:
    """Show the verdicts that changed and, given labels, which detector is better.

    The exit status is 1 if the whole 95% interval says that NEW loses more than the tolerance.
    """
    from srlood.files.output import check_ending, write_chunks
    from srlood.files.traffic import read_traffic

    check_output(output, file, old, new)
    if output:
        check_ending(output)
    rows = read_traffic(file, text_column, label_column)

    from srlood import Detector
    from srlood.ood.comparison import SCHEMA, Comparer

    comparer = Comparer(
        Detector.load(old, device), Detector.load(new, device), ood_label, tolerance
    )
    if output:
        write_chunks(comparer.changes(rows), output, SCHEMA)
    else:
        deque(comparer.changes(rows), maxlen=0)
    comparison = comparer.result()
    typer.echo(json.dumps(comparison.to_dict()) if as_json else comparison)
    if comparison.is_worse:
        raise typer.Exit(1)

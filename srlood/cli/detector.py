"""The commands that make, use and measure a detector."""

import json
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from srlood.cli.options import (
    FORMATS,
    AsJson,
    Device,
    Encoder,
    Keep,
    LabelColumn,
    Labelled,
    Model,
    OodFiles,
    OodLabel,
    Output,
    Seed,
    TextColumn,
    Texts,
    Validation,
    check_output,
    given,
    texts_in,
)
from srlood.errors import InputError

app = typer.Typer()

RATE_HELP = "The share of known texts that may be rejected."
Tables = Annotated[list[Path], Argument(help=f"Texts and labels, in one file or more: {FORMATS}.")]


def _labelled_in(files: list[Path], text_column: str, label_column: str) -> list[list[Any]]:
    from srlood.files.candidates import read_further
    from srlood.files.tables import read_columns

    tables = [read_columns(files[0], text_column, label_column)]
    tables += [read_further(file, text_column, label_column) for file in files[1:]]
    return [list(chain(*parts)) for parts in zip(*tables, strict=True)]


def _perhaps_labelled(file: Path, text_column: str, label_column: str | None) -> list[Any]:
    from srlood.files.tables import read_columns

    try:
        return read_columns(file, text_column, label_column or "label")
    except InputError:
        if label_column:
            raise
        return [*read_columns(file, text_column), None]


@app.command()
def fit(
    train: Tables,
    out: Annotated[Path, Option(help="The folder to save the detector in.")],
    tune: Annotated[
        bool | None,
        Option(
            "--tune/--no-tune",
            help="Fine-tune the encoder too. Default: where it is likely to pay.",
        ),
    ] = None,
    ood: OodFiles = None,
    ood_label: OodLabel = None,
    catch_all: Annotated[
        bool, Option(help="Whether a class with a name such as 'other' means 'none of these'.")
    ] = True,
    validation: Validation = None,
    reject_rate: Annotated[float | None, Option(help=f"{RATE_HELP} Default: 0.05.")] = None,
    encoder: Encoder = None,
    method: Annotated[
        str | None, Option(help="Implies --tune: proto (default), ce, scl, margin, srl or srlood.")
    ] = None,
    scorer: Annotated[
        str | None,
        Option(help="kernel (default) or, with tuning, fused, msp, energy, maha, cosine or knn."),
    ] = None,
    epochs: Annotated[
        int | None, Option(help="Implies --tune. Default: 4, and up to 20 on small sets.")
    ] = None,
    max_length: Annotated[
        int | None, Option(help="Tokens read of a text. Default: as the encoder declares, or 256.")
    ] = None,
    batch_size: Annotated[int | None, Option(help="Implies --tune. Default: 64.")] = None,
    seed: Seed = None,
    text_column: TextColumn = "text",
    label_column: LabelColumn = "label",
    device: Device = "auto",
) -> None:
    """Train and calibrate a detector."""
    from srlood.files.tables import read_columns
    from srlood.persistence import DETECTOR

    DETECTOR.check_replaceable(out)
    texts, labels = _labelled_in(train, text_column, label_column)
    unknown = texts_in(ood, text_column)
    held_out = read_columns(validation, text_column, label_column) if validation else None

    from srlood import Detector

    options = given(reject_rate=reject_rate, encoder=encoder, method=method, scorer=scorer)
    options |= given(epochs=epochs, max_length=max_length, batch_size=batch_size, seed=seed)
    detector = Detector(**options, **given(tune=tune), device=device)
    pair = (held_out[0], held_out[1]) if held_out else None
    detector.fit(texts, labels, pair, ood=unknown, ood_label=ood_label, catch_all=catch_all)
    detector.save(out)
    typer.echo(f"saved a detector of {len(detector.classes)} classes in {out}", err=True)


@app.command()
def predict(
    model: Model,
    file: Texts,
    explain: Annotated[
        bool, Option("--explain", help="Add the nearest texts and the least familiar phrase.")
    ] = False,
    top_k: Annotated[int | None, Option(min=1, help="Add a ranking of this many classes.")] = None,
    output: Output = None,
    text_column: TextColumn = "text",
    keep: Keep = None,
    device: Device = "auto",
) -> None:
    """Label each text, and say whether it is out of distribution."""
    from srlood.files.rowwise import TextFile

    check_output(output, file, model)
    texts = TextFile(file, text_column, keep or ())

    from srlood import Detector

    detector = Detector.load(model, device)
    judge = partial(detector.predict_chunks, explain=explain, top_k=top_k)
    texts.write_results(judge, detector.schema(explain, top_k), output)


@app.command()
def evaluate(
    model: Model,
    test: Labelled,
    ood: OodFiles = None,
    ood_label: OodLabel = None,
    as_json: AsJson = False,
    report: Annotated[Path | None, Option(help="Write a self-contained .html page.")] = None,
    text_column: TextColumn = "text",
    label_column: LabelColumn = "label",
    device: Device = "auto",
) -> None:
    """Measure a detector on texts that it wasn't fitted on."""
    from srlood.files.tables import read_columns

    check_output(report, model, test, *(ood or []))
    if report and report.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{report}: the report's name must end in .html")
    texts, labels = read_columns(test, text_column, label_column)
    unknown = texts_in(ood, text_column)

    from srlood import Detector
    from srlood.ood.report import write_report

    evaluation = Detector.load(model, device).evaluate(texts, labels, unknown, ood_label)
    if report:
        write_report(evaluation, report)
    typer.echo(json.dumps(evaluation.to_dict()) if as_json else evaluation)


@app.command()
def audit(
    train: Tables,
    as_json: AsJson = False,
    encoder: Encoder = None,
    text_column: TextColumn = "text",
    label_column: LabelColumn = "label",
) -> None:
    """List a table's likely mislabelled rows, conflicting labels and confused classes."""
    texts, labels = _labelled_in(train, text_column, label_column)

    import srlood

    found = srlood.audit(texts, labels, **given(encoder=encoder))
    typer.echo(json.dumps(found.to_dict()) if as_json else found)


@app.command()
def calibrate(
    model: Model,
    file: Annotated[Path | None, Argument(help="Newer texts of the known classes.")] = None,
    reject_rate: Annotated[float | None, Option(help=RATE_HELP)] = None,
    text_column: TextColumn = "text",
    label_column: Annotated[str | None, Option(help="Default: label, if the file has it.")] = None,
    device: Device = "auto",
) -> None:
    """Change a detector's threshold in place, without training."""
    if file is None and reject_rate is None:
        raise InputError("give --reject-rate, a FILE of newer texts, or both")
    texts, labels = _perhaps_labelled(file, text_column, label_column) if file else (None, None)

    from srlood import Detector
    from srlood.persistence import DETECTOR

    with DETECTOR.opened(model) as stored:
        detector = Detector.from_parts(stored.parts, device)
    calibration = detector.calibrate(texts, reject_rate, labels=labels).calibration
    stored.replace_calibration(calibration.to_dict())
    rate, count = calibration.reject_rate, len(calibration.scores)
    typer.echo(
        f"{model} now rejects about {100 * rate:g}% of known texts, judging by {count} of them",
        err=True,
    )


@app.command()
def discover(
    model: Model,
    file: Texts,
    output: Annotated[
        Path | None, Option(help="A table to label: .csv, .jsonl or .parquet.")
    ] = None,
    groups: Annotated[int | None, Option(min=1, help="Default: as the texts suggest.")] = None,
    as_json: AsJson = False,
    text_column: TextColumn = "text",
    device: Device = "auto",
) -> None:
    """Group the rejected texts into candidates for new classes."""
    from srlood.files.candidates import SCHEMA
    from srlood.files.output import check_ending, write_chunks
    from srlood.files.rowwise import TextFile

    check_output(output, file, model)
    if output:
        check_ending(output)
        if output.exists():
            raise InputError(f"{output} exists, and may hold your labels: choose a new name")
    texts = TextFile(file, text_column).texts()

    import srlood

    found = srlood.discover(srlood.Detector.load(model, device), texts, groups)
    typer.echo(json.dumps(found.to_dict()) if as_json else found)
    if output:
        write_chunks([found.table], output, SCHEMA)
        typer.echo(f"fill in the labels in {output}, and give it to `srlood fit` too", err=True)


@app.command()
def roles(
    file: Texts,
    output: Output = None,
    text_column: TextColumn = "text",
    keep: Keep = None,
    device: Device = "auto",
) -> None:
    """Find agents (a0), verbs (v) and patients (a1) in English texts."""
    from srlood.files.rowwise import TextFile
    from srlood.roles.annotate import SCHEMA

    check_output(output, file)
    texts = TextFile(file, text_column, keep or ())

    from srlood import RoleTagger

    texts.write_results(partial(map, RoleTagger.pretrained(device=device).tag), SCHEMA, output)

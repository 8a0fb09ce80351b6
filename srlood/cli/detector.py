"""The commands that make, use and measure a detector."""

import json
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from srlood.cli.options import (
    EXAMPLES,
    RATE_HELP,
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

Tables = Annotated[list[Path], Argument(help=f"Texts and labels, in one file or more. {EXAMPLES}")]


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
    traffic: Annotated[
        list[Path] | None,
        Option(help="A log of users' texts, whose rows need no labels. Repeatable."),
    ] = None,
    traffic_text_column: Annotated[str | None, Option(help="Default: as the table's.")] = None,
    traffic_label_column: Annotated[str | None, Option(help="Default: as the table's.")] = None,
    slots: Annotated[bool, Option(help="Whether to learn the slots that the texts mark.")] = True,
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
    from srlood.files.examples import read_all_examples, read_examples
    from srlood.files.traffic import read_traffic
    from srlood.persistence import DETECTOR

    DETECTOR.check_replaceable(out)
    examples = read_all_examples(train, text_column, label_column, with_slots=slots)
    unknown = texts_in(ood, text_column)
    held_out = None
    if validation:
        held_out = read_examples(validation, text_column, label_column, with_slots=False)[:2]
    if traffic and len(train) > 1:  # as `--traffic logs/*.csv` gives
        names = ", ".join(map(str, train))
        typer.echo(f"training texts, which are stored: {names}. Each log needs --traffic", err=True)
    columns = traffic_text_column or text_column, traffic_label_column or label_column
    logs = [read_traffic(file, *columns, beside_table=True) for file in traffic or ()]

    from srlood import Detector

    options = given(reject_rate=reject_rate, encoder=encoder, method=method, scorer=scorer)
    options |= given(epochs=epochs, max_length=max_length, batch_size=batch_size, seed=seed)
    detector = Detector(**options, **given(tune=tune), device=device)
    detector.fit(
        examples.texts,
        examples.labels,
        held_out,
        ood=unknown,
        ood_label=ood_label,
        catch_all=catch_all,
        traffic=chain(*logs) if logs else None,
        slots=examples.slots,
        synonyms=examples.synonyms,
    )
    detector.save(out)
    types = f" and {len(detector.tagger.types)} slot types" if detector.tagger else ""
    typer.echo(f"saved a detector of {len(detector.classes)} classes{types} in {out}", err=True)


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
    from srlood.files.examples import read_examples

    check_output(report, model, test, *(ood or []))
    if report and report.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{report}: the report's name must end in .html")
    unknown = texts_in(ood, text_column)

    from srlood import Detector
    from srlood.ood.report import write_report

    detector = Detector.load(model, device)
    with_slots = detector.tagger is not None
    texts, labels, slots, _ = read_examples(test, text_column, label_column, with_slots)
    evaluation = detector.evaluate(texts, labels, unknown, ood_label, slots)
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
    from srlood.files.examples import read_all_examples

    texts, labels, *_ = read_all_examples(train, text_column, label_column, with_slots=False)

    import srlood

    found = srlood.audit(texts, labels, **given(encoder=encoder))
    typer.echo(json.dumps(found.to_dict()) if as_json else found)


@app.command()
def roles(
    file: Texts,
    int8: Annotated[
        bool, Option("--int8", help="About twice as fast on a CPU, after a slower start.")
    ] = False,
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

    tagger = RoleTagger.pretrained(device=device)
    if int8:
        from srlood.deploy.roles import in_int8

        tagger = in_int8(tagger)
    texts.write_results(partial(map, tagger.tag), SCHEMA, output)

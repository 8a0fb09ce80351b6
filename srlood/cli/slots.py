"""The commands of slot filling."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from srlood.cli.options import (
    AsJson,
    Device,
    Encoder,
    Keep,
    Output,
    Seed,
    TextColumn,
    Texts,
    Validation,
    check_output,
    given,
    texts_in,
)

app = typer.Typer(help="Slot filling that survives typos.", no_args_is_help=True)

Tagger = Annotated[Path, Argument(metavar="DIR", help="A saved slot tagger.")]
Tagged = Annotated[Path, Argument(help="CoNLL, JSON Lines, Rasa YAML, or a seq.in folder.")]


@app.command()
def fit(
    train: Tagged,
    out: Annotated[Path, Option(help="The folder to save the tagger in.")],
    validation: Validation = None,
    encoder: Encoder = None,
    method: Annotated[str | None, Option(help="light (default), cmda, crf or a baseline.")] = None,
    backbone: Annotated[
        str | None, Option(help="compact (default), transformer or bilstm.")
    ] = None,
    vectors: Annotated[str | None, Option(help="For bilstm: a file in GloVe's format.")] = None,
    infiller: Annotated[
        str | None, Option(help="For cmda: a BART. Default: bart-base, not adapted to tweets.")
    ] = None,
    epochs: Annotated[int | None, Option(help="Default: 5, and up to 40 on small sets.")] = None,
    batch_size: Annotated[int | None, Option(help="Default: 32.")] = None,
    seed: Seed = None,
    device: Device = "auto",
) -> None:
    """Train a slot tagger."""
    from srlood.files.examples import read_slot_examples
    from srlood.persistence import SLOT_TAGGER
    from srlood.slots.tagger import SlotTagger

    SLOT_TAGGER.check_replaceable(out)
    options = given(encoder=encoder, method=method, epochs=epochs, batch_size=batch_size, seed=seed)
    options |= given(backbone=backbone, vectors=vectors, infiller=infiller, device=device)
    tagger = SlotTagger(**options)
    texts, slots, synonyms = read_slot_examples(train)
    held_out = read_slot_examples(validation)[:2] if validation else None
    tagger.fit_texts(texts, slots, synonyms=synonyms, validation=held_out).save(out)
    typer.echo(f"saved a tagger of {len(tagger.types)} slot types in {out}", err=True)


@app.command()
def predict(
    model: Tagger,
    file: Texts,
    output: Output = None,
    text_column: TextColumn = "text",
    keep: Keep = None,
    device: Device = "auto",
) -> None:
    """Find the slots in raw texts."""
    from srlood.files.rowwise import TextFile
    from srlood.slots.tagger import SlotTagger

    check_output(output, file, model)
    texts = TextFile(file, text_column, keep or ())
    tagger = SlotTagger.load(model, device)
    texts.write_results(partial(map, tagger.predict), tagger.schema(), output)


@app.command()
def evaluate(
    model: Tagger,
    test: Tagged,
    open_type: Annotated[
        list[str] | None, Option(help="A slot type that counts in f1_ov. Repeatable.")
    ] = None,
    as_json: AsJson = False,
    device: Device = "auto",
) -> None:
    """Measure a tagger on sentences that it wasn't fitted on, clean and misspelt."""
    from srlood.files.examples import read_slot_examples
    from srlood.slots.tagger import SlotTagger

    texts, slots, _ = read_slot_examples(test)
    scores = SlotTagger.load(model, device).evaluate_texts(texts, slots, open_type or ())
    typer.echo(json.dumps(scores) if as_json else repr(scores))


@app.command()
def export(
    model: Tagger,
    out: Annotated[Path, Option(help="The folder to save the export in.")],
    known: Annotated[
        list[Path] | None, Option(help="Typical texts, to make and check int8 with. Repeatable.")
    ] = None,
    text_column: TextColumn = "text",
) -> None:
    """Save a tagger that runs on ONNX Runtime, without torch."""
    from srlood.deploy.slots import export_tagger
    from srlood.persistence import SLOT_TAGGER
    from srlood.slots.tagger import SlotTagger

    check_output(out, model)
    SLOT_TAGGER.check_replaceable(out)
    texts = texts_in(known, text_column)
    export_tagger(SlotTagger.load(model, "cpu"), texts, int8=bool(known)).save(out)
    typer.echo(f"saved the export in {out}", err=True)

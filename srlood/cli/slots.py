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
)

app = typer.Typer(help="Slot filling that survives typos.", no_args_is_help=True)

Tagger = Annotated[Path, Argument(metavar="DIR", help="A saved slot tagger.")]
Tagged = Annotated[Path, Argument(help="CoNLL columns, or .jsonl with words and tags.")]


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
    epochs: Annotated[int | None, Option(help="Default: 8, and up to 40 on small sets.")] = None,
    batch_size: Annotated[int | None, Option(help="Default: 32.")] = None,
    seed: Seed = None,
    device: Device = "auto",
) -> None:
    """Train a slot tagger."""
    from srlood.files.slot_files import read_words_and_tags
    from srlood.persistence import SLOT_TAGGER
    from srlood.slots.tagger import SlotTagger

    SLOT_TAGGER.check_replaceable(out)
    options = given(encoder=encoder, method=method, epochs=epochs, batch_size=batch_size, seed=seed)
    options |= given(backbone=backbone, vectors=vectors, infiller=infiller, device=device)
    tagger = SlotTagger(**options)
    held_out = read_words_and_tags(validation) if validation else None
    tagger.fit(*read_words_and_tags(train), held_out).save(out)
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
    from srlood.slots.tagger import SCHEMA, SlotTagger

    check_output(output, file, model)
    texts = TextFile(file, text_column, keep or ())
    texts.write_results(partial(map, SlotTagger.load(model, device).predict), SCHEMA, output)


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
    from srlood.files.slot_files import read_words_and_tags
    from srlood.slots.tagger import SlotTagger

    words, tags = read_words_and_tags(test)
    scores = SlotTagger.load(model, device).evaluate(words, tags, open_type or ())
    typer.echo(json.dumps(scores) if as_json else repr(scores))

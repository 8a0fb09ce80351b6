"""The arguments that commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from srlood.atomic import check_writable
from srlood.errors import InputError

FORMATS = "CSV, TSV, JSON, Parquet or xlsx"
EXAMPLES = f"A table ({FORMATS}), Rasa's YAML or folder, fastText lines, or a seq.in folder."
RATE_HELP = "The share of known texts that may be rejected."
Model = Annotated[Path, Argument(metavar="DIR", help="A saved detector.")]
Labelled = Annotated[Path, Argument(help=f"Texts and labels. {EXAMPLES}")]
Texts = Annotated[Path, Argument(help=f"{FORMATS}; or a text per line in .txt, or - for stdin.")]
Output = Annotated[Path | None, Option(help="Write to a .csv, .jsonl or .parquet file.")]
TextColumn = Annotated[str, Option(help="The column of texts.")]
Keep = Annotated[
    list[str] | None, Option(help="A column to copy into the results, such as an ID. Repeatable.")
]
LabelColumn = Annotated[str, Option(help="The column of labels.")]
Encoder = Annotated[str | None, Option(help="A Hugging Face name, or a folder.")]
Device = Annotated[str, Option(help="Where torch runs: auto, cpu, cuda, cuda:N or mps.")]
Seed = Annotated[int | None, Option(help="Default: 0.")]
Validation = Annotated[
    Path | None, Option(help="Labelled texts to validate on, which aren't learnt.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON instead of a table.")]
OodLabel = Annotated[str | None, Option(help="The label that marks texts of no known class.")]
OodFiles = Annotated[list[Path] | None, Option(help="Texts of no known class. Repeatable.")]


def texts_in(files: list[Path] | None, column: str) -> list[Any]:
    from srlood.files.tables import read_columns

    return [text for file in files or [] for text in read_columns(file, column)[0]]


def given(**options: Any) -> dict[str, Any]:
    """Those that the user set: the defaults live in the settings."""
    return {name: value for name, value in options.items() if value is not None}


def check_output(path: Path | None, *others: Path) -> None:
    """Refuse a path that is one of `others`, or lies in one: writing would destroy an input."""
    if path is None:
        return
    check_writable(path)
    places = [path.resolve(), *path.resolve().parents]
    for other in filter(Path.exists, others):
        if any(place.exists() and place.samefile(other) for place in places):
            raise InputError(f"{path} is, or lies in, {other}: keep inputs and outputs apart")

"""The command line. Heavy imports wait inside the commands, so that --help answers at once."""

from typing import Annotated

import typer
from typer import Option

from srlood.cli import compare, deploy, detector, slots, traffic
from srlood.errors import plain_messages
from srlood.startup import collect_garbage_less_often

app = typer.Typer(
    help="Text classifiers that can say 'none of these'.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(detector.app)
app.add_typer(traffic.app)
app.add_typer(compare.app)
app.add_typer(deploy.app)
app.add_typer(slots.app, name="slots")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(version("srlood"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_print_version)] = False,
) -> None:
    pass


def main() -> None:
    collect_garbage_less_often()
    with plain_messages():
        app()

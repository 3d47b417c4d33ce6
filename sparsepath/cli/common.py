"""Options and ways of printing that the commands share."""

import json
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from sparsepath.system.threads import MAX_THREADS

if TYPE_CHECKING:
    from sparsepath.graph import Plan

AsJson = Annotated[bool, typer.Option("--json", help="Write only JSON to standard output.")]
DeviceName = Annotated[Literal["cpu", "cuda"], typer.Option(help="Where the product runs.")]
Plugins = Annotated[
    list[str] | None,
    typer.Option("--plugin", help="A module or .py file that registers strategies."),
]
Threads = Annotated[
    int | None, typer.Option(min=1, max=MAX_THREADS, help="By default, all usable cores.")
]
Variable = Annotated[
    str | None, typer.Option(metavar="NAME", help='The matrix in a .mat file, such as "model.S".')
]


def load_plugins(plugins: list[str] | None) -> None:
    from sparsepath.strategies.plugins import load_plugin

    for plugin in plugins or ():
        load_plugin(plugin)


def printable(text: str) -> str:
    """A file's name must not steer the terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def plan_text(plan: Plan) -> str:
    """A terminal gets a node a line. A pipe gets a path a line, for other programs to read."""
    return plan.outline() if sys.stdout.isatty() else str(plan)


def print_json(data: Any) -> None:
    typer.echo(json.dumps(data, indent=2))


def print_rows(rows: Iterable[tuple[str, Any]]) -> None:
    for label, value in rows:
        typer.echo(f"{label:<16} {printable(str(value))}")

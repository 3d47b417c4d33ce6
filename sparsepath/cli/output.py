"""Options and ways of printing that the commands share."""

import json
from collections.abc import Iterable
from typing import Annotated, Any, Literal

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Write only JSON to standard output.")]
DeviceName = Annotated[Literal["cpu", "cuda"], typer.Option(help="Where the product runs.")]
Plugins = Annotated[
    list[str] | None,
    typer.Option("--plugin", help="A module or .py file that registers strategies."),
]


def load_plugins(plugins: list[str] | None) -> None:
    from sparsepath.strategies.plugins import load_plugin

    for plugin in plugins or ():
        load_plugin(plugin)


def printable(text: str) -> str:
    """A file's name must not steer the terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def print_json(data: Any) -> None:
    typer.echo(json.dumps(data, indent=2))


def print_rows(rows: Iterable[tuple[str, Any]]) -> None:
    for label, value in rows:
        typer.echo(f"{label:<16} {printable(str(value))}")

"""The command line. Each command imports what it needs when it runs, so `--help` is quick."""

import sys
from typing import Annotated

import typer

from sparsepath._version import __version__
from sparsepath.cli import show, tune
from sparsepath.cli.common import printable

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for command in (tune.tune, show.inspect, show.graph, show.report, show.export):
    app.command()(command)


@app.callback(invoke_without_command=True)
def root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Design a format and a kernel for a sparse matrix-vector product."""
    if version or context.invoked_subcommand is None:
        typer.echo(__version__ if version else context.get_help())
        raise typer.Exit


def main(arguments: list[str] | None = None) -> None:
    """Bad input gets one line on standard error and a non-zero exit status."""
    try:
        sys.exit(app(arguments, prog_name="sparsepath", standalone_mode=False))
    except typer.Abort, KeyboardInterrupt:
        sys.exit(130)
    except typer.TyperException as error:
        problem, status = error.format_message(), 2
    except OSError as error:
        problem, status = f"{error.filename}: {error.strerror}" if error.filename else str(error), 1
    except (ValueError, MemoryError, ImportError, RuntimeError) as error:
        problem, status = str(error) or repr(error), 1
    typer.echo(f"sparsepath: {printable(' '.join(problem.split()))}", err=True)
    sys.exit(status)

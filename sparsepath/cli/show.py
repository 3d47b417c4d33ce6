"""The commands that time nothing: `inspect`, `graph`, `report` and `export`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from sparsepath.cli.output import (
    AsJson,
    DeviceName,
    Plugins,
    load_plugins,
    print_json,
    print_rows,
    printable,
)

MatrixFile = Annotated[Path, Argument(metavar="FILE")]


def inspect(file: MatrixFile, as_json: AsJson = False) -> None:
    """Print a matrix's size and the features that steer the search."""
    from sparsepath.matrices.features import MOST_DISTINCT, Features, symmetry
    from sparsepath.matrices.readers.reading import matrix_name, read_matrix

    matrix = read_matrix(file)
    features = Features.of(matrix)
    facts = {"name": matrix_name(file), **asdict(features), "symmetry": symmetry(matrix)}
    if as_json:
        print_json(facts)
        return
    lengths, distinct = features.lengths, features.distinct_values
    spread = f"mean {lengths.mean:.1f}, deviation {lengths.deviation:.1f}"
    print_rows(
        [
            ("matrix", facts["name"]),
            ("size", f"{features.rows:,} x {features.columns:,}"),
            ("nonzeros", f"{features.nnz:,}"),
            ("dtype", features.dtype),
            ("symmetry", facts["symmetry"]),
            ("row lengths", f"{lengths.shortest:,} to {lengths.longest:,}, {spread}"),
            ("empty rows", f"{lengths.empty:,}"),
            ("distinct values", f"over {MOST_DISTINCT:,}" if distinct is None else f"{distinct:,}"),
            ("exact in", f"{features.exact_bits}-bit floats"),
            ("CSR bytes", f"{features.csr_bytes:,}"),
        ]
    )


def graph(
    plan: Annotated[Path | None, Argument(metavar="[PLAN]", help="A saved plan.")] = None,
    output: Annotated[Path | None, Option(help="An .svg, .png, .dot or .txt file.")] = None,
    plugins: Plugins = None,
) -> None:
    """Draw the strategy graph, or a saved plan."""
    from sparsepath.graph import Plan, drawing, strategy_graph

    load_plugins(plugins)
    loaded = Plan.load(plan) if plan else None
    text = str(loaded) if loaded else drawing.graph_text()
    tree = drawing.plan_tree(loaded) if loaded else None
    if output is None:
        typer.echo(text)
    elif output.suffix.lower() in (".svg", ".png"):
        drawing.draw(tree or drawing.staged_graph()).savefig(output, dpi=150)
    elif output.suffix.lower() in (".dot", ".gv"):
        output.write_text(drawing.dot(tree or strategy_graph()), encoding="utf-8")
    elif output.suffix.lower() == ".txt":
        output.write_text(text + "\n", encoding="utf-8")
    else:
        raise ValueError(f"{output}: the name must end in .svg, .png, .dot or .txt")


def report(
    logs: Annotated[list[Path], Argument(metavar="LOG_OR_FOLDER...")],
    output: Annotated[Path, Option(help="An .html page or a .csv table.")] = Path("report.html"),
    plugins: Plugins = None,
    as_json: Annotated[bool, Option("--json", help="Print the table as JSON instead.")] = False,
) -> None:
    """Write a page about one run or a batch, or a table with a row for each matrix."""
    from sparsepath.experiments.report import write_report
    from sparsepath.experiments.summary import find_logs, summarise

    load_plugins(plugins)
    paths = find_logs(logs)
    if as_json:
        print_json([asdict(summarise(path)[0]) for path in paths])
    else:
        write_report(paths, output)
        typer.echo(printable(str(output)))


def export(
    file: MatrixFile,
    output: Annotated[Path, Option(metavar="DIR", help="The folder to write to.")],
    device: DeviceName = "cpu",
    plan: Annotated[
        Path | None, Option(help="A saved plan. By default, the predicted one.")
    ] = None,
    arch: Annotated[str, Option(help="The CUDA architecture.")] = "sm_90",
    plugins: Plugins = None,
) -> None:
    """Write a kernel: IR and assembly, or CUDA C with its arrays and a host program."""
    from sparsepath.api import in_common_dtype
    from sparsepath.experiments.export import export
    from sparsepath.graph import Plan
    from sparsepath.kernels.cpu.host import host_device
    from sparsepath.kernels.cuda.device import describe
    from sparsepath.matrices.readers.reading import read_matrix

    load_plugins(plugins)
    target = describe(arch) if device == "cuda" else host_device()
    loaded, matrix = Plan.load(plan) if plan else None, read_matrix(file)
    if loaded:
        matrix, loaded = in_common_dtype(matrix, loaded)
    for path in export(matrix, loaded, target, output):
        typer.echo(printable(str(path)))

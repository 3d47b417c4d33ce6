"""The commands that time nothing: `inspect`, `graph`, `report` and `export`."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from sparsepath.cli.common import (
    AsJson,
    DeviceName,
    Plugins,
    Threads,
    Variable,
    load_plugins,
    plan_text,
    print_json,
    print_rows,
    printable,
)
from sparsepath.cli.outputs import check_output
from sparsepath.system.files import write_whole

ROUNDING = 1e-5
"""The asymmetry that float32 sums, or values printed with six digits, can leave."""

MatrixFile = Annotated[Path, Argument(metavar="FILE")]


def inspect(file: MatrixFile, variable: Variable = None, as_json: AsJson = False) -> None:
    """Print a matrix's size and the features that steer the search."""
    from sparsepath.matrices.features import MOST_DISTINCT, Features, symmetry
    from sparsepath.matrices.readers.reading import matrix_name, read_matrix
    from sparsepath.matrices.tolerance import asymmetry

    matrix = read_matrix(file, variable)
    features = Features.of(matrix)
    facts = {"name": matrix_name(file), **asdict(features), "symmetry": symmetry(matrix)}
    kind = facts["symmetry"]
    distance = asymmetry(matrix) if kind == "general" else 0.0
    if as_json:
        print_json(facts | {"asymmetry": distance if distance < math.inf else None})
        return
    if kind == "general" and distance <= ROUNDING:
        nearly = "symmetric or hermitian" if matrix.dtype.kind == "c" else "symmetric"
        enough = 10.0 ** math.ceil(math.log10(max(2 * distance, 1e-16)))
        kind = f"{nearly} but for rounding ({distance:.1e}); tune it with --tolerance {enough:.0e}"
    lengths, distinct = features.lengths, features.distinct_values
    spread = f"mean {lengths.mean:.1f}, deviation {lengths.deviation:.1f}"
    print_rows(
        [
            ("matrix", facts["name"]),
            ("size", f"{features.rows:,} x {features.columns:,}"),
            ("nonzeros", f"{features.nnz:,}"),
            ("dtype", features.dtype),
            ("symmetry", kind),
            ("row lengths", f"{lengths.shortest:,} to {lengths.longest:,}, {spread}"),
            ("empty rows", f"{lengths.empty:,}"),
            ("distinct values", f"over {MOST_DISTINCT:,}" if distinct is None else f"{distinct:,}"),
            ("exact in", f"{features.exact_bits}-bit floats"),
            ("CSR bytes", f"{features.csr_bytes:,}"),
        ]
    )


def graph(
    plan: Annotated[Path | None, Argument(metavar="[PLAN]", help="A saved plan, or a log.")] = None,
    output: Annotated[Path | None, Option(help="An .svg, .png, .dot or .txt file.")] = None,
    plugins: Plugins = None,
) -> None:
    """Draw the strategy graph, a saved plan, or a log's winner."""
    from sparsepath.graph import drawing, strategy_graph
    from sparsepath.tuner.log import load_plan

    load_plugins(plugins)
    loaded = load_plan(plan) if plan else None
    text = plan_text(loaded) if loaded and not output else str(loaded or drawing.graph_text())
    if output is None:
        typer.echo(text)
        return
    tree, suffix = drawing.plan_tree(loaded) if loaded else None, output.suffix.lower()[1:]
    if suffix not in ("svg", "png", "dot", "gv", "txt"):
        raise ValueError(f"{output}: the name must end in .svg, .png, .dot or .txt")
    is_picture = suffix in ("svg", "png")
    check_output(output, "picture" if is_picture else "graph", [plan, *(plugins or ())])
    if is_picture:
        figure = drawing.draw(tree or drawing.staged_graph())
        write_whole(output, drawing.image_bytes(figure, suffix))
    else:
        write_whole(
            output, f"{text}\n" if suffix == "txt" else drawing.dot(tree or strategy_graph())
        )


def report(
    logs: Annotated[list[Path], Argument(metavar="LOG_OR_FOLDER...")],
    output: Annotated[Path, Option(help="An .html page or a .csv table.")] = Path("report.html"),
    plugins: Plugins = None,
    as_json: Annotated[bool, Option("--json", help="Print the table as JSON instead.")] = False,
) -> None:
    """Write a page or a table about logs. Several folders are compared with the first."""
    from sparsepath.experiments.comparison import Comparison
    from sparsepath.experiments.report import page
    from sparsepath.experiments.summary import csv_text

    load_plugins(plugins)
    comparison = Comparison.of(logs)
    if as_json:
        print_json(comparison.rows())
        return
    kind = {".html": "report", ".htm": "report", ".csv": "table"}.get(output.suffix.lower())
    if kind is None:
        raise ValueError(f"{output}: a report's name must end in .html or .csv")
    check_output(output, kind, [*logs, *(plugins or ())])
    write_whole(output, csv_text(comparison.rows()) if kind == "table" else page(comparison))
    typer.echo(printable(str(output)))


def export(
    file: MatrixFile,
    output: Annotated[Path, Option(metavar="DIR", help="The folder to write to.")],
    device: DeviceName = "cpu",
    plan: Annotated[
        Path | None, Option(help="A saved plan or a log. By default, the predicted plan.")
    ] = None,
    arch: Annotated[str, Option(help="The CUDA architecture.")] = "sm_90",
    threads: Threads = None,
    variable: Variable = None,
    plugins: Plugins = None,
) -> None:
    """Write a kernel: its source, its arrays, and a program that checks and times it."""
    from sparsepath.api import in_common_dtype
    from sparsepath.experiments.export import export
    from sparsepath.kernels.cpu.host import host_device
    from sparsepath.kernels.cuda.device import describe
    from sparsepath.matrices.readers.reading import read_matrix
    from sparsepath.tuner.log import load_plan

    load_plugins(plugins)
    target = describe(arch) if device == "cuda" else host_device(threads)
    loaded, matrix = load_plan(plan) if plan else None, read_matrix(file, variable)
    if loaded:
        matrix, loaded = in_common_dtype(matrix, loaded)
    for path in export(matrix, loaded, target, output):
        typer.echo(printable(str(path)))

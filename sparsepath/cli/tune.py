"""`sparsepath tune`, for one file or a batch."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from sparsepath.cli.output import AsJson, DeviceName, Plugins, load_plugins, print_json, printable

if TYPE_CHECKING:
    from sparsepath.experiments.summary import Summary
    from sparsepath.tuner.options import Options
    from sparsepath.tuner.records import Trial

Names = list[str] | None


def tune(
    inputs: Annotated[list[Path], Argument(metavar="FILE_OR_FOLDER...")],
    device: DeviceName = "cpu",
    budget: Annotated[float | None, Option(help="Seconds of search: 5 without --trials.")] = None,
    trials: Annotated[int | None, Option(help="Stop after this many candidates.")] = None,
    threads: Annotated[int | None, Option(min=1, help="By default, all usable cores.")] = None,
    dtype: Annotated[str | None, Option(help="float32, float64, complex64 or complex128.")] = None,
    seed: Annotated[int, Option(help="For the search's proposals.")] = 0,
    require: Annotated[Names, Option(help="A strategy that every plan must hold.")] = None,
    exclude: Annotated[Names, Option(help="A strategy that no plan may hold.")] = None,
    log: Annotated[str | None, Option(help="The log, or a batch's folder. It is resumed.")] = None,
    cache: Annotated[bool, Option(help="Reuse and store plans on disk.")] = True,
    save_plan: Annotated[Path | None, Option(help="Write the winning plan to this file.")] = None,
    timeout: Annotated[float | None, Option(min=0, help="Seconds for a batch's job.")] = None,
    ray: Annotated[str | None, Option(metavar="ADDRESS", help='A Ray cluster, or "local".')] = None,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Search for the fastest product with a matrix, or with each of many."""
    from sparsepath.matrices.canonical import DTYPES
    from sparsepath.tuner.options import Options

    load_plugins(plugins)
    if dtype not in (None, *DTYPES):
        raise ValueError(f"--dtype must be one of {', '.join(DTYPES)}, not {dtype!r}")
    names = (
        [n.strip() for listed in given or () for n in listed.split(",")]
        for given in (require, exclude)
    )
    options = Options.checked(budget, trials, seed, *names)
    arguments = asdict(options) | {
        "device": device,
        "threads": threads,
        "dtype": dtype,
        "cache": cache,
    }
    del arguments["method"]
    to_folder = log is not None and (log.endswith(("/", os.sep)) or Path(log).is_dir())
    if not (inputs[1:] or inputs[0].is_dir() or to_folder or ray or timeout is not None):
        _tune_one(inputs[0], arguments | {"log": log}, save_plan, as_json)
        return
    if save_plan:
        raise ValueError("--save-plan takes one matrix; a batch's plans are in its logs")
    with tempfile.TemporaryDirectory() as scratch:
        shared = {"options": arguments, "timeout": timeout, "plugins": tuple(plugins or ())}
        rows = _tune_many(inputs, Path(log or scratch), options, shared, ray)
    print_json([asdict(row) for row in rows]) if as_json else _print_table(rows)
    raise typer.Exit(any(row.status != "ok" for row in rows))


@contextlib.contextmanager
def _progress_bar(total: float | None) -> Iterator[Callable[[float, str], None]]:
    """On standard error. It is drawn only between timings, because drawing takes a core."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    columns = progress.BarColumn(), progress.TextColumn("{task.description}", markup=False)
    settings: dict[str, Any] = {
        "auto_refresh": False,
        "transient": True,
        "disable": not console.is_terminal,
    }
    with progress.Progress(*columns, console=console, **settings) as bar:
        task = bar.add_task("starting", total=total)
        bar.refresh()
        yield lambda done, text: bar.update(task, completed=done, description=text, refresh=True)


def _tune_one(file: Path, arguments: dict[str, Any], save_plan: Path | None, as_json: bool) -> None:
    from sparsepath.api import tune
    from sparsepath.tuner.records import format_seconds

    if save_plan and not save_plan.parent.is_dir():
        raise ValueError(f"{save_plan}: its folder does not exist")
    passed: list[Trial] = []

    def best() -> "Trial":
        return min(passed, key=lambda trial: trial.seconds or 0.0)

    def show(trial: "Trial") -> None:
        if trial.seconds:
            passed.append(trial)
            done = len(passed) if arguments["trials"] else trial.elapsed
            update(done, f"{len(passed)} plans, best {format_seconds(best().seconds or 0)}")

    try:
        with _progress_bar(arguments["trials"] or arguments["budget"]) as update:
            op = tune(file, progress=show, **arguments)
    except KeyboardInterrupt:
        if not passed:
            raise
        plan, text = best().plan, format_seconds(best().seconds or 0)
        data = best().to_dict() | {"interrupted": True}
        text, status = (
            f"Interrupted. The best of {len(passed)} plans so far takes {text}:\n{plan}",
            130,
        )
    else:
        assert op.result is not None
        plan, data, text, status = op.plan, op.result.to_dict(), repr(op.result), 0
    print_json(data) if as_json else typer.echo(text)
    if save_plan:
        plan.save(save_plan)
    raise typer.Exit(status)


def _tune_many(
    inputs: list[Path], folder: Path, options: "Options", shared: dict[str, Any], ray: str | None
) -> list["Summary"]:
    from sparsepath.experiments import batch, cluster
    from sparsepath.experiments.job import Job
    from sparsepath.experiments.summary import summarise
    from sparsepath.tuner.log import LogError

    if folder.is_file():
        raise ValueError(f"{folder}: for a batch, --log names a folder, and this is a file")
    device, dtype = shared["options"]["device"], shared["options"]["dtype"]
    files = batch.find_files(inputs)
    jobs = [Job(str(file), str(batch.log_path(file, folder, dtype)), **shared) for file in files]
    todo = []
    for job in jobs:
        with contextlib.suppress(LogError):  # A damaged log is left alone, and shown in the table.
            todo += [] if batch.is_finished(job, options) else [job]
    ending = cluster.run_on_ray(todo, ray, device) if ray else batch.run_here(todo)
    with _progress_bar(len(jobs)) as update:
        for done, job in enumerate(ending, start=len(jobs) - len(todo) + 1):
            update(done, f"{done} of {len(jobs)}: {printable(Path(job.file).name)}")
    return [summarise(Path(job.log))[0] for job in jobs]


def _print_table(rows: list["Summary"]) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    from sparsepath.tuner.records import format_seconds

    figures = (Column(name, justify="right") for name in ("nonzeros", "time", "speed-up", "trials"))
    table = Table(Column("matrix", overflow="fold"), "status", *figures, box=None)
    for row in rows:
        timing = (format_seconds(row.seconds), f"{row.speedup:.2f}x") if row.seconds else ("", "")
        size = "" if row.nnz is None else f"{row.nnz:,}"
        table.add_row(printable(row.name), row.status, size, *timing, str(row.trials))
    Console(markup=False, emoji=False, highlight=False).print(table)
    for row in rows:
        if row.error:
            typer.echo(printable(f"{row.name}: {row.error}"))

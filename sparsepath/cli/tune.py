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

if TYPE_CHECKING:
    from sparsepath.experiments.job import Job
    from sparsepath.experiments.summary import Entry
    from sparsepath.matrices.readers.reading import MatrixFile
    from sparsepath.tuner.options import Options
    from sparsepath.tuner.records import Trial

Names = list[str] | None


def tune(
    inputs: Annotated[list[Path], Argument(metavar="FILE_OR_FOLDER...")],
    device: DeviceName = "cpu",
    budget: Annotated[float | None, Option(help="Seconds of search: 5 without --trials.")] = None,
    trials: Annotated[int | None, Option(help="Stop after this many candidates.")] = None,
    threads: Threads = None,
    dtype: Annotated[str | None, Option(help="float32, float64, complex64 or complex128.")] = None,
    seed: Annotated[int, Option(help="For the search's proposals.")] = 0,
    vectors: Annotated[int, Option(help="Search for a product with this many columns.")] = 1,
    tolerance: Annotated[float, Option(help="How far a row's values may move. 0 is exact.")] = 0.0,
    variable: Variable = None,
    require: Annotated[Names, Option(help="A strategy that every plan must hold.")] = None,
    exclude: Annotated[Names, Option(help="A strategy that no plan may hold.")] = None,
    log: Annotated[str | None, Option(help="The log, or a batch's folder. It is resumed.")] = None,
    cache: Annotated[bool, Option(help="Reuse and store plans on disk.")] = True,
    save_plan: Annotated[
        str | None, Option(help="A file for the plan, or a batch's folder.")
    ] = None,
    timeout: Annotated[float | None, Option(min=0, help="Seconds for a batch's job.")] = None,
    ray: Annotated[str | None, Option(metavar="ADDRESS", help='A Ray cluster, or "local".')] = None,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Search for the fastest product with a matrix, or with each of many."""
    from sparsepath.matrices.canonical import DTYPES
    from sparsepath.matrices.readers.reading import MatrixFile
    from sparsepath.tuner.options import Options

    load_plugins(plugins)
    if dtype not in (None, *DTYPES):
        raise ValueError(f"--dtype must be one of {', '.join(DTYPES)}, not {dtype!r}")
    names = (
        [n.strip() for listed in given or () for n in listed.split(",")]
        for given in (require, exclude)
    )
    options = Options.checked(budget, trials, seed, *names, vectors=vectors, tolerance=tolerance)
    passed_on = ("budget", "trials", "seed", "require", "exclude", "vectors", "tolerance")
    arguments = {name: getattr(options, name) for name in passed_on}
    arguments |= {"device": device, "threads": threads, "dtype": dtype, "cache": cache}
    paths = inputs[0], log, save_plan
    if not (inputs[1:] or any(map(_is_folder, paths)) or ray or timeout is not None):
        read = [inputs[0], *(plugins or ())]
        if log is not None:
            check_output(log, None, read)
        if save_plan is not None:
            check_output(save_plan, "plan", [*read, log])
        _tune_one(MatrixFile(inputs[0], variable), arguments | {"log": log}, save_plan, as_json)
        return
    for option, folder in (("--log", log), ("--save-plan", save_plan)):
        if folder is not None and os.path.isfile(folder):
            raise ValueError(f"{folder}: for a batch, {option} names a folder, and this is a file")
    with tempfile.TemporaryDirectory() as scratch:
        shared = {"timeout": timeout, "plugins": tuple(plugins or ()), "variable": variable}
        jobs = _jobs(inputs, Path(log or scratch), arguments, shared)
        entries = _tune_many(jobs, options, save_plan, ray)
    print_json([asdict(entry.summary) for entry in entries]) if as_json else _print_table(entries)
    raise typer.Exit(any(entry.summary.status != "ok" for entry in entries))


def _is_folder(path: str | Path | None) -> bool:
    return path is not None and (str(path).endswith(("/", os.sep)) or os.path.isdir(path))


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


def _tune_one(
    file: MatrixFile, arguments: dict[str, Any], save_plan: str | None, as_json: bool
) -> None:
    from sparsepath.api import tune
    from sparsepath.tuner.log import read_log
    from sparsepath.tuner.records import format_seconds

    passed: list[Trial] = []

    def best() -> Trial:
        return min(passed, key=lambda trial: trial.seconds or 0.0)

    def show(trial: Trial) -> None:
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
        plan, data, status = best().plan, best().to_dict() | {"interrupted": True}, 130
        seconds = format_seconds(best().seconds or 0)
        heading, figures = (
            f"Interrupted. The best of {len(passed)} plans so far takes {seconds}:\n",
            [],
        )
    else:
        assert op.result is not None
        if arguments["log"] and (header := (log := read_log(arguments["log"])).header):
            passed = log.trials_like(header)  # A resumed search does not time the presets again.
        plan, data, status = op.plan, op.result.to_dict(), 0
        heading, figures = "", op.result.figures(passed)
    if as_json:
        print_json(data)
    else:
        typer.echo(heading + plan_text(plan))
        print_rows(figures)
    if save_plan is not None:
        check_output(save_plan, "plan", ())  # The search may have made the file, as its log.
        plan.save(save_plan)
    raise typer.Exit(status)


def _jobs(
    inputs: list[Path], folder: Path, arguments: dict[str, Any], shared: dict[str, Any]
) -> list[Job]:
    from sparsepath.experiments.batch import find_files, log_path
    from sparsepath.experiments.job import Job

    files = find_files(inputs)
    logs = (log_path(file, folder, arguments["dtype"], shared["variable"]) for file in files)
    return [Job(str(f), str(log), arguments, **shared) for f, log in zip(files, logs, strict=True)]


def _tune_many(
    jobs: list[Job], options: Options, plan_folder: str | None, ray: str | None
) -> list[Entry]:
    from sparsepath.experiments import batch, cluster
    from sparsepath.experiments.summary import read_entry
    from sparsepath.tuner.log import LogError

    plans = []
    if plan_folder is not None:
        os.makedirs(plan_folder, exist_ok=True)
        plans = batch.plan_paths(jobs, Path(plan_folder))
    for path in plans:  # No matrix or log begins as a plan does.
        check_output(path, "plan", ())
    todo = []
    for job in jobs:
        with contextlib.suppress(LogError):  # A damaged log is left alone, and shown in the table.
            todo += [] if batch.is_finished(job, options) else [job]
    device = jobs[0].options["device"]
    ending = cluster.run_on_ray(todo, ray, device) if ray else batch.run_here(todo)
    try:
        with _progress_bar(len(jobs)) as update:
            for done, job in enumerate(ending, start=len(jobs) - len(todo) + 1):
                update(done, f"{done} of {len(jobs)}: {printable(Path(job.file).name)}")
    finally:  # After Ctrl-C too, since the logs may be temporary.
        entries = [read_entry(Path(job.log)) for job in jobs]
        for path, entry in zip(plans, entries, strict=False):
            if entry.log.result:
                entry.log.result.plan.save(path)
    return entries


def _print_table(entries: list[Entry]) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    from sparsepath.tuner.records import format_seconds

    names = ("nonzeros", "time", "speed-up", "over preset", "trials")
    figures = (Column(name, justify="right") for name in names)
    table = Table(Column("matrix", overflow="fold"), "status", *figures, box=None)
    for entry in entries:
        row = entry.summary
        size = "" if row.nnz is None else f"{row.nnz:,}"
        seconds = format_seconds(row.seconds) if row.seconds else ""
        ratios = (f"{ratio:.2f}x" if ratio else "" for ratio in (row.speedup, entry.preset_speedup))
        table.add_row(printable(row.name), row.status, size, seconds, *ratios, str(row.trials))
    Console(markup=False, emoji=False, highlight=False).print(table)
    for entry in entries:
        if entry.summary.error:
            typer.echo(printable(f"{entry.summary.name}: {entry.summary.error}"))

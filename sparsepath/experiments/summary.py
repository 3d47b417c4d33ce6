"""One row for each log: the batch's table, the report's, and the CSV."""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from sparsepath.tuner.log import Log, LogError, read_log

FIGURES = (
    "seconds",
    "baseline",
    "baseline_seconds",
    "speedup",
    "gflops",
    "bytes_per_nonzero",
    "break_even",
)


@dataclass(frozen=True)
class Summary:
    name: str
    status: str
    """ok, unfinished, unreadable, or the status of the log's failure."""
    rows: int | None = None
    columns: int | None = None
    nnz: int | None = None
    dtype: str | None = None
    device: str | None = None
    seconds: float | None = None
    baseline: str | None = None
    baseline_seconds: float | None = None
    speedup: float | None = None
    gflops: float | None = None
    bytes_per_nonzero: float | None = None
    break_even: int | None = None
    trials: int = 0
    plan: str | None = None
    error: str | None = None
    log: str | None = None


def summarise(path: Path) -> tuple[Summary, Log]:
    try:
        log = read_log(path)
    except LogError as error:
        return Summary(path.stem, "unreadable", error=str(error), log=path.name), Log()
    row: dict[str, Any] = {"name": path.stem, "status": "unfinished", "log": path.name}
    if log.header:
        matrix = log.header.matrix
        row |= {key: matrix[key] for key in ("rows", "columns", "nnz", "dtype")}
        row |= {"name": matrix["name"] or path.stem, "device": log.header.machine["device"]}
    if log.failure:
        row |= {"name": log.failure.name, "status": log.failure.status, "error": log.failure.error}
    if log.result:
        row |= {key: getattr(log.result, key) for key in FIGURES}
        row |= {"status": "ok", "plan": str(log.result.plan)}
    row["trials"] = len(log.trials)
    return Summary(**row), log


def find_logs(inputs: Iterable[Path]) -> list[Path]:
    logs: list[Path] = []
    for path in inputs:
        found = sorted(path.glob("*.jsonl"), key=lambda log: log.name.lower())
        if not path.is_dir():
            read_log(path)  # A file that was named must be a log. One in a folder may be damaged.
            found = [path]
        elif not found:
            raise ValueError(f"{path}: the folder holds no .jsonl log")
        logs += found
    return list(dict.fromkeys(logs))


def write_csv(summaries: Sequence[Summary], path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8", errors="replace") as file:
        writer = csv.writer(file)
        writer.writerow(spec.name for spec in fields(Summary))
        writer.writerows(map(_as_text, asdict(summary).values()) for summary in summaries)


def _as_text(cell: Any) -> Any:
    """A spreadsheet runs a cell that begins like a formula, unless an apostrophe comes first."""
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(tuple("=+-@\t\r\n"))
    return f"'{cell}" if is_formula else cell

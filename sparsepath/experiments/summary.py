"""One row for each log: the batch's table, the report's, and the CSV."""

import csv
import io
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from sparsepath.graph import presets
from sparsepath.tuner.log import Log, LogError, read_log
from sparsepath.tuner.options import Options
from sparsepath.tuner.records import Trial, preset_trials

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


@dataclass(frozen=True)
class Entry:
    """A log and what a report says about it. Its dicts are empty if the log has no header."""

    summary: Summary
    log: Log

    @property
    def seconds(self) -> float | None:
        return self.summary.seconds

    @property
    def matrix(self) -> dict[str, Any]:
        return self.log.header.matrix if self.log.header else {}

    @property
    def machine(self) -> dict[str, Any]:
        return self.log.header.machine if self.log.header else {}

    @property
    def options(self) -> dict[str, Any]:
        return complete_options(self.log.header.options) if self.log.header else {}

    @cached_property
    def presets(self) -> dict[str, Trial]:
        """Those that were timed as the winner was, fastest first."""
        return preset_trials(self.log.trials_like(self.log.header)) if self.log.header else {}

    @property
    def best_preset(self) -> str | None:
        return next(iter(self.presets), None)

    @property
    def preset_speedup(self) -> float | None:
        best = self.presets[self.best_preset].seconds if self.best_preset else None
        return best / self.seconds if best and self.seconds else None

    def row(self) -> dict[str, Any]:
        times = {name: trial.seconds for name, trial in self.presets.items()}
        return asdict(self.summary) | {
            "options": self.options or None,
            "machine": self.machine or None,
            "presets_timed": len(times),
            "best_preset": self.best_preset,
            "best_preset_seconds": times.get(self.best_preset or ""),
            "speedup_over_best_preset": self.preset_speedup,
            **{f"{name}_seconds": times.get(name) for name in presets()},
        }


def complete_options(logged: dict[str, Any]) -> dict[str, Any]:
    """Today's options as JSON holds them, with the default of each that a log is too old for."""
    options = {name: logged.get(name, default) for name, default in Options().to_dict().items()}
    return json.loads(json.dumps(options))


def read_entry(path: Path) -> Entry:
    try:
        log = read_log(path)
    except (LogError, OSError) as error:
        return Entry(Summary(path.stem, "unreadable", error=str(error), log=path.name), Log())
    row: dict[str, Any] = {"name": path.stem, "status": "unfinished", "log": path.name}
    if log.header:
        matrix = log.header.matrix
        row |= {key: matrix[key] for key in ("rows", "columns", "nnz", "dtype")}
        row |= {"name": matrix.get("name") or path.stem, "device": log.header.machine["device"]}
    if log.failure:
        row |= {"name": log.failure.name, "status": log.failure.status, "error": log.failure.error}
    if log.result:
        row |= {key: getattr(log.result, key) for key in FIGURES}
        row |= {"status": "ok", "plan": str(log.result.plan)}
    row["trials"] = len(log.trials)
    return Entry(Summary(**row), log)


def csv_text(rows: Sequence[dict[str, Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([[*rows[0]], *(map(_cell, row.values()) for row in rows)])
    return text.getvalue()


def _cell(cell: Any) -> Any:
    """A spreadsheet runs a cell that begins like a formula, unless an apostrophe comes first."""
    if isinstance(cell, dict):
        return json.dumps(cell)
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(tuple("=+-@\t\r\n"))
    return f"'{cell}" if is_formula else cell

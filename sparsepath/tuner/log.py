"""Experiment logs: JSON Lines that are appended to as trials end, and resumed after a kill."""

import contextlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sparsepath.graph import Plan
from sparsepath.tuner.records import LOG_VERSION, Failure, Header, Record, Result, Trial

if TYPE_CHECKING:
    import optuna

OPENINGS = (b'{"kind": "run"', b'{"kind": "failure"')


class LogError(ValueError):
    pass


@dataclass
class Run:
    """What one call of `tune` wrote. It has no result if it was interrupted."""

    header: Header
    trials: list[Trial] = field(default_factory=list)
    result: Result | None = None


@dataclass
class Log:
    """A log's runs. `header`, `trials` and `result` leave out runs for the transpose."""

    runs: list[Run] = field(default_factory=list)
    failure: Failure | None = None
    """Why the last job of a batch did not finish."""

    def __iter__(self) -> Iterator[Record]:
        for run in self.runs:
            yield from (run.header, *run.trials, *([run.result] if run.result else []))
        yield from [self.failure] if self.failure else []

    @property
    def forward_runs(self) -> list[Run]:
        return [run for run in self.runs if not run.header.transposed]

    @property
    def header(self) -> Header | None:
        """Of the last run. None if the matrix could not be read."""
        return self.forward_runs[-1].header if self.forward_runs else None

    @property
    def trials(self) -> list[Trial]:
        return [trial for run in self.forward_runs for trial in run.trials]

    @property
    def result(self) -> Result | None:
        """Of the last run. None if it did not finish."""
        return self.forward_runs[-1].result if self.forward_runs and not self.failure else None

    def to_study(self, storage: str | None = None, name: str | None = None) -> "optuna.Study":
        """The trials as an Optuna study, in memory or at a URL such as "sqlite:///run.db"."""
        from sparsepath.tuner.study import to_study

        return to_study(self, storage, name)


def read_log(path: str | os.PathLike[str]) -> Log:
    """The typed records of a log. A torn last line is passed over, and the file is not changed."""
    return _parse(Path(path))[0]


def _parse(path: Path) -> tuple[Log, int]:
    """The log, and the length of the file without a torn last line."""
    log, length = Log(), 0
    with path.open("rb") as file:
        for number, line in enumerate(file, start=1):
            try:
                if line.strip():
                    _add(log, json.loads(line))
            except (ValueError, TypeError, KeyError) as error:
                is_log = log != Log() or any(o.startswith(line[: len(o)]) for o in OPENINGS)
                if is_log and isinstance(error, json.JSONDecodeError) and line[-1:] != b"\n":
                    break
                problem = f"cannot read line {number}" if is_log else "not a sparsepath log"
                raise LogError(f"{path}: {problem}: {error}") from None
            length += len(line)
    return log, length


def _add(log: Log, data: Any) -> None:
    kind = data.get("kind") if isinstance(data, dict) else None
    if kind in (Header.kind, Failure.kind) and data["version"] != LOG_VERSION:
        raise ValueError(f"its format version is {data['version']!r}, not {LOG_VERSION}")
    if kind == Header.kind:
        log.runs.append(Run(Header.from_dict(data)))
        log.failure = None
    elif kind == Failure.kind:
        log.failure = Failure.from_dict(data)
    elif kind == Trial.kind and log.runs:
        log.runs[-1].trials.append(Trial.from_dict(data))
    elif kind == Result.kind and log.runs:
        log.runs[-1].result = Result.from_dict(data)
    else:
        raise ValueError('expected a record of kind "run", then "trial" or "result"')


def append(path: Path, record: Record) -> None:
    with path.open("ab") as file:
        file.write(json.dumps(record.to_dict(), allow_nan=False).encode() + b"\n")


def _pending(path: Path) -> Path:
    """Holds the plan that is being tried. Finding it means that the process died there."""
    return path.with_name(path.name + ".pending")


def reopen(path: Path, digest: str | None = None) -> Log:
    """Make a log ready for appending after whatever ended its last writer, or create it.

    A file that is not a log, or the log of a matrix with another digest, is refused untouched.
    """
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    log, length = _parse(path)
    if digest and log.runs and log.runs[0].header.matrix["digest"] != digest:
        raise LogError(f"{path}: the log belongs to another matrix or dtype; choose another file")
    with path.open("rb+") as file:
        file.truncate(length)
        file.seek(max(length - 1, 0))
        if file.read() not in (b"", b"\n"):
            file.write(b"\n")
    with contextlib.suppress(FileNotFoundError, ValueError):
        killer = Trial(Plan.load(_pending(path)), "crashed", error="the process died here")
        if log.runs and log.runs[-1].result is None:
            log.runs[-1].trials.append(killer)
            append(path, killer)
    _pending(path).unlink(missing_ok=True)
    return log


class LogWriter:
    """Appends one run. Without a path it keeps nothing."""

    def __init__(self, path: Path | None = None, header: Header | None = None) -> None:
        self._path = path
        self.earlier: list[Trial] = []
        """Trials of earlier runs that were measured like this one's."""
        if path is None or header is None:
            return
        for run in reopen(path, header.matrix["digest"]).runs:
            if (run.header.machine, run.header.transposed) == (header.machine, header.transposed):
                self.earlier += run.trials
        self.write(header)

    def write(self, record: Record) -> None:
        if self._path is not None:
            append(self._path, record)

    @contextlib.contextmanager
    def attempting(self, plan: Plan) -> Iterator[None]:
        if self._path is None:
            yield
            return
        try:
            plan.save(_pending(self._path))
            yield
        finally:
            _pending(self._path).unlink(missing_ok=True)

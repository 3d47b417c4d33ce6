"""Experiment logs: JSON Lines that are appended to as trials end, and resumed after a kill."""

import contextlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sparsepath.graph import Plan
from sparsepath.tuner.records import LOG_VERSION, Header, Record, Result, Trial

if TYPE_CHECKING:
    import optuna

OPENING = b'{"kind": "run"'


class LogError(ValueError):
    pass


@dataclass
class Run:
    """What one call of `tune` wrote. It has no result if it was interrupted."""

    header: Header
    trials: list[Trial] = field(default_factory=list)
    result: Result | None = None


@dataclass(frozen=True)
class Log:
    """A log's runs. `header`, `trials` and `result` leave out runs for the transpose."""

    runs: list[Run]

    def __iter__(self) -> Iterator[Record]:
        for run in self.runs:
            yield from (run.header, *run.trials, *([run.result] if run.result else []))

    @property
    def forward_runs(self) -> list[Run]:
        return [run for run in self.runs if not run.header.transposed]

    @property
    def header(self) -> Header:
        return self.forward_runs[-1].header

    @property
    def trials(self) -> list[Trial]:
        return [trial for run in self.forward_runs for trial in run.trials]

    @property
    def result(self) -> Result | None:
        """Of the last run."""
        return self.forward_runs[-1].result

    def to_study(self, storage: str | None = None, name: str | None = None) -> "optuna.Study":
        """The trials as an Optuna study, in memory or at a URL such as "sqlite:///run.db"."""
        from sparsepath.tuner.study import to_study

        return to_study(self, storage, name)


def read_log(path: str | os.PathLike[str]) -> Log:
    """The typed records of a log. A torn last line is passed over, and the file is not changed."""
    runs, _ = _parse(Path(path))
    if not runs:
        raise LogError(f"{path}: not a sparsepath log: it holds no run")
    return Log(runs)


def _parse(path: Path) -> tuple[list[Run], int]:
    """The runs, and the length of the file without a torn last line."""
    runs: list[Run] = []
    length = 0
    with path.open("rb") as file:
        for number, line in enumerate(file, start=1):
            try:
                if line.strip():
                    _add(runs, json.loads(line))
            except (ValueError, TypeError, KeyError) as error:
                torn = isinstance(error, json.JSONDecodeError) and not line.endswith(b"\n")
                if torn and (runs or OPENING.startswith(line[: len(OPENING)])):
                    break
                problem = f"line {number} is damaged" if runs else "not a sparsepath log"
                raise LogError(f"{path}: {problem}: {error}") from None
            length += len(line)
    return runs, length


def _add(runs: list[Run], data: Any) -> None:
    kind = data.get("kind") if isinstance(data, dict) else None
    if kind == Header.kind:
        if data["version"] != LOG_VERSION:
            raise ValueError(f"its format version is {data['version']!r}, not {LOG_VERSION}")
        runs.append(Run(Header.from_dict(data)))
    elif kind == Trial.kind and runs:
        runs[-1].trials.append(Trial.from_dict(data))
    elif kind == Result.kind and runs:
        runs[-1].result = Result.from_dict(data)
    else:
        raise ValueError('expected a record of kind "run", then "trial" or "result"')


class LogWriter:
    """Appends one run. Without a path it keeps nothing.

    While a candidate is being tried, its plan stands in the file `<log>.pending`. Finding that
    file means that the process died there.
    """

    def __init__(
        self, path: str | os.PathLike[str] | None = None, header: Header | None = None
    ) -> None:
        self._path = None if path is None else Path(path)
        self.earlier: list[Trial] = []
        """Trials of earlier runs that were measured like this one's."""
        if self._path is None or header is None:
            return
        self._pending = self._path.with_name(self._path.name + ".pending")
        runs = self._resume(self._path, header) if self._path.exists() else []
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self.write(header)
        for run in runs:
            if (run.header.machine, run.header.transposed) == (header.machine, header.transposed):
                self.earlier += run.trials

    def _resume(self, path: Path, header: Header) -> list[Run]:
        runs, length = _parse(path)
        if runs and runs[0].header.matrix["digest"] != header.matrix["digest"]:
            raise LogError(
                f"{path}: the log belongs to another matrix or dtype; give this one its own log"
            )
        with path.open("rb+") as file:
            file.truncate(length)
            file.seek(max(length - 1, 0))
            if file.read() not in (b"", b"\n"):
                file.write(b"\n")
        with contextlib.suppress(FileNotFoundError, ValueError):
            killer = Trial(Plan.load(self._pending), "crashed", error="the process died here")
            if runs and runs[-1].result is None:
                runs[-1].trials.append(killer)
                self.write(killer)
        self._pending.unlink(missing_ok=True)
        return runs

    def write(self, record: Record) -> None:
        if self._path is not None:
            with self._path.open("ab") as file:
                file.write(json.dumps(record.to_dict(), allow_nan=False).encode() + b"\n")

    @contextlib.contextmanager
    def attempting(self, plan: Plan) -> Iterator[None]:
        if self._path is None:
            yield
            return
        try:
            plan.save(self._pending)
            yield
        finally:
            self._pending.unlink(missing_ok=True)

"""Experiment logs: JSON Lines that are appended to as trials end, and resumed after a kill."""

import contextlib
import json
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from sparsepath.graph import Plan
from sparsepath.system.files import PathLike, set_lock
from sparsepath.tuner.records import LOG_VERSION, Failure, Header, Record, Result, Trial

if TYPE_CHECKING:
    import optuna

OPENINGS = (b'{"kind": "run"', b'{"kind": "failure"')


class LogError(ValueError):
    """The file is not a sound log, or not this matrix's."""


class LogBusyError(RuntimeError):
    """Another search is writing to the log."""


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

    def trials_like(self, header: Header) -> list[Trial]:
        """The trials whose times can be compared with those of this header's run."""
        return [t for run in self.runs if run.header.measures_like(header) for t in run.trials]

    def to_study(self, storage: str | None = None, name: str | None = None) -> optuna.Study:
        """The trials as an Optuna study, in memory or at a URL such as "sqlite:///run.db"."""
        from sparsepath.tuner.study import to_study

        return to_study(self.trials, storage, name)


def read_log(path: PathLike) -> Log:
    """The typed records of a log. A torn last line is passed over, and the file is not changed."""
    return _parse(Path(path))[0]


def load_plan(source: Plan | Mapping[str, Any] | Log | PathLike) -> Plan:
    """As `Plan.load`, but a log or its file stands for the winner of its last finished run."""
    where = ""
    if isinstance(source, str | os.PathLike) and os.path.isfile(source):
        with open(source, "rb") as file:
            first_line = file.readline()
        if any(opening in first_line for opening in OPENINGS):
            source, where = read_log(source), f"{source}: "
    if not isinstance(source, Log):
        return Plan.load(source)
    winners = [run.result.plan for run in source.forward_runs if run.result]
    if not winners:
        raise LogError(f"{where}the log has no winner yet; tune with it again to finish its run")
    return winners[-1]


def _parse(path: Path) -> tuple[Log, int]:
    """The log, and the length of the file without a torn last line."""
    log, length = Log(), 0
    with path.open("rb") as file:
        for number, line in enumerate(file, start=1):
            try:
                if line.strip():
                    _add(log, json.loads(line))
            except (ValueError, RecursionError) as error:
                is_log = log != Log() or any(o.startswith(line[: len(o)]) for o in OPENINGS)
                is_torn = isinstance(error, json.JSONDecodeError) and line[-1:] != b"\n"
                if is_log and is_torn:
                    break
                problem = f"cannot read line {number}" if is_log else "not a sparsepath log"
                raise LogError(f"{path}: {problem}: {error}") from None
            length += len(line)
    return log, length


def _add(log: Log, data: Any) -> None:
    kind = data.get("kind") if isinstance(data, dict) else None
    if kind in (Header.kind, Failure.kind) and data.get("version") != LOG_VERSION:
        raise ValueError(f"its format version is {data.get('version')!r}, not {LOG_VERSION}")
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


class LogWriter:
    """The one writer of a log, until its `with` block ends. Without a path it keeps nothing.

    It creates the log, or mends what the end of the last writer left. A header opens a new run.
    A file that is not a log, or is another matrix's or another writer's, is refused untouched.
    """

    def __init__(self, path: PathLike | None = None, header: Header | None = None) -> None:
        self.found = Log()
        """The log as it was before this writer's own records."""
        self.earlier: list[Trial] = []
        """Trials of earlier runs that were measured like this one's."""
        self._file = None
        if path is None:
            return
        self._path = Path(path)
        self._pending = Path(f"{os.path.realpath(path)}.pending")
        """Holds the plan that is being tried. Finding it means that the process died there."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._file = self._path.open("ab+", buffering=0)
        try:
            if not set_lock(self._file, True):
                raise LogBusyError(f"{path}: the log is in use by another search")
            self._resume(header)
        except BaseException:
            self.close()
            raise

    def _resume(self, header: Header | None) -> None:
        assert self._file is not None
        self.found, length = _parse(self._path)
        runs = self.found.runs
        if header and runs and runs[0].header.matrix["digest"] != header.matrix["digest"]:
            raise LogError(
                f"{self._path}: the log belongs to another matrix or dtype; choose another file"
            )
        self._file.truncate(length)
        self._file.seek(max(length - 1, 0))
        if self._file.read(1) not in (b"", b"\n"):
            self.append(b"\n")
        with contextlib.suppress(FileNotFoundError, ValueError):
            killer = Trial(Plan.load(self._pending), "crashed", error="the process died here")
            if runs and runs[-1].result is None:
                runs[-1].trials.append(killer)
                self.write(killer)
        self._pending.unlink(missing_ok=True)
        if header:
            self.earlier = _without_single_crashes(self.found.trials_like(header))
            self.write(header)

    def append(self, lines: bytes) -> None:
        """On a full disk the last line is left torn, and the next writer removes it."""
        try:
            while self._file and lines:
                lines = lines[self._file.write(lines) :]
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._path)) from None

    def write(self, record: Record) -> None:
        if self._file:
            self.append(json.dumps(record.to_dict(), allow_nan=False).encode() + b"\n")

    @contextlib.contextmanager
    def attempting(self, plan: Plan) -> Iterator[None]:
        if self._file is None:
            yield
            return
        try:
            plan.save(self._pending)
            yield
        finally:
            self._pending.unlink(missing_ok=True)

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            with file:
                set_lock(file, False)  # A forked child would otherwise keep the lock.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _without_single_crashes(trials: list[Trial]) -> list[Trial]:
    """A kill from outside strikes an innocent plan, so only two crashes in a row condemn one."""
    crashes = Counter[Plan]()
    for trial in trials:
        crashes[trial.plan] = crashes[trial.plan] + 1 if trial.status == "crashed" else 0
    return [trial for trial in trials if trial.status != "crashed" or crashes[trial.plan] > 1]

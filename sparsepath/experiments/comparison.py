"""Folders of logs as runs of an experiment, side by side. The first run is the reference."""

import json
import os
import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sparsepath.experiments.summary import Entry, read_entry
from sparsepath.tuner.log import read_log

Match = dict[str, Entry]
"""One matrix's entry in each run that has it, by the run's name."""


@dataclass(frozen=True)
class Comparison:
    runs: dict[str, list[Entry]]
    matches: list[Match]

    @classmethod
    def of(cls, inputs: Sequence[Path]) -> Comparison:
        runs = {name: [*map(read_entry, paths)] for name, paths in _find_runs(inputs).items()}
        return cls(runs, _match(runs))

    @property
    def reference(self) -> str:
        return next(iter(self.runs))

    @property
    def entries(self) -> list[Entry]:
        return [entry for entries in self.runs.values() for entry in entries]

    def ratio(self, match: Match, run: str) -> float | None:
        """The run's time over the reference's, so above 1 where it is slower."""
        ours, theirs = (match.get(name) for name in (run, self.reference))
        if ours and theirs and ours.seconds and theirs.seconds:
            return ours.seconds / theirs.seconds
        return None

    def ratios(self, run: str) -> list[float]:
        return [ratio for match in self.matches if (ratio := self.ratio(match, run))]

    @staticmethod
    def machines_differ(match: Match) -> bool:
        machines = [entry.machine for entry in match.values() if entry.machine]
        return any(machine != machines[0] for machine in machines)

    def profile(self) -> dict[str, list[float]]:
        """Each run's times over the best run's, sorted, for the matrices that all runs tried.

        As in Dolan and Moré's performance profiles, a failure counts as infinitely slow.
        """
        shared = (match for match in self.matches if len(match) == len(self.runs))
        times = [{run: entry.seconds or float("inf") for run, entry in m.items()} for m in shared]
        solved = [(each, best) for each in times if (best := min(each.values())) < float("inf")]
        return {run: sorted(each[run] / best for each, best in solved) for run in self.runs}

    def differences(self, facts: Callable[[Entry], dict[str, Any]]) -> dict[str, dict[str, str]]:
        """The facts that are not the same in all logs, as text by fact and run."""
        known = {run: [*filter(None, map(facts, entries))] for run, entries in self.runs.items()}
        names = dict.fromkeys(name for listed in known.values() for each in listed for name in each)
        differing = {}
        for name in names:
            values = {run: {_text(each.get(name)) for each in known[run]} for run in self.runs}
            if len(set().union(*values.values())) > 1:
                differing[name] = {run: " or ".join(sorted(values[run])) for run in self.runs}
        return differing

    def rows(self) -> list[dict[str, Any]]:
        """A row for each log, as the CSV and JSON hold them."""
        ratios = {id(m[run]): self.ratio(m, run) for m in self.matches for run in m}
        return [
            entry.row() | {"run": run, "ratio": ratios[id(entry)] if len(self.runs) > 1 else None}
            for run, entries in self.runs.items()
            for entry in entries
        ]


def geometric_mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value]
    return statistics.geometric_mean(known) if known else None


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value)) or "none"
    return value if isinstance(value, str) else "none" if value is None else json.dumps(value)


def _find_runs(inputs: Sequence[Path]) -> dict[str, list[Path]]:
    """Each folder is a run. The logs that are named one by one make one more."""
    folders: dict[str | None, dict[str, Path]] = {}
    for path in inputs:
        if not path.is_dir():
            read_log(path)  # A file that was named must be a log. One in a folder may be damaged.
        found = sorted(path.glob("*.jsonl"), key=lambda log: log.name.lower())
        if path.is_dir() and not found:
            raise ValueError(f"{path}: the folder holds no .jsonl log")
        logs = folders.setdefault(os.path.abspath(path) if found else None, {})
        logs |= {os.path.realpath(log): log for log in found or [path]}
    in_folders = {real for folder, logs in folders.items() if folder for real in logs}
    loose = [log for real, log in folders.get(None, {}).items() if real not in in_folders]
    names = [os.path.basename(folder) for folder in folders if folder]
    runs = {}
    for folder, logs in folders.items():
        if folder:
            name = os.path.basename(folder)
            runs[name if names.count(name) == 1 else os.path.relpath(folder)] = [*logs.values()]
        elif loose:
            runs[loose[0].name + (f" and {len(loose) - 1} more" if loose[1:] else "")] = loose
    return runs


def _match(runs: dict[str, list[Entry]]) -> list[Match]:
    """Pair logs by their matrix's contents, with its name to choose among copies."""
    keys: tuple[Callable[[Entry], Hashable], ...] = (
        lambda entry: (entry.matrix.get("digest"), entry.summary.name),
        lambda entry: entry.matrix.get("digest"),
        lambda entry: entry.summary.name,
    )
    matches: list[Match] = []
    for run, unmatched in runs.items():
        for key in keys:
            waiting = defaultdict(list)
            for match in matches:
                waiting[key(next(iter(match.values())))].append(match)
            left = []
            for entry in unmatched:
                free = (match for match in waiting[key(entry)] if run not in match)
                fitting = (m for m in free if all(_same_matrix(entry, e) for e in m.values()))
                if (found := next(fitting, None)) is None:
                    left.append(entry)
                else:
                    found[run] = entry
            unmatched = left
        matches += [{run: entry} for entry in unmatched]
    return matches


def _same_matrix(first: Entry, second: Entry) -> bool:
    """A file that could not be read has no digest, and each dtype has its own."""
    if not first.matrix or not second.matrix:
        return first.summary.name == second.summary.name
    if first.matrix["dtype"] == second.matrix["dtype"]:
        return bool(first.matrix["digest"] == second.matrix["digest"])
    pattern = ("rows", "columns", "density", "row_lengths")
    return all(first.matrix[key] == second.matrix[key] for key in pattern)

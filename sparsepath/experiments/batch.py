"""Tuning a collection: which jobs there are, which are finished, and running the rest in turn."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from sparsepath.experiments.job import Job, supervise
from sparsepath.experiments.summary import complete_options
from sparsepath.matrices.readers.reading import has_matrix_suffix, matrix_name
from sparsepath.tuner.log import read_log
from sparsepath.tuner.options import Options


def find_files(inputs: Iterable[Path]) -> list[Path]:
    """Files as they are, and the matrix files of folders at any depth. Each counts once."""
    files: dict[str, Path] = {}
    for path in inputs:
        found = [path]
        if os.path.isdir(path):
            # A link that leads nowhere is kept, so that its job says so.
            inside = (
                f for f in sorted(path.rglob("*")) if os.path.isfile(f) or not os.path.exists(f)
            )
            found = [f for f in inside if has_matrix_suffix(f) and not f.name.startswith(".")]
            if not found:
                raise ValueError(f"{path}: the folder holds no file with a matrix suffix")
        for file in found:
            files.setdefault(os.path.realpath(file), file)
    return list(files.values())


def log_path(file: Path, folder: Path, dtype: str | None, variable: str | None = None) -> Path:
    """Named for the file's place and its bytes, so that no two inputs ever share a log."""
    try:
        with file.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256")
    except OSError:  # The job records why the file cannot be read.
        digest = hashlib.sha256()
    digest.update(os.fsencode(os.path.realpath(file) + str(dtype) + (variable or "")))
    return folder / f"{matrix_name(file)[:50]}-{digest.hexdigest()[:12]}.jsonl"


def plan_paths(jobs: list[Job], folder: Path) -> list[Path]:
    """Each is named for its matrix, or for its log where several matrices have that name."""
    names = [matrix_name(job.file) for job in jobs]
    counts = Counter(name.casefold() for name in names)
    return [
        folder / f"{name if counts[name.casefold()] == 1 else Path(job.log).stem}.json"
        for name, job in zip(names, jobs, strict=True)
    ]


def is_finished(job: Job, options: Options) -> bool:
    """Whether the log ends with the result of a run like this one."""
    log = read_log(job.log) if Path(job.log).exists() else None
    if log is None or log.header is None or log.result is None:
        return False
    machine: dict[str, Any] = log.header.machine
    return bool(
        complete_options(log.header.options) == complete_options(options.to_dict())
        and machine["device"] == job.options["device"]
        and (machine["device"] == "cuda" or job.options["threads"] in (None, machine["threads"]))
    )


def run_here(jobs: Iterable[Job]) -> Iterator[Job]:
    """One at a time, so that two timings never share cores. Yields each job as it ends."""
    for job in jobs:
        for _ in supervise(job):
            pass
        yield job

"""Whole jobs with `accelerate`, beside the same script on SciPy alone.

    python -m benchmarks.jobs [JOB ...] [--nnz 1e4 1e6] [--cold] [--matrices FOLDER]

The clock starts with the matrix in memory, and includes `import sparsepath`. The plan cache is
empty for every run.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from benchmarks.assembled import assemble
from benchmarks.jobs.catalogue import JOBS
from benchmarks.tables import markdown
from sparsepath.matrices import gallery

SIZES = (1e4, 3e5, 2e6, 1e7)
LONG_SECONDS, ALLOWED_SECONDS = 0.5, 0.02


def matrix_file(folder, kind, nnz):
    path = Path(folder, f"{kind} {nnz:.0f}.npz")
    if not path.exists():
        matrix = gallery.power_law(int(nnz / 12)) if kind == "graph" else assemble(kind, nnz)
        sp.save_npz(path, matrix, compressed=False)
    return path


def run(name, path, contender, cold):
    with tempfile.TemporaryDirectory() as empty:
        caches = ["SPARSEPATH_CACHE_DIR", *["NUMBA_CACHE_DIR"] * cold]
        command = [sys.executable, "-m", "benchmarks.jobs.catalogue", name, path, contender]
        environment = os.environ | dict.fromkeys(caches, empty)
        return json.loads(subprocess.check_output(command, env=environment))


def measure(name, nnz, folder, cold, rounds):
    """The median seconds of SciPy and of ours, which take turns, and the last step begun."""
    path = matrix_file(folder, JOBS[name][1], nnz)
    pairs = [[run(name, path, who, cold) for who in ("scipy", "accelerate")] for _ in range(rounds)]
    for theirs, ours in pairs:
        np.testing.assert_allclose(ours["result"], theirs["result"], rtol=1e-4, err_msg=name)
    seconds = (statistics.median(pair[at]["seconds"] for pair in pairs) for at in (0, 1))
    return *seconds, ours["step"]


def table(names, sizes, folder, cold=False, rounds=3):
    rows = [(n, nnz, *measure(n, nnz, folder, cold, rounds)) for n in names for nnz in sizes]
    lines = (
        [name, f"{nnz:,.0f}", f"{theirs:.3f} s", f"{ours:.3f} s", f"{theirs / ours:.2f}x", step]
        for name, nnz, theirs, ours, step in rows
    )
    text = markdown(
        ["Job", "Nonzeros", "SciPy", "Accelerated", "Over SciPy", "Last step begun"], lines
    )
    if long := [theirs / ours for *_, theirs, ours, _ in rows if theirs > LONG_SECONDS]:
        text += f"\n\nJobs over {LONG_SECONDS} s average {statistics.geometric_mean(long):.2f}x."
    worst = max((ours - ALLOWED_SECONDS) / theirs for *_, theirs, ours, _ in rows)
    if worst > 0:
        text += f"\n\nThe worst job, allowing {ALLOWED_SECONDS} s, runs at {1 / worst:.2f}x."
    return text


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="*", help=f"by default all: {'; '.join(JOBS)}")
    parser.add_argument("--nnz", type=float, nargs="+", default=SIZES)
    parser.add_argument("--cold", action="store_true", help="as on the first run after installing")
    parser.add_argument("--matrices", type=Path, help="a folder that keeps them between runs")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.matrices or temporary
        print(table(options.jobs or JOBS, options.nnz, folder, options.cold, options.rounds))

"""From a bare GPU machine to a verdict in under ten minutes: python -m tests.verdict

Each part runs in a process of its own under a time limit, whatever became of the others.
"""

import argparse
import importlib.util
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests import emulation
from tests.conftest import HAS_GPU

PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "cuda"]
OWN_FILE = "tests/kernels/test_cuda.py"
ANY_PLAN = ["tests/kernels/test_any_plan.py", "-k", "presets"]


def parts(smoke):
    """Each part's name, command and limit in seconds. The command is None if it cannot run."""
    workers = ["-n", "auto", "--maxprocesses", "8"] if importlib.util.find_spec("xdist") else []
    yield "CUDA tests", [*PYTEST, *([OWN_FILE, "-k", "dlpack"] if smoke else workers)], 280
    yield "CuPy's solvers", [*PYTEST, OWN_FILE, "-k", "solvers"], 50
    yield "graph capture", [*PYTEST, OWN_FILE, "-k", "graph"], 50
    sanitizer = HAS_GPU and shutil.which("compute-sanitizer")
    for tool in ("memcheck", "racecheck"):
        command = [sanitizer, "--tool", tool, "--error-exitcode", "1", *PYTEST, *ANY_PLAN]
        yield f"compute-sanitizer {tool}", command if sanitizer else None, 60
    yield "benchmark beside cuSPARSE", [sys.executable, "-m", __spec__.name, "--benchmark"], 90


def benchmark():
    from benchmarks import products, sets, tables

    nonzeros, budget = (2e6, 2) if HAS_GPU else (300, 0)
    if not HAS_GPU:
        emulation.install(pytest.MonkeyPatch())
    matrices = list(sets.from_gallery(nonzeros))[: None if HAS_GPU else 1]
    print(tables.products([products.measure(*named, "cuda", budget) for named in matrices]))


def outcome(command, limit, file):
    if command is None:
        return "not available"
    try:
        root = Path(__file__).parents[1]
        ended = subprocess.run(command, stdout=file, stderr=file, timeout=limit, cwd=root)
    except subprocess.TimeoutExpired:
        return "FAILED: out of time"
    return f"FAILED with status {ended.returncode}" if ended.returncode else "passed"


def card():
    from sparsepath.kernels.cuda.device import current_gpu

    return current_gpu().describe().name if HAS_GPU else "the emulation, which is not a GPU"


def verdict(parts, output):
    """Whether no part failed."""
    lines = [f"Verdict on {card()}"]
    with output.open("w", buffering=1, encoding="utf-8") as file:
        for name, command, limit in parts:
            print(f"==== {name}", file=file)
            started = time.monotonic()
            lines.append(f"{name}: {outcome(command, limit, file)}")
            print(f"{lines[-1]} ({time.monotonic() - started:.0f} s)", flush=True)
        print("====", *lines, sep="\n", file=file)
    print(f"{lines[0]}: see {output}")
    return not any("FAILED" in line for line in lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.verdict")
    parser.add_argument("--output", type=Path, default=Path("verdict.txt"))
    parser.add_argument("--smoke", action="store_true", help="run one of the CUDA tests, not all")
    parser.add_argument("--benchmark", action="store_true", help="run the benchmark alone")
    options = parser.parse_args()
    if options.benchmark:
        benchmark()
    else:
        sys.exit(not verdict(parts(options.smoke), options.output))

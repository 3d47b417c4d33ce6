"""What tuning costs on the CPU, and how a product fares on a busy machine."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np

import sparsepath
from benchmarks.method import race, random_like, timed
from benchmarks.sets import from_gallery
from sparsepath.matrices import gallery
from sparsepath.matrices.features import Features

EXAMPLE = Path(__file__).parents[1] / "examples" / "poisson.mtx"


def candidates_a_second():
    """The mean over the gallery at 500,000 nonzeros, the final and predictions included."""
    results = (sparsepath.tune(matrix, cache=False).result for _, matrix in from_gallery(5e5))
    return statistics.mean(result.trials / result.search_seconds for result in results)


def set_up_in_scipy_products(size):
    """For `build` and for `budget=0`, the mean over the gallery of the median of three."""
    builds, predictions = [], []
    for _, matrix in from_gallery(size):
        x, predict = (
            np.ones(matrix.shape[1]),
            partial(sparsepath.tune, matrix, budget=0, cache=False),
        )
        product = race({"SciPy": partial(matrix.dot, x)}, rounds=3)["SciPy"]
        for ratios, call in (
            (builds, partial(sparsepath.build, matrix, predict().plan)),
            (predictions, predict),
        ):
            ratios.append(statistics.median(timed(call)[1] for _ in range(3)) / product)
    return statistics.geometric_mean(builds), statistics.geometric_mean(predictions)


def tiny_call_over_scipy():
    matrix = gallery.stencil(3, points=5)
    op, x = sparsepath.tune(matrix, budget=0, cache=False), np.ones(9)
    times = race({"ours": lambda: op @ x, "SciPy": lambda: matrix @ x})
    return times["SciPy"] / times["ours"]


def peak_memory_over_csr(matrix, budget):
    """NumPy and Numba report their arrays to tracemalloc."""
    sparsepath.tune(gallery.stencil(5), trials=1)
    tracemalloc.start()
    sparsepath.tune(matrix, budget=budget, cache=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / Features.of(matrix).csr_bytes


def start_up_seconds(first_run):
    """From starting the command to the end of its first trial."""
    with tempfile.TemporaryDirectory() as folder:
        log, started = Path(folder, "run.jsonl"), time.perf_counter()
        command = [sys.executable, "-m", "sparsepath", "tune", EXAMPLE, "--trials=1", "--log", log]
        environment = os.environ | ({"NUMBA_CACHE_DIR": folder} if first_run else {})
        with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
            while not (log.exists() and '"trial"' in log.read_text()) and process.poll() is None:
                time.sleep(0.02)
            return time.perf_counter() - started


def busy_core_over_scipy(matrix):
    """Mean times over whole bursts, while another process spins on one of the cores."""
    op = sparsepath.tune(matrix, budget=0, cache=False)
    x, y = random_like(matrix, matrix.shape[1]), np.empty(matrix.shape[0])
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as hog:
        try:
            os.sched_setaffinity(hog.pid, {max(os.sched_getaffinity(0))})
            times = race({"ours": lambda: op.matvec(x, out=y), "SciPy": lambda: matrix @ x})
        finally:
            hog.kill()
    return times["SciPy"] / times["ours"]


def measure(matrices, large):
    yield "Candidates a second at 500,000 nonzeros", candidates_a_second()
    for size in (3e5, 2e6, large):
        build, prediction = set_up_in_scipy_products(size)
        yield f"`build` at {size:,.0f} nonzeros, in SciPy products", build
        yield f"`budget=0` at {size:,.0f} nonzeros, in SciPy products", prediction
    yield "`op @ x` on 9 rows, over SciPy", tiny_call_over_scipy()
    peak = max(peak_memory_over_csr(matrix, 5) for _, matrix in from_gallery(large))
    yield "Peak memory of a search on the large set, over the CSR arrays", peak
    yield (
        "Seconds from the command to its first trial",
        statistics.median(start_up_seconds(False) for _ in range(3)),
    )
    yield "The same on the first run after installing", start_up_seconds(True)
    if busy := [busy_core_over_scipy(matrix) for _, matrix in matrices]:
        yield "Real set with a core taken, over SciPy", statistics.geometric_mean(busy)
        yield "The same, worst matrix", min(busy)

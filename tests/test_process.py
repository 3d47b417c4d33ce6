"""Threads, forks, leaks, and what the library leaves alone."""

import gc
import multiprocessing
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import sparsepath
from sparsepath import strategies as s
from sparsepath.graph import presets
from sparsepath.kernels.cpu.jit import MachineCode
from sparsepath.matrices import gallery
from sparsepath.system.threads import default_threads, usable_cores
from tests.cases import assert_product, random_matrix

SPLIT = sparsepath.Plan.of(
    s.Input(), s.AlternateSweeps(), s.Compress(), s.BlockSplit(64), s.ThreadSplit(8)
)


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)


def test_the_bits_do_not_depend_on_the_number_of_threads():
    matrix, x = gallery.huge_rows(5000), np.random.default_rng(0).random(5000)
    expected = sparsepath.build(matrix, SPLIT, threads=1) @ x
    assert_product(matrix, x, expected)
    for threads in (2, 3, 7):
        op = sparsepath.build(matrix, SPLIT, threads=threads)
        assert all(np.array_equal(op @ x, expected) for _ in range(200))


def test_calls_from_several_threads_at_once(device):
    rows, calls = (5000, 300) if device.name == "cpu" else (100, 3)
    op = sparsepath.build(gallery.huge_rows(rows), SPLIT, device.name)
    vectors = np.random.default_rng(0).random((6, rows))
    expected = [op @ x for x in vectors]

    def agrees(at):
        return all(np.array_equal(op @ vectors[at], expected[at]) for _ in range(calls))

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(agrees, range(6)))


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_after_a_fork():
    matrix, x = gallery.huge_rows(5000), np.ones(5000)
    op = sparsepath.build(matrix, SPLIT, threads=2)
    expected = op @ x

    def child():
        again = sparsepath.build(matrix, SPLIT, threads=3)
        sys.exit(not all(np.array_equal(each @ x, expected) for each in [op, again] * 50))

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(60)
    assert process.exitcode == 0


def test_a_thousand_operators_leave_no_threads_and_no_code():
    def census():
        gc.collect()
        code = sum(isinstance(thing, MachineCode) for thing in gc.get_objects())
        return np.array([psutil.Process().num_threads(), code, psutil.Process().memory_info().rss])

    def churn(numbers):
        for number in numbers:  # Every fifth has code of its own.
            rows = 100 + number * (number % 5 == 0)
            matrix = random_matrix(rows, 20, seed=number)
            sparsepath.build(matrix, presets()["csr_scalar"]) @ np.ones(20)

    churn(range(400))
    before = census()
    churn(range(400, 1400))
    threads, code, memory = census() - before
    assert threads <= 0
    assert code <= 0
    assert memory < 20 * 2**20


def test_tuning_is_silent_and_leaves_global_state_alone():
    finished = run_python("""
import logging, random, sys, warnings, numpy as np, sparsepath
assert not {"numba", "optuna", "scipy"} & set(sys.modules)
import optuna
from sparsepath.matrices import gallery
def state():
    logger = logging.getLogger("optuna")
    return (optuna.logging.get_verbosity(), logger.handlers[:], logger.propagate,
            random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2])
before = state()
sparsepath.tune(gallery.mesh(300), trials=30)
assert state() == before
optuna.create_study(study_name="mine")
""")
    assert (finished.returncode, finished.stdout) == (0, "")
    (line,) = finished.stderr.splitlines()
    assert "mine" in line


def test_idle_workers_sleep():
    finished = run_python("""
import time, psutil, sparsepath
from sparsepath.matrices import gallery
sparsepath.tune(gallery.stencil(20), budget=0, threads=3) @ ([1.0] * 8000)
def states():
    return [psutil.Process(thread.id).status() for thread in psutil.Process().threads()[1:]]
while set(states()) != {"sleeping"}:
    time.sleep(0.05)
print(len(states()))
""")
    assert int(finished.stdout) >= 2


@pytest.mark.parametrize(("setting", "cap"), [("1", 1), ("1,4", 1), ("", 999), ("many", 999)])
def test_omp_num_threads_caps_the_default(monkeypatch, setting, cap):
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert default_threads() == min(cap, usable_cores())


def test_an_operators_layout_goes_with_it_and_waits_for_no_collection():
    op = sparsepath.tune(gallery.mesh(300), trials=3)
    gc.collect()
    gc.disable()
    try:
        op @ np.ones((300, 2))
        layout = weakref.ref(op._pair.product.resident.layout)
        del op
        assert layout() is None
    finally:
        gc.enable()

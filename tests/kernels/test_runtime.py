"""Programs of phases, and the threads that run them."""

import importlib
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from sparsepath.kernels.cpu import openblas
from sparsepath.kernels.cpu.host import host_device
from sparsepath.kernels.cpu.phases import Phase, Program, program_of
from sparsepath.kernels.cpu.structures import Pool
from sparsepath.kernels.cpu.tile_function import TileFunction
from sparsepath.system.threads import default_threads

ROWS, FLOAT = 20_000, np.dtype("float64")

LARGE_PROGRAM = """
import math, os, threading, numpy as np, scipy.linalg.blas
from sparsepath.kernels.cpu import openblas
from tests.kernels.test_runtime import ROWS, program, reversal
run, x, y = program([reversal(2)] * 2).compile(), np.arange(float(ROWS)), np.empty(ROWS)

openblas.LEAST_STALL = math.inf  # Stalls, and the rests after them, depend on the machine's load.
review, borrowed = openblas.Borrower.review, threading.Event()
def watched_review(borrower, threads):
    if borrower.pool.borrowed_time:
        borrowed.set()
    review(borrower, threads)
openblas.Borrower.review = watched_review

def multiply_until_borrowed(dot):
    borrowed.clear()
    while not borrowed.is_set():
        dot(x, x)
        y.fill(0)
        assert run(x, y, 1.0, 0.0) and (y == x[::-1]).all()
"""
needs_openblas = pytest.mark.skipif(
    not openblas.clock_function()
    or default_threads() < 2
    or np.show_config("dicts")["Build Dependencies"]["blas"]["name"] != "scipy-openblas",
    reason="needs Linux, two cores and the OpenBLAS of NumPy's wheel",
)


def reversal(threads):
    """y = alpha * x[::-1], for each of the vectors. Every tile reads what another has written."""
    code = TileFunction(FLOAT, host_device())
    with (
        code.loop("vector", 0, code.integer(code.argument("width"))) as vectors,
        code.loop("row", code.first, code.stop) as rows,
    ):
        first = vectors.index * ROWS
        number = code.load(code.real, code.argument("x"), first + (ROWS - 1) - rows.index)
        scaled = code.binary("fmul", number, code.argument("alpha_real"))
        code.store(scaled, code.argument("y"), first + rows.index)
    edges = np.arange(0, ROWS + 1, 500)
    return Phase.over_rows(code.routine(), edges, np.diff(edges) * 4.0, threads)


def program(phases, **options):
    return Program(phases, host_device(), FLOAT, ROWS, ROWS, **options)


def run_python(code):
    finished = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=100)
    assert finished.returncode == 0, finished.stderr.decode()


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_phases_pass_vectors_through_scratch_memory_and_only_the_last_scales(threads):
    phase, second = reversal(threads), ROWS * FLOAT.itemsize
    phases = [
        replace(phase, y_offset=0),
        replace(phase, x_offset=0, y_offset=second),
        replace(phase, x_offset=second),
    ]
    described = program(phases, scratch_bytes=2 * second, alternates=True)
    run, y = described.compile(), np.empty(ROWS)
    assert program_of(run) is described
    for x in np.random.default_rng(0).random((50, ROWS)):
        assert run(x, y, 3.0, 0.0)
        np.testing.assert_array_equal(y, 3 * x[::-1])


def test_a_program_of_any_width_takes_equal_multiples_of_its_lengths():
    run = program([reversal(2)], any_width=True).compile()
    x, y = np.random.default_rng(0).random((2, 3, ROWS))
    assert run(x.ravel(), y.ravel(), 1.0, 0.0)
    np.testing.assert_array_equal(y, x[:, ::-1])
    for x_length, y_length in [(2 * ROWS, ROWS), (ROWS + 1, ROWS + 1), (0, 0)]:
        assert not run(np.ones(x_length), np.ones(y_length), 1.0, 0.0)
    assert not run([1.0], [1.0], 1.0, 0.0)


def test_y_may_be_a_memmap_and_x_may_not_be_a_masked_array(tmp_path):
    run, x = program([reversal(2)]).compile(), np.arange(float(ROWS))
    y = np.memmap(tmp_path / "y", FLOAT, "w+", shape=ROWS)
    assert run(x, y, 1.0, 0.0)
    np.testing.assert_array_equal(y, x[::-1])
    assert not run(np.ma.array(x), y, 1.0, 0.0)


def test_large_blocks_fit_a_small_stack():
    run_python("""
import threading, numpy as np, sparsepath
from sparsepath import strategies as s
from sparsepath.matrices import gallery
A, X = gallery.stencil(200, 5), np.ones((40_000, 8))
plan = sparsepath.Plan.of(s.Input(), s.Compress(), s.BlockRows(4096), s.ThreadRow())
op = sparsepath.build(A, plan, threads=1)
op @ X
threading.stack_size(256 * 1024)
results = []
(thread := threading.Thread(target=lambda: results.append(op @ X))).start()
thread.join()
assert (results[0] == A @ X).all()
""")


def test_ctrl_c_at_each_call_of_a_compilation_arrives_and_frees_nothing_twice():
    run_python("""
import ctypes, gc, itertools, signal, sys
from sparsepath.kernels.cpu import host, jit
device = host.host_device()
def compile():
    source = "define i64 @seven() { ret i64 7 }"
    return jit.MachineCode(source, device)
compile()
gc.freeze()
for moment in itertools.count():
    calls = itertools.count()
    try:
        sys.setprofile(lambda *_: next(calls) == moment and signal.raise_signal(signal.SIGINT))
        code = compile()
        sys.setprofile(None)
    except KeyboardInterrupt:
        code = None
        gc.collect()
    else:
        break
assert moment > 100 and next(calls) == moment
assert ctypes.CFUNCTYPE(ctypes.c_int64)(code.address("seven"))() == 7
""")


@needs_openblas
@pytest.mark.parametrize("module", openblas.BLAS_USERS)
def test_each_wheel_s_openblas_is_found_and_follows_its_limit_on_threads(module):
    importlib.import_module(module)
    library = openblas.library_of(module)
    for limit in (1, 2):
        with threadpool_limits(limit, "blas"):
            assert [library.has(1), library.has(2), library.has(3)] == [True, limit == 2, False]


@needs_openblas
@pytest.mark.parametrize("dot", ["np.dot", "scipy.linalg.blas.ddot"])
def test_spinning_blas_threads_are_borrowed_also_after_a_fork(dot):
    run_python(f"""{LARGE_PROGRAM}
multiply_until_borrowed({dot})
child = os.fork()
multiply_until_borrowed({dot})
assert child == 0 or os.waitpid(child, 0)[1] == 0
""")


@needs_openblas
def test_forks_and_the_exit_wait_for_borrowed_threads():
    """Beside two callers, OpenBLAS's thread seldom has a core, so NumPy's is taken to spin."""
    run_python(f"""
from sparsepath.kernels.cpu import openblas
openblas.BLAS_USERS = openblas.BLAS_USERS[:1]
openblas.Library.is_spinning = openblas.Library.has
{LARGE_PROGRAM}
def multiply():
    while True:
        run(x, np.empty(ROWS), 1.0, 0.0)
threading.Thread(target=multiply, daemon=True).start()
for _ in range(5):
    multiply_until_borrowed(np.dot)
    if (child := os.fork()) == 0:
        os._exit(0)
    os.waitpid(child, 0)
multiply_until_borrowed(np.dot)
""")


@pytest.mark.parametrize(("working", "lends"), [(90_000_000, True), (20_000_000, False)])
def test_borrowing_stops_after_a_stall(working, lends):
    class Spinning:
        address = 1
        is_spinning = staticmethod(lambda threads: True)
        has = staticmethod(lambda threads: False)

    borrower = openblas.Borrower(pool := Pool(), np.empty(0), 0)
    borrower._libraries, borrower._unopened = {1: Spinning()}, []
    pool.borrowed_time, pool.working_time = 100_000_000, working
    borrower.review(2)
    assert pool.lender_threads == (2 if lends else 0)

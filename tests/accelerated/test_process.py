"""Changing kernels in real processes: what is loaded, threads, forks, Ctrl-C and a cold cache."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sparsepath
from sparsepath.accelerated.steps import PLAN
from tests.cases import ROOT, assert_product, random_matrix

PRELUDE = """
import os, signal, sys, threading
import numpy as np, scipy.sparse as sp, sparsepath
plain, x = sp.random_array((300, 300), density=0.05, format="csr", rng=0), np.ones(300)
A = sparsepath.accelerate(plain)
def multiply(times=1):
    for _ in range(times):
        assert np.allclose(A @ x, plain @ x) and np.allclose(x @ A, x @ plain)
"""
EAGER = """
from sparsepath.accelerated import side
from sparsepath.accelerated.ledger import PROCESS
PROCESS.saved, side.REVIEW_SECONDS, side.SEARCH_SHARE = 1e9, 1e-12, 1e-99
side.GAINS = dict.fromkeys(side.GAINS, 1e12)
"""


def run(*parts, **variables):
    script = PRELUDE + "".join(map(textwrap.dedent, parts))
    environment = os.environ | variables
    subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, env=environment, check=True, timeout=99
    )


def test_a_short_job_loads_nothing_heavy():
    run("""
        A.update_values(plain)
        multiply(20)
        assert not {"llvmlite", "numba", "networkx", "optuna", "psutil"} & set(sys.modules)
    """)


def test_plain_csr_needs_only_llvmlite():
    run(EAGER, """
        multiply(2)
        assert "llvmlite" in sys.modules and not {"numba", "networkx", "optuna"} & set(sys.modules)
    """)  # fmt: skip


def test_without_numbas_compiler_it_stays_on_plain_csr():
    run(EAGER, "multiply(9); assert A.plan is None", NUMBA_DISABLE_JIT="1")


def test_a_compilation_that_the_ledger_cannot_pay_for_is_put_off(tmp_path):
    """The forecast says that the cache is warm, and is wrong."""
    script = """
        from sparsepath.accelerated import loading
        multiply(2)
        loading._cold_seconds = lambda level: 0.0
        type(PROCESS).balance = 0.99
        multiply(3)
        assert A.plan is None and "numba" in sys.modules
    """
    run(EAGER, script, NUMBA_CACHE_DIR=str(tmp_path / "numba"))
    assert not list(tmp_path.rglob("*.nbc"))


def test_ctrl_c_that_strikes_a_finaliser_in_the_climb_still_arrives():
    script = """
        class Doomed:
            def __del__(self):
                signal.raise_signal(signal.SIGINT)
        side.Side._climb_to_csr = lambda self: Doomed() and None
        try:
            multiply(5)
        except KeyboardInterrupt:
            sys.exit(0)
        sys.exit("it was lost")
    """
    run(EAGER, script)


def test_ctrl_c_at_any_moment_of_the_climb_arrives_and_breaks_nothing():
    script = """
        from sparsepath.accelerated import loading
        loading._cold_seconds = lambda level: 0.0
        delay, dropped = 0.0005, []
        sys.unraisablehook = dropped.append  # Python drops what strikes a finaliser, in any code.
        while not (A.plan and A.T.plan):
            delay *= 1.3
            timer = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT))
            try:
                timer.start()
                while not dropped:
                    multiply()
            except KeyboardInterrupt:
                pass
            timer.join()
            dropped.clear()
        multiply(3)
    """
    run(EAGER, script)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_children_forked_while_a_thread_climbs_multiply_and_climb():
    script = """
        climber = threading.Thread(target=multiply, args=(6,))
        climber.start()
        for _ in range(3):
            if not (child := os.fork()):
                multiply(6)
                os._exit(A.plan is None)
            assert os.waitpid(child, 0)[1] == 0
            climber.join(0.05)
    """
    run(EAGER, script)


def test_threads_multiply_while_others_climb_and_read_the_arrays(eager):
    plain = random_matrix(300, 300)
    A = sparsepath.accelerate(plain)

    def work(seed):
        rng = np.random.default_rng(seed)
        for _ in range(40):
            x = rng.random((300, *[(), (), (2,), (5,)][rng.integers(4)]))
            assert_product(plain, x, A @ x)
            assert_product(plain.T, x, A.T.conj() @ x)
            if rng.random() < 0.1:
                assert A.data.sum() == plain.data.sum()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert eager[PLAN]

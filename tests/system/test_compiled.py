"""Compiled loops, each time in a new process with a cache in some state."""

import os
import subprocess
import sys

import pytest

from tests.cases import EXAMPLE, ROOT, SPARSEPATH

LOOPS = """
import sys
from sparsepath.system.compiled import compiled

@compiled
def double(number):
    return 2 * number

@compiled
def answer(number):
    return double(number) + 2

assert "numba" not in sys.modules
"""
CALL = "from loops import *; print(answer(20), answer._dispatcher.stats.cache_hits.total())"


@pytest.fixture
def python(tmp_path):
    (tmp_path / "loops.py").write_text(LOOPS)

    def run(code, **variables):
        home = {"PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}", "NUMBA_CACHE_DIR": ""}
        command = [sys.executable, "-W", "ignore", "-c", code]
        done = subprocess.run(
            command, env=os.environ | home | variables, capture_output=True, text=True, timeout=120
        )
        return (done.stdout + done.stderr).strip()

    return run


def test_a_damaged_cache_costs_one_compilation(python, tmp_path):
    assert python(CALL) == "42 0"
    for pattern, damage in (
        ("*.nbi", lambda data: b""),
        ("*.nbc", lambda data: data[:300] + bytes(600) + data[900:]),
    ):
        for file in tmp_path.glob(f"__pycache__/{pattern}"):
            file.write_bytes(damage(file.read_bytes()))
        assert [python(CALL), python(CALL)] == ["42 0", "42 1"]


def test_code_that_a_full_disk_left_behind_is_not_run(python, tmp_path):
    """The small index of the new source can be written, and its machine code cannot."""
    python(CALL)
    (tmp_path / "loops.py").write_text(LOOPS.replace("+ 2", "+ 10"))
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000));"
    assert [python(full + CALL), python(CALL)] == ["50 0", "50 0"]


def test_no_folder_can_hold_the_cache(python, tmp_path):
    (blocked := tmp_path / "__pycache__").touch()  # Unlike permissions, this stops root too.
    assert python(CALL, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == "42 0"


def test_disable_jit_is_named():
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    done = subprocess.run([*SPARSEPATH, "inspect", EXAMPLE], env=environment, capture_output=True)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, b"NUMBA_DISABLE_JIT" in line) == (1, True)


def test_children_forked_while_another_thread_imports_and_compiles(python):
    script = """
import os, signal, threading, time
from loops import *
(thread := threading.Thread(target=lambda: [answer(x) for x in (1, 1.0, 1j)])).start()
children = []
while thread.is_alive() and len(children) < 3:
    time.sleep(0.05)
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(answer(True))
    children.append(child)
print({os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children})
"""
    assert python(script) == "{4}"


@pytest.mark.parametrize(
    "start",
    [
        "threading.Thread(target=lambda: threading.main_thread().join() or work()).start()",
        "atexit.register(work)",
    ],
)
def test_reading_and_sharing_work_after_the_main_script_has_ended(python, start):
    script = f"""
import atexit, threading
def work():
    from sparsepath import read_matrix
    from sparsepath.system.threads import in_slices
    import optuna
    print(read_matrix({str(EXAMPLE)!r}).ndim, in_slices(lambda at: at.stop, 3, 3, size=2**30))
{start}
"""
    assert python(script) == "2 [1, 2, 3]"


PRODUCT = """
import numpy as np
from sparsepath.kernels.cpu import csr, host
from sparsepath.matrices import gallery
from sparsepath.system import code_cache
saved, save = [], code_cache.StoredCode.save
code_cache.StoredCode.save = lambda file, code: saved.append(save(file, code))
forecast = code_cache.is_warm(*code_cache.KERNELS)
A, x, y = gallery.stencil(9, 5), np.arange(81.0), np.empty(81)
csr.CsrProduct(A, host.host_device()).run(x, y, 1.0, 0.0)
print((y == A @ x).all(), forecast, len(saved))
"""


def test_the_runtime_and_plain_csr_are_compiled_once_and_again_if_damaged(python, tmp_path):
    def run():
        return python(PRODUCT, NUMBA_CACHE_DIR=str(tmp_path / "code"))

    assert [run(), run()] == ["True False 2", "True True 0"]
    first, second = tmp_path.glob("code/*/*.code")
    sound = first.read_bytes()
    first.write_bytes(sound[:200] + bytes(300) + sound[500:])
    second.write_bytes(sound)
    assert [run(), run()] == ["True True 2", "True True 0"]


def test_kernels_need_no_folder(python, tmp_path):
    (blocked := tmp_path / "file").touch()
    assert python(PRODUCT, NUMBA_CACHE_DIR=str(blocked)) == "True False 2"


def test_the_forecast_looks_where_numba_stores_its_loops(python, tmp_path):
    forecast = "from sparsepath.system.code_cache import *; print(is_warm(*NUMBA_LOOPS))"
    build = f"import sparsepath; sparsepath.tune({str(EXAMPLE)!r}, budget=0);"
    runs = [forecast, build + forecast]
    assert [python(code, NUMBA_CACHE_DIR=str(tmp_path / "code")) for code in runs] == [
        "False",
        "True",
    ]


@pytest.mark.parametrize(
    ("start", "waits"),
    [("load_plugin('slow')", True), ("__import__('slow')", False)],
    ids=["ours", "the user's"],
)
def test_a_fork_waits_only_for_imports_that_we_began(python, tmp_path, start, waits):
    """The import ends once a fork has begun, or has ended, and needs the lock that a fork takes."""
    (tmp_path / "slow.py").write_text("""
import __main__, time
from sparsepath.system.forks import delay_forks
__main__.importing.set()
__main__.go_on.wait()
time.sleep(0.1)
with delay_forks:
    ENDED = True
""")
    script = f"""
import os, sys, threading, warnings
from sparsepath.strategies.plugins import load_plugin
warnings.simplefilter("ignore")
importing, go_on = threading.Event(), threading.Event()
os.register_at_fork(**{{"before" if {waits} else "after_in_parent": go_on.set}})
threading.Thread(target=lambda: {start}).start()
importing.wait()
if not (child := os.fork()):
    os._exit(hasattr(sys.modules["slow"], "ENDED"))
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    assert python(script) == str(int(waits))


def test_the_runtime_may_start_while_a_fork_waits(python):
    script = """
import os, threading, warnings
from sparsepath.kernels.cpu.runtime import runtime
from sparsepath.system.forks import delay_forks
warnings.simplefilter("ignore")
holding, forking = threading.Event(), threading.Event()
os.register_at_fork(before=forking.set)
def start():
    with delay_forks:
        holding.set()
        forking.wait()
        runtime()
threading.Thread(target=start).start()
holding.wait()
if not (child := os.fork()):
    os._exit(runtime().pool.threads)
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    assert python(script) == "1"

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
from sparsepath import read_matrix
from sparsepath.system.threads import import_executors, in_slices
def work():
    import_executors()
    import optuna
    print(read_matrix({str(EXAMPLE)!r}).ndim, in_slices(lambda at: at.stop, 3, 3, size=2**30))
{start}
"""
    assert python(script) == "2 [1, 2, 3]"

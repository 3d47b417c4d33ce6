import json
import shutil
import subprocess

import psutil

import sparsepath
from tests.cases import SPARSEPATH, trials_in, wait_until, write_matrices

FATAL_PLUGIN = """
import os, signal, sys, time
if "crash.mtx" in sys.argv[-1]:
    os.kill(os.getpid(), signal.SIGSEGV)
if "slow.mtx" in sys.argv[-1]:
    time.sleep(600)
"""


def test_failures_are_recorded_and_a_second_run_skips_what_is_finished(command, tmp_path):
    write_matrices(tmp_path, "in/a.mtx", "in/deeper/a.mtx", "in/crash.mtx")
    (tmp_path / "in/bad.mtx").write_text("not a matrix")
    (tmp_path / "in/notes.txt").write_text("not a matrix, and not taken for one")
    (tmp_path / "fatal.py").write_text(FATAL_PLUGIN)
    arguments = "tune", "in", "in/a.mtx", "gone.mtx", "--trials=2", "--log=logs"
    done = command(*arguments, "--plugin=fatal.py", "--json")
    rows = json.loads(done.out)
    assert done.status == 1
    assert [(row["name"], row["status"]) for row in rows] == [
        ("a", "ok"),
        ("bad", "error"),
        ("crash", "crashed"),
        ("a", "ok"),
        ("gone", "error"),
    ]
    assert "banner" in rows[1]["error"]
    assert len(list((tmp_path / "logs").iterdir())) == 5

    kept, changed = (tmp_path / "logs" / rows[at]["log"] for at in (0, 3))
    before = kept.read_bytes(), changed.read_bytes()
    shutil.copy("in/crash.mtx", "in/deeper/a.mtx")
    done = command(*arguments)
    assert (done.status, done.out.count(" ok "), "banner" in done.out) == (1, 3, True)
    assert (kept.read_bytes(), changed.read_bytes()) == before
    assert len(list((tmp_path / "logs").iterdir())) == 6


def test_a_time_out_is_recorded(command, tmp_path):
    write_matrices(tmp_path, "slow.mtx")
    (tmp_path / "fatal.py").write_text(FATAL_PLUGIN)
    assert command("tune", "slow.mtx", "--timeout=0.5", "--plugin=fatal.py", "--log=logs/").status
    (log,) = (tmp_path / "logs").iterdir()
    assert sparsepath.read_log(log).failure.status == "timeout"


def test_a_killed_batch_leaves_no_orphan_and_resumes(command, tmp_path):
    write_matrices(tmp_path, "in/a.mtx", "in/b.mtx")
    with subprocess.Popen([*SPARSEPATH, "tune", "in", "--budget=600", "--log=logs"]) as batch:
        wait_until(lambda: sum(map(trials_in, tmp_path.glob("logs/*.jsonl"))) > 2)
        (job,) = psutil.Process(batch.pid).children()
        batch.kill()
    wait_until(lambda: not job.is_running() or job.status() == "zombie")
    assert command("tune", "in", "--trials=2", "--log=logs").status == 0
    logs = [sparsepath.read_log(path) for path in sorted(tmp_path.glob("logs/*"))]
    assert [(len(log.runs), log.result.trials) for log in logs] == [(2, 2), (1, 2)]

import json
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from unittest import mock

import psutil
import pytest

import sparsepath
from sparsepath.experiments.batch import is_finished, plan_paths
from sparsepath.experiments.job import Job, supervise
from sparsepath.tuner.log import LogWriter
from sparsepath.tuner.options import Options
from tests.cases import ROOT, SPARSEPATH, trials_in, wait_until, write_matrices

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


def test_plans_go_to_a_folder_and_a_link_loop_fails_alone(command, tmp_path):
    write_matrices(tmp_path, "in/a.mtx")
    (tmp_path / "in/loop.mtx").symlink_to("loop.mtx")
    (tmp_path / "in/again").symlink_to(".")
    arguments = "tune", "in", "--budget=0", "--log=logs", "--save-plan=plans", "--json"
    rows = json.loads(command(*arguments).out)
    assert [(row["name"], row["status"]) for row in rows] == [("a", "ok"), ("loop", "error")]
    assert [path.name for path in (tmp_path / "plans").iterdir()] == ["a.json"]
    assert str(sparsepath.Plan.load("plans/a.json")) == rows[0]["plan"]
    (tmp_path / "logs/z.jsonl").symlink_to("z.jsonl")
    assert json.loads(command("report", "logs", "--json").out)[-1]["status"] == "unreadable"


def test_plans_of_one_name_stay_apart():
    jobs = [Job(file, f"log{at}.jsonl", {}) for at, file in enumerate(["a.mtx", "A.npz", "b.mtx"])]
    assert [path.stem for path in plan_paths(jobs, Path())] == ["log0", "log1", "b"]


def test_a_log_of_the_first_release_counts_as_finished():
    log = ROOT / "tests/tuner/version_1/run.jsonl"
    job = Job("a.mtx", str(log), {"device": "cpu", "threads": None})
    options = Options(budget=None, trials=6)
    assert is_finished(job, options)
    assert not is_finished(job, replace(options, vectors=2))


def test_a_crash_on_windows_is_logged_as_one(tmp_path):
    job = Job("a.mtx", str(tmp_path / "a.jsonl"), {})
    with mock.patch("subprocess.Popen") as popen:
        popen.return_value.__enter__.return_value.returncode = 0xC0000005
        list(supervise(job))
    assert sparsepath.read_log(job.log).failure.status == "crashed"


def test_a_job_leaves_a_log_that_another_search_took_first(tmp_path):
    write_matrices(tmp_path, "a.mtx")
    (tmp_path / "reads.py").write_text("import sys, time; sys.stdin.read(); time.sleep(0.5)")
    file, log, plugin = (str(tmp_path / name) for name in ("a.mtx", "a.jsonl", "reads.py"))
    next(steps := supervise(Job(file, log, {}, timeout=60, plugins=(plugin,))))
    with LogWriter(log), pytest.raises(RuntimeError, match="in use"):
        list(steps)
    assert Path(log).read_bytes() == b""

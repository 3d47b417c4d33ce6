"""Against a real Ray, on loopback and with usage reporting off."""

import json
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import psutil
import pytest

import sparsepath
from sparsepath.experiments.cluster import connected
from tests.cases import SPARSEPATH, trials_in, wait_until, write_matrices


def test_a_local_cluster_brings_logs_and_failures_back(tmp_path):
    write_matrices(tmp_path, "in/a.mtx")
    (tmp_path / "in/bad.mtx").write_text("not a matrix")
    arguments = "tune", "in", "gone.mtx", "--trials=2", "--log=logs", "--ray=local", "--json"
    done = subprocess.run([*SPARSEPATH, *arguments], cwd=tmp_path, capture_output=True, timeout=300)
    rows = json.loads(done.stdout)
    assert done.returncode == 1
    assert [(row["status"], row["trials"]) for row in rows] == [("ok", 2), *[("error", 0)] * 2]


def test_a_killed_worker_loses_no_finished_trial(tmp_path):
    write_matrices(tmp_path, "a.mtx")
    with connected("local") as ray:
        address = ray.get_runtime_context().gcs_address
        assert address.startswith("127.0.0.1:")
        arguments = "tune", "a.mtx", "--trials=60", "--log=logs", f"--ray={address}"
        with subprocess.Popen([*SPARSEPATH, *arguments], cwd=tmp_path) as batch:
            log = wait_until(lambda: next(tmp_path.glob("logs/*.jsonl"), None))
            wait_until(lambda: trials_in(log) > 2)
            finished = log.read_bytes()
            assert ray.available_resources().get("CPU", 0) == 0  # The job holds every core.
            (job,) = (
                process
                for process in psutil.Process().children(recursive=True)
                if process.status() != "zombie"
                and "sparsepath.experiments.job" in process.cmdline()
            )
            job.parent().kill()
    assert batch.returncode == 0
    assert log.read_bytes().startswith(finished)
    first, second = sparsepath.read_log(log).runs
    assert (first.result, second.result.trials) == (None, 60)
    assert not {trial.plan for trial in first.trials} & {trial.plan for trial in second.trials}


def test_ray_does_not_start_if_the_name_that_we_patch_is_gone(monkeypatch):
    ray = SimpleNamespace(__version__="9", init=mock.Mock())
    ray._private = SimpleNamespace(node=SimpleNamespace(Node=SimpleNamespace()))
    for name in [name for name in sys.modules if name.startswith("ray.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "ray", ray)
    with pytest.raises(ImportError, match="Ray 9 was not started"), connected("local"):
        pass
    ray.init.assert_not_called()

import copy
import functools
import itertools
import json
import operator
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import optuna
import pytest
import scipy.sparse as sp

import sparsepath
from sparsepath.experiments.summary import csv_text, read_entry
from sparsepath.matrices import gallery
from sparsepath.tuner.log import LogWriter
from tests.cases import assert_product, random_matrix

STORED = Path(__file__).parent / "version_1"


def kinds(path):
    return [json.loads(line)["kind"] for line in path.read_text().splitlines()]


@pytest.fixture
def log(tmp_path):
    return tmp_path / "run.jsonl"


def test_each_trial_is_on_disk_when_it_ends(log):
    seen = []
    op = sparsepath.tune(
        random_matrix(), trials=3, log=log, progress=lambda _: seen.append(kinds(log))
    )
    assert seen == [["run"] + ["trial"] * count for count in (1, 2, 3)]
    records = sparsepath.read_log(log)
    assert [record.kind for record in records] == kinds(log) == [*seen[-1], "result"]
    assert records.result == op.result
    assert records.header.matrix["nnz"] == np.sum(records.header.matrix["density"])
    assert list(log.parent.glob("run*")) == [log]


@pytest.mark.parametrize("tail", [b"", b'{"kind": "trial", "pl', b"{"])
def test_an_interrupted_run_resumes_without_repeating_itself(log, tail):
    def interrupt(trial):
        if len(kinds(log)) == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sparsepath.tune(random_matrix(), log=log, progress=interrupt)
    before = log.read_bytes()
    log.write_bytes(before + tail if tail else before[:-1])
    assert len(sparsepath.read_log(log).trials) == 4
    sparsepath.tune(random_matrix(), trials=5, log=log)
    assert log.read_bytes().startswith(before)
    assert kinds(log) == ["run", *["trial"] * 4, "run", *["trial"] * 5, "result"]
    assert len({trial.plan for trial in sparsepath.read_log(log).trials}) == 9


def test_budget_zero_takes_the_best_of_a_log_into_account(log):
    sparsepath.tune(random_matrix(), trials=6, log=log)
    best = min(sparsepath.read_log(log).trials, key=lambda trial: trial.seconds)
    assert sparsepath.tune(random_matrix(), budget=0, log=log).plan == best.plan


def test_a_candidate_that_killed_the_process_gets_one_more_chance(log):
    script = """
import os, signal, sys, sparsepath
from sparsepath.matrices import gallery
from sparsepath.tuner import bench
lower = bench.lower
def fatal(plan, *rest):
    if plan == sparsepath.graph.presets()["csr_scalar"]:
        os.kill(os.getpid(), signal.SIGKILL)
    return lower(plan, *rest)
bench.lower = fatal
sparsepath.tune(gallery.mesh(100), trials=4, log=sys.argv[1])
"""
    statuses = [subprocess.run([sys.executable, "-c", script, log]).returncode for _ in range(3)]
    assert statuses == [-9, -9, 0]
    trials = sparsepath.read_log(log).trials
    fatal = sparsepath.graph.presets()["csr_scalar"]
    assert [trial.status for trial in trials if trial.plan == fatal] == ["crashed", "crashed"]


@pytest.mark.parametrize(
    "content",
    [
        b"my notes",
        b"1 2 3\n",
        b'{"a": 1}',
        b'{"kind": "trial"}\n',
        b"\xff\xfe\0",
        b'{"kind": "run"}\n',
    ],
)
def test_a_file_that_is_not_a_log_is_refused_untouched(log, content):
    log.write_bytes(content)
    with pytest.raises(ValueError, match=r"run\.jsonl: (not a sparsepath log|cannot read line 1)"):
        sparsepath.tune(random_matrix(), trials=1, log=log)
    assert log.read_bytes() == content


@pytest.mark.parametrize("other", [random_matrix(seed=1), 2 * random_matrix()])
def test_the_log_of_another_matrix_is_refused_untouched(log, other):
    sparsepath.tune(random_matrix(), trials=1, log=log)
    log.write_bytes(content := log.read_bytes() + b'{"torn')
    with pytest.raises(ValueError, match="another matrix"):
        sparsepath.tune(other, trials=1, log=log)
    assert log.read_bytes() == content


def test_times_from_another_thread_count_are_not_reused(log):
    for threads in (1, 2):
        sparsepath.tune(gallery.mesh(50), trials=2, log=log, threads=threads)
    first, second = sparsepath.read_log(log).runs
    assert first.trials[1].plan == second.trials[1].plan


def test_a_log_becomes_an_optuna_study(log):
    sparsepath.tune(random_matrix(), trials=6, log=log)
    records, storage = sparsepath.read_log(log), f"sqlite:///{log}.db"
    records.to_study(storage, "run")
    study = optuna.load_study(study_name="run", storage=storage)
    assert [trial.value for trial in study.trials] == [trial.seconds for trial in records.trials]
    assert study.trials[1].params["band0/thread"] == "thread_row"


def test_files_of_format_version_1_still_open(log):
    matrix, x = sp.csr_array(np.tril(np.ones((40, 40)))), np.arange(40.0)
    shutil.copy(STORED / "run.jsonl", log)
    stored = sparsepath.read_log(log)
    assert [json.loads(line) for line in log.read_text().splitlines()] == [
        r.to_dict() for r in stored
    ]
    for plan in [*STORED.glob("*.json"), *(trial.plan for trial in stored.trials)]:
        assert_product(matrix, x, sparsepath.build(matrix, plan) @ x)
    sparsepath.tune(matrix, trials=1, log=log)
    assert len(sparsepath.read_log(log).runs) == 2


def test_a_second_writer_is_refused_by_any_spelling_and_marks_no_plan_as_crashed(log):
    (link := log.with_name("link.jsonl")).symlink_to(log)
    matrix, plan = random_matrix(), sparsepath.graph.presets()["csr5"]
    sparsepath.tune(matrix, trials=1, log=log)
    with LogWriter(log, sparsepath.read_log(log).header) as first, first.attempting(plan):
        before = log.read_bytes()
        with pytest.raises(RuntimeError, match="in use"):
            sparsepath.tune(matrix, trials=1, log=link)
        assert log.read_bytes() == before
    sparsepath.tune(matrix, trials=1, log=link)
    assert {trial.status for trial in sparsepath.read_log(log).trials} == {"ok"}


RECORDS = [json.loads(line) for line in (STORED / "run.jsonl").read_text().splitlines()]
PLACES = [
    (at, *path)
    for at in (0, 1, len(RECORDS) - 1)
    for key, value in RECORDS[at].items()
    for path in [(key,), *((key, inner) for inner in (value if isinstance(value, dict) else ()))]
]
ODD_VALUES = [None, "text", -1, 0, 1e-320, 1e999, 10**400, True, [], [[1], []], {}, "absent"]


def test_a_record_is_refused_where_it_is_read_or_else_does_no_harm(log):
    refused = set()
    for (*way, last), value in itertools.product(PLACES, ODD_VALUES):
        records = copy.deepcopy(RECORDS[:2] + RECORDS[-1:])
        holder = functools.reduce(operator.getitem, way[1:], records[min(way[0], 2)])
        holder.pop(last) if value == "absent" else holder.update({last: value})
        log.write_text("".join(json.dumps(record) + "\n" for record in records))
        entry = read_entry(log)
        if entry.summary.status == "unreadable":
            refused.add((last, repr(value)))
        elif entry.log.result:
            assert csv_text([entry.row()]) and repr(entry.log.result)
    assert {
        ("seconds", "None"),
        ("seconds", "0"),
        ("nnz", "'absent'"),
        ("dtype", "'text'"),
    } < refused


def test_a_log_without_phases_resumes(log):
    records = [record | {"phases": {}} for record in RECORDS]
    matrix = sp.csr_array(np.tril(np.ones((40, 40))))
    sparsepath.tune(matrix, budget=0, log=log)
    records[0]["machine"] = sparsepath.read_log(log).header.machine
    log.write_text("".join(json.dumps(record) + "\n" for record in records))
    assert sparsepath.tune(matrix, trials=2, log=log).result.trials == 2

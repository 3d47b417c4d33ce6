import json
import os
import re
import shutil
import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import scipy.sparse as sp
from scipy.io import savemat

import sparsepath
from sparsepath.graph import presets
from sparsepath.strategies import REGISTRY
from tests.cases import (
    EXAMPLE,
    ROOT,
    SPARSEPATH,
    random_matrix,
    trials_in,
    wait_until,
    write_matrices,
)


@pytest.mark.parametrize("name", ["tune", "inspect", "graph", "report", "export"])
def test_help(command, name):
    assert name in command().out
    assert command(name, "--help").out.startswith(f"Usage: sparsepath {name}")


def test_tune_prints_the_plan_and_its_figures(command):
    done = command("tune", EXAMPLE, "--trials", 3, "--save-plan", "p.json", "--log", "run.jsonl")
    assert (done.status, done.err) == (0, "")
    assert done.out.startswith(str(sparsepath.Plan.load("p.json")))
    assert all(
        word in done.out for word in ("time", "GFLOP/s", "x SciPy", "break-even", "3 trials")
    )
    assert len(sparsepath.read_log("run.jsonl").trials) == 3


def test_json_is_all_that_reaches_standard_output(command):
    options = "--budget=0", "--dtype=float32", "--require=sort_rows,block_nnz", "--json"
    plan = sparsepath.Plan.from_dict(json.loads(command("tune", EXAMPLE, *options).out)["plan"])
    assert (plan.dtype, {"sort_rows", "block_nnz"} <= plan.names) == ("float32", True)
    facts = json.loads(command("inspect", EXAMPLE, "--json").out)
    assert (facts["symmetry"], facts["distinct_values"], facts["exact_bits"]) == (
        "symmetric",
        2,
        16,
    )
    assert f"{facts['nnz']:,}" in command("inspect", EXAMPLE).out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["tune", "missing.mtx"], "missing.mtx: No such file"),
        (["tune", "notes.mtx"], "banner"),
        (["inspect", "notes.mtx"], "banner"),
        (["tune", EXAMPLE, "--budget=-1"], "budget"),
        (["tune", EXAMPLE, "--budget=soon"], "--budget"),
        (["tune", EXAMPLE, "--dtype=real"], "--dtype"),
        (["tune", EXAMPLE, "--device=tpu"], "--device"),
        (["tune", EXAMPLE, "--require=magic"], "unknown strategy"),
        (["tune", EXAMPLE, "--log=notes.mtx"], "not a sparsepath log"),
        (["tune", EXAMPLE, "--save-plan=no/p.json"], "folder"),
        (["tune", EXAMPLE, "--plugin=absent"], "absent"),
        (["tune", EXAMPLE, EXAMPLE, "--log=notes.mtx"], "folder"),
        (["tune"], "Missing"),
        (["graph", "notes.mtx"], "not JSON"),
        (["graph", "--output=graph.bmp"], ".svg"),
        (["report", "notes.mtx"], "not a sparsepath log"),
        (["report", "."], "no .jsonl log"),
        (["export", EXAMPLE, "--output=out", "--device=cuda", "--arch=new"], "sm_90"),
    ],
)
def test_bad_input_gets_one_line(command, tmp_path, arguments, words):
    (tmp_path / "notes.mtx").write_text("some notes\n")
    done = command(*arguments)
    (line,) = done.err.splitlines()
    assert (done.status != 0, done.out, words in line) == (True, "", True)
    assert (tmp_path / "notes.mtx").read_text() == "some notes\n"


def test_ctrl_c_prints_the_best_so_far(tmp_path):
    log = tmp_path / "run.jsonl"
    with subprocess.Popen(
        [*SPARSEPATH, "tune", EXAMPLE, "--budget=600", "--log", log],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until(lambda: trials_in(log) > 2)
        process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=60)
    assert (process.returncode, err) == (130, "")
    assert out.startswith("Interrupted")
    assert any(str(trial.plan) in out for trial in sparsepath.read_log(log).trials)


@pytest.mark.parametrize("plan", [[], ["plan.json"]])
def test_graph(command, tmp_path, plan):
    presets()["csr_adaptive"].save("plan.json")
    for suffix in ("svg", "png", "dot"):
        assert command("graph", *plan, "--output", f"g.{suffix}").status == 0
    assert (tmp_path / "g.png").read_bytes().startswith(b"\x89PNG")
    assert ElementTree.parse("g.svg").getroot().tag.endswith("svg")
    for text in (command("graph", *plan).out, (tmp_path / "g.dot").read_text()):
        found = {name for name in REGISTRY if name in text}
        assert found == (presets()["csr_adaptive"].names if plan else set(REGISTRY))


@pytest.mark.parametrize(
    "line",
    [
        "tune a.mtx --save-plan a.mtx",
        "tune a.mtx --save-plan ./folder/../a.mtx",
        "tune a.mtx --save-plan b.mtx",
        "tune a.mtx --save-plan log.csv",
        "tune a.mtx --save-plan mine.json",
        "tune a.mtx --log new.jsonl --save-plan folder/../new.jsonl",
        "tune empty.mtx --log empty.mtx",
        "tune a.mtx --log plan.txt",
        "tune a.mtx b.mtx --save-plan plan.txt",
        "tune a.mtx b.mtx --save-plan folder",
        "report log.csv --output log.csv",
        "report log.csv --output mine.csv",
        "report log.csv --output mine.html",
        "graph plan.txt --output plan.txt",
        "graph plan.txt --output soft.txt",
        "graph plan.txt --output hard.txt",
        "graph --output plan.txt",
        "graph --output mine.png",
        "graph --output mine.dot",
    ],
)
def test_an_output_replaces_no_input_and_no_file_of_another_kind(command, tmp_path, line):
    write_matrices(tmp_path, "a.mtx", "b.mtx", "folder/b.json")
    shutil.copy(ROOT / "tests/tuner/version_1/run.jsonl", "log.csv")
    presets()["csr5"].save("plan.txt")
    os.symlink("plan.txt", "soft.txt")
    os.link("plan.txt", "hard.txt")
    (tmp_path / "empty.mtx").touch()
    for suffix in ("json", "csv", "html", "png", "dot"):
        (tmp_path / f"mine.{suffix}").write_text('{"version": 1}')
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    done = command(*line.split())
    assert (done.status, len(done.err.splitlines())) == (1, 1)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


def test_a_command_can_be_repeated_and_a_log_means_its_winner(command, tmp_path):
    lines = [
        f"tune {EXAMPLE} --trials 2 --log run.jsonl --save-plan plan.json",
        *(f"report run.jsonl --output out.{suffix}" for suffix in ("csv", "html")),
        *(f"graph run.jsonl --output out.{suffix}" for suffix in ("txt", "dot", "svg", "png")),
        "graph --output out.txt",
    ]
    assert [command(*line.split()).err for line in lines * 2] == [""] * 2 * len(lines)
    winner = sparsepath.Plan.load("plan.json")
    assert command("graph", "run.jsonl").out == f"{winner}\n"
    assert command("export", EXAMPLE, "--plan=run.jsonl", "--output=out").status == 0
    assert sparsepath.Plan.load("out/plan.json") == winner
    (tmp_path / "cut.jsonl").write_text((tmp_path / "run.jsonl").read_text().splitlines()[0])
    assert "no winner" in command("graph", "cut.jsonl").err


def test_a_terminal_gets_a_node_a_line_and_the_best_preset(command, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    out = command("tune", EXAMPLE, "--trials=9", "--log=run.jsonl").out
    log = sparsepath.read_log("run.jsonl")
    fastest = min((t for t in log.trials if t.origin in presets()), key=lambda t: t.seconds)
    assert re.search(rf"x SciPy \(.*\)\n.*x {fastest.origin} \(.*the best preset", out)
    assert out.startswith("\n".join(map(str, log.result.plan.trunk)))
    presets()["csr_adaptive"].save("plan.json")
    assert command("graph", "plan.json").out.splitlines()[2:6] == [
        "compress",
        "  rows of 0 to 31:",
        "    block_nnz(least=1024)",
        "    thread_row",
    ]


def test_variable_reaches_every_command(command):
    savemat("model.mat", {"model": {"K": random_matrix(), "M": random_matrix(30, 20)}})
    assert "model.K, model.M" in command("inspect", "model.mat").err
    chosen = "model.mat", "--variable=model.M"
    assert json.loads(command("inspect", *chosen, "--json").out)["rows"] == 30
    assert command("export", *chosen, "--output=out").status == 0
    assert command("tune", *chosen, "--budget=0", "--log=run.jsonl").status == 0
    assert sparsepath.read_log("run.jsonl").header.matrix["rows"] == 30


def test_inspect_says_when_a_matrix_is_symmetric_but_for_rounding(command):
    for name, twin in (("close.npz", 1 + 2**-40), ("far.npz", 1.5)):
        sp.save_npz(name, sp.csr_array([[0, 1], [twin, 0]]))
    assert "but for rounding" not in command("inspect", "far.npz").out
    assert re.search("but for rounding.*--tolerance 1e-12", command("inspect", "close.npz").out)
    found = json.loads(command("inspect", "close.npz", "--json").out)["asymmetry"]
    assert found == pytest.approx(2**-41, abs=0, rel=0.01)


def test_vectors_and_tolerance_reach_the_search(command):
    options = "--trials=1", "--vectors=3", "--tolerance=1e-7", "--log=run.jsonl"
    assert command("tune", EXAMPLE, *options).status == 0
    logged = sparsepath.read_log("run.jsonl").header.options
    assert (logged["vectors"], logged["tolerance"]) == (3, 1e-7)

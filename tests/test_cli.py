import json
import signal
import subprocess
from xml.etree import ElementTree

import pytest

import sparsepath
from sparsepath.graph import presets
from sparsepath.strategies import REGISTRY
from tests.cases import EXAMPLE, SPARSEPATH, trials_in, wait_until, write_matrices
from tests.emulation.cupy import COMPILER, emulated_source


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

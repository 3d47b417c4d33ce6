"""The examples, and the code in the README and the docs."""

import dataclasses
import re
import runpy
import shlex
import shutil

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp

from sparsepath import strategies
from sparsepath.tuner import options
from tests.cases import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture(autouse=True)
def restored_registry():
    before = set(strategies.REGISTRY)
    yield
    for name in set(strategies.REGISTRY) - before:
        strategies.unregister(name)


def run_example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")


@pytest.mark.parametrize("example", ["solve_cg", "multigrid"])
def test_cg(example):
    names = run_example(example)
    np.testing.assert_allclose(names["A"] @ names["x"], names["b"], atol=1e-5)


def test_pagerank():
    names = run_example("pagerank")
    expected = nx.pagerank(nx.DiGraph(names["links"]), tol=1e-14, max_iter=1000)
    np.testing.assert_allclose(names["rank"], list(expected.values()), rtol=1e-5)


def test_time_stepping():
    names = run_example("time_stepping")
    heat = names["heat"]
    for step in reversed(range(10)):
        heat = sp.csr_array(names["system"](step)) @ heat
    np.testing.assert_allclose(heat, np.random.default_rng(0).random(len(heat)), atol=1e-6)


def test_own_strategy(capsys):
    run_example("own_strategy")
    assert "group_rows(width=" in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere_and_its_code_runs(page, command, cupy, tmp_path, monkeypatch):
    """Blocks marked `python` run in one namespace, and those marked `sh` as commands."""
    text, names = page.read_text(encoding="utf-8"), {}
    for link in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / link).exists()
    monkeypatch.setattr(options, "DEFAULT_BUDGET", 0.1)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for language, block in re.findall(r"^```(python|sh)\n(.*?)^```", text, re.M | re.S):
        if language == "python":
            exec(block, names)
        for line in block.splitlines() if language == "sh" else ():
            program, *arguments = shlex.split(line, comments=True)
            assert (program, command(*arguments).status) == ("sparsepath", 0), line


def test_the_docs_name_every_strategy_and_option(command):
    table = (ROOT / "docs/strategies.md").read_text(encoding="utf-8")
    for name, strategy in strategies.REGISTRY.items():
        parameters = ", ".join(spec.name for spec in dataclasses.fields(strategy))
        assert f"`{name}({parameters})`" in table if parameters else f"`{name}`" in table
    manual = (ROOT / "docs/command-line.md").read_text(encoding="utf-8")
    for name in ("tune", "inspect", "graph", "report", "export"):
        for option in set(re.findall(r"--[a-z-]+", command(name, "--help").out)) - {"--cache"}:
            assert option in manual

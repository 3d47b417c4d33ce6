import itertools
import json

import networkx as nx
import pytest
from hypothesis import given

from sparsepath import Plan, PlanError
from sparsepath import strategies as s
from sparsepath.graph import presets, strategy_graph
from tests.cases import plans

START = (s.Input(), s.Compress())


def test_the_graph_is_acyclic_and_every_strategy_is_on_a_path():
    graph = strategy_graph()
    assert isinstance(graph, nx.DiGraph)
    assert nx.is_directed_acyclic_graph(graph)
    assert set(graph) == set(s.REGISTRY) == {"input"} | nx.descendants(graph, "input")
    assert list(graph.predecessors("thread_nnz")) == ["compress"]


def test_changing_the_returned_graph_changes_nothing():
    strategy_graph().add_edge("block_split", "warp_split")
    assert not strategy_graph().has_edge("block_split", "warp_split")


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ((s.BlockSplit(8), s.WarpSplit(4), s.ThreadRow()), "warp_split cannot follow block_split"),
        ((s.BlockRows(8), s.ThreadNnz(4)), "thread_nnz cannot follow block_rows: .*compress"),
        ((s.BlockRows(8), s.BlockNnz(4), s.ThreadRow()), "at most one block strategy"),
        ((s.WarpRows(8), s.BlockNnz(4), s.ThreadRow()), "block strategies come before warp"),
        ((s.NarrowColumns(),), "a thread strategy must come between"),
        ((s.BlockRows(8),), "cannot end at block_rows"),
    ],
)
def test_an_illegal_plan_names_the_nodes_and_the_rule(path, message):
    with pytest.raises(PlanError, match=message):
        Plan(START, (path,))


def test_each_band_needs_a_path():
    with pytest.raises(PlanError, match="1 band paths and needs 2"):
        Plan((s.Input(), s.BandRows(4, 4), s.Compress()), ((s.ThreadRow(),),))


@given(plans("float32", distinct=1))
def test_a_plan_survives_json_and_follows_the_graph(plan):
    again = Plan.from_dict(json.loads(json.dumps(plan.to_dict())))
    assert again == plan
    assert hash(again) == hash(plan)
    for path in plan.bands:
        for before, after in itertools.pairwise(plan.trunk + path):
            assert strategy_graph().has_edge(before.name, after.name)


def test_printing_and_saving(tmp_path):
    plan = presets()["csr_adaptive"]
    plan.save(tmp_path / "plan.json")
    assert Plan.load(tmp_path / "plan.json") == plan
    assert str(plan).splitlines()[1] == "  rows of 0 to 31: block_nnz(least=1024) -> thread_row"
    assert str(presets()["csr5"]) == "input(dtype=float64) -> compress -> thread_nnz(nnz=16)"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 99}, "version 99"),
        ({"bands": [[{"name": "thread_fast"}]]}, "unknown strategy 'thread_fast'"),
        ({"bands": [[{"name": "thread_split"}]]}, "thread_split has the wrong parameters"),
        ({"bands": [[{"name": "thread_row", "x": 1}]]}, "wrong parameters"),
        ({"bands": [["thread_row"]]}, "list of objects"),
        ({"bands": 3}, "list of paths"),
        ({"bands": []}, "0 band paths"),
        ({"trunk": []}, "start with input"),
    ],
)
def test_a_bad_plan_file_is_refused_by_name(tmp_path, change, message):
    (tmp_path / "p.json").write_text(json.dumps(presets()["csr5"].to_dict() | change))
    with pytest.raises(PlanError, match=f"p.json: .*{message}"):
        Plan.load(tmp_path / "p.json")

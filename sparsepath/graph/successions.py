"""The graph of legal successions: the one source of what a plan may be."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from sparsepath.strategies import REGISTRY, PlanError, Stage, Strategy

if TYPE_CHECKING:
    import networkx as nx

Successions = Mapping[type[Strategy], tuple[type[Strategy], ...]]

MANDATORY = {Stage.COMPRESS: "compress", Stage.THREAD: "a thread strategy"}


def strategy_graph() -> nx.DiGraph:
    """A graph whose nodes are the strategy names, with an edge wherever one may follow another.

    Nodes have the attributes `strategy` (the class), `stage`, and `final` (a path may end there).
    The result is a copy, so changing it changes nothing else.
    """
    import networkx as nx

    graph, successions = nx.DiGraph(), legal_successions()
    for node in successions:
        graph.add_node(node.name, strategy=node, stage=int(node.stage), final=is_final(node))
    for before, successors in successions.items():
        graph.add_edges_from((before.name, after.name) for after in successors)
    return graph


def legal_successions() -> Successions:
    """Each registered strategy with those that may follow it, all in the order of their stages."""
    strategies: tuple[Any, ...] = tuple(REGISTRY.values())
    return _successions_of(strategies)


@functools.lru_cache(maxsize=1)
def _successions_of(strategies: tuple[type[Strategy], ...]) -> Successions:
    ordered = sorted(strategies, key=lambda strategy: strategy.stage)
    return {
        before: tuple(after for after in ordered if _broken_rule(before, after) is None)
        for before in ordered
    }


def is_final(strategy: type[Strategy]) -> bool:
    return strategy.stage >= max(MANDATORY)


def _broken_rule(before: type[Strategy], after: type[Strategy]) -> str | None:
    if after.stage == before.stage:
        return f"a path has at most one {_stage_name(after)} strategy"
    if after.stage < before.stage:
        return f"{_stage_name(after)} strategies come before {_stage_name(before)} strategies"
    for stage, what in MANDATORY.items():
        if before.stage < stage < after.stage:
            return f"{what} must come between them"
    if after.only_after and before.name not in after.only_after:
        return f"it must directly follow {' or '.join(after.only_after)}: {after.because}"
    return after.because if before.name in after.never_after else None


def _stage_name(strategy: type[Strategy]) -> str:
    return strategy.stage.name.lower().replace("_", " ")


def strategy_named(name: object) -> type[Strategy]:
    if not isinstance(name, str) or name not in REGISTRY:
        raise PlanError(f"unknown strategy {name!r}; the strategies are {', '.join(REGISTRY)}")
    return REGISTRY[name]


def check_path(names: Sequence[str]) -> None:
    """Raise PlanError unless the names are a whole path through the graph, from `input` on."""
    successions = legal_successions()
    strategies = [strategy_named(name) for name in names]
    if not names or names[0] != "input":
        raise PlanError("a plan must start with input")
    for before, after in itertools.pairwise(strategies):
        if after not in successions[before]:
            rule = _broken_rule(before, after)
            raise PlanError(f"{after.name} cannot follow {before.name}: {rule}")
    if not is_final(strategies[-1]):
        raise PlanError(f"a path cannot end at {names[-1]}: it needs a thread strategy")

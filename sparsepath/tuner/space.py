"""The search space: walks through the strategy graph, with ranges fitted to one matrix."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import networkx as nx
import numpy as np
import scipy.sparse as sp

from sparsepath.graph import Plan
from sparsepath.graph.successions import current_graph, strategy_named
from sparsepath.matrices.features import Features, RowLengths
from sparsepath.strategies import REGISTRY, BandRows, Context, PlanError, Strategy
from sparsepath.system.device import Device

END = "end"

Path = tuple[Strategy, ...]


class Chooser(Protocol):
    """Makes the decisions of a walk. `band` is None in the trunk."""

    def successor(self, band: int | None, node: str, options: tuple[str, ...]) -> str: ...

    def parameter(
        self, band: int | None, node: str, name: str, options: tuple[Any, ...]
    ) -> Any: ...


class Space:
    def __init__(
        self,
        matrix: sp.csr_array,
        device: Device,
        require: Sequence[str] = (),
        exclude: Sequence[str] = (),
    ) -> None:
        self.features = Features.of(matrix)
        self.device = device
        self.require = tuple(sorted(require, key=lambda name: strategy_named(name).stage))
        self.exclude = frozenset(strategy_named(name).name for name in exclude)
        self.context = Context(self.features, self.features.lengths, device)
        self._lengths = np.diff(matrix.indptr)
        self._band_contexts: dict[tuple[int, ...], list[Context]] = {}
        self._successors: dict[Context, dict[str, tuple[str, ...]]] = {}
        if not self.successors(self.context).get("input"):
            raise PlanError(
                f"no path through the graph holds {list(self.require)} "
                f"and avoids {sorted(self.exclude)}"
            )

    def admits(self, plan: Plan) -> bool:
        return plan.names.issuperset(self.require) and plan.names.isdisjoint(self.exclude)

    def offers(self, strategy: type[Strategy]) -> bool:
        return strategy.name in self.successors(self.context)

    def successors(self, context: Context) -> dict[str, tuple[str, ...]]:
        """For each node, the successors from which a path can still take all that is required."""
        if context not in self._successors:
            self._successors[context] = self._prune(context)
        return self._successors[context]

    def _prune(self, context: Context) -> dict[str, tuple[str, ...]]:
        whole = current_graph()
        offered = [
            name
            for name in whole
            if name not in self.exclude
            and (name in self.require or REGISTRY[name].promising(context))
        ]
        graph = nx.DiGraph(whole.subgraph(offered))
        stages = {END: np.inf, **nx.get_node_attributes(whole, "stage")}
        graph.add_node(END)
        graph.add_edges_from((name, END) for name in offered if whole.nodes[name]["final"])
        # An edge is useless if it passes the stage of a required strategy without taking it.
        graph.remove_edges_from(
            (before, after)
            for (before, after), needed in itertools.product(list(graph.edges), self.require)
            if stages[before] < stages[needed] <= stages[after] and after != needed
        )
        useful = nx.ancestors(graph, END) | {END}
        return {
            name: tuple(sorted(useful & set(graph[name]), key=lambda at: (stages[at], at)))
            for name in useful
        }

    def band_contexts(self, trunk: Iterable[Strategy]) -> list[Context]:
        banding = next((node for node in trunk if isinstance(node, BandRows)), None)
        if banding is None:
            return [self.context]
        if banding.edges not in self._band_contexts:
            classes = banding.classify(self._lengths)
            self._band_contexts[banding.edges] = [
                Context(self.features, RowLengths.of(self._lengths[classes == at]), self.device)
                for at in range(len(banding.edges))
            ]
        return self._band_contexts[banding.edges]

    def walk(self, chooser: Chooser) -> Plan:
        trunk = self._path(chooser, None, self.context, "input")
        contexts = self.band_contexts(trunk)
        filled = [at for at, context in enumerate(contexts) if context.lengths.rows] or [0]
        paths = {at: self._path(chooser, at, contexts[at], "compress")[1:] for at in filled}
        return Plan(trunk, tuple(paths.get(at, paths[filled[0]]) for at in range(len(contexts))))

    def _path(self, chooser: Chooser, band: int | None, context: Context, name: str) -> Path:
        successors, path = self.successors(context), []
        while name != END:
            choices = REGISTRY[name].choices(context).items()
            parameters = {key: chooser.parameter(band, name, key, some) for key, some in choices}
            path.append(REGISTRY[name](**parameters))
            if band is None and name == "compress":
                break
            name = chooser.successor(band, name, successors[name])
        return tuple(path)

    def nearest(self, trunk: Iterable[Strategy], bands: Sequence[Iterable[Strategy]]) -> Plan:
        """The plan of this space that is most like these nodes, which may be in any order."""
        return self.walk(Follower(trunk, bands, self.require))


class Follower:
    """A chooser that takes the wished-for nodes wherever they are offered."""

    def __init__(
        self, trunk: Iterable[Strategy], bands: Sequence[Iterable[Strategy]], require: Sequence[str]
    ) -> None:
        self._paths = [{node.name: node for node in path} for path in (trunk, *bands)]
        self._fallbacks = (END, *require, "compress", "thread_split", "thread_row")

    def _wishes(self, band: int | None) -> dict[str, Strategy]:
        return self._paths[0 if band is None else min(band + 1, len(self._paths) - 1)]

    def successor(self, band: int | None, node: str, options: tuple[str, ...]) -> str:
        wished = (name for name in options if name in self._wishes(band))
        fallbacks = (name for name in self._fallbacks if name in options)
        return next(itertools.chain(wished, fallbacks, options))

    def parameter(self, band: int | None, node: str, name: str, options: tuple[Any, ...]) -> Any:
        wish = self._wishes(band).get(node)
        if wish is None:
            return options[len(options) // 2]
        wanted = getattr(wish, name)
        if wanted in options:
            return options[options.index(wanted)]
        numbers = [option for option in options if isinstance(option, int | float)]
        if not numbers or not isinstance(wanted, int | float):
            return options[0]
        return min(numbers, key=lambda option: abs(option - wanted))

"""The search space: paths through the strategy graph, with ranges fitted to one matrix."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import Any

import scipy.sparse as sp

from sparsepath.graph import Plan
from sparsepath.graph.successions import is_final, legal_successions, strategy_named
from sparsepath.kernels.cost import Path
from sparsepath.matrices.features import Features, RowLengths, row_lengths
from sparsepath.matrices.numbering import Renumbered, renumbered
from sparsepath.strategies import (
    REGISTRY,
    BandRows,
    Choices,
    Context,
    Move,
    PlanError,
    Stage,
    Strategy,
)
from sparsepath.strategies.base import blamed_on
from sparsepath.system.device import Device

END = "end"


class Space:
    def __init__(
        self,
        matrix: sp.csr_array,
        device: Device,
        require: Sequence[str] = (),
        exclude: Sequence[str] = (),
    ) -> None:
        self.matrix, self.device, self.features = matrix, device, Features.of(matrix)
        self.require = tuple(sorted(require, key=lambda name: strategy_named(name).stage))
        self.exclude = frozenset(strategy_named(name).name for name in exclude)
        self.context = Context(self.features, self.features.lengths, device)
        self._renumbered: Renumbered | None = None
        self._band_contexts: dict[tuple[int, ...], list[Context]] = {}
        self._successors: dict[Context, dict[str, tuple[str, ...]]] = {}
        self._fitted: dict[RowLengths, dict[Strategy | str, Strategy]] = {}
        if "input" not in self.successors(self.context):
            raise PlanError(
                f"no path through the graph holds {list(self.require)} "
                f"and avoids {sorted(self.exclude)}"
            )

    def renumbered(self) -> Renumbered:
        """Made once, for all plans that take a numbering strategy."""
        self._renumbered = self._renumbered or renumbered(self.matrix, self.device.host_threads)
        return self._renumbered

    def is_renumbering(self, nodes: Iterable[Strategy | type[Strategy]]) -> bool:
        is_square = 0 < self.features.rows == self.features.columns
        return is_square and any(
            n.stage == Stage.NUMBERING and n.runs_on(self.device) for n in nodes
        )

    def admits(self, plan: Plan) -> bool:
        """Whether the path of every band holds all that is required, and nothing excluded."""
        paths = ({node.name for node in plan.trunk + path} for path in plan.bands)
        return all(path.issuperset(self.require) and not path & self.exclude for path in paths)

    def offered(self, context: Context | None = None) -> list[type[Strategy]]:
        """The strategies that a plan may hold, in the order of their stages."""
        return [REGISTRY[name] for name in reversed(self.successors(context or self.context))]

    def successors(self, context: Context) -> dict[str, tuple[str, ...]]:
        """For each node, the successors from which a path can still take all that is required."""
        if context not in self._successors:
            self._successors[context] = self._useful_successors(context)
        return self._successors[context]

    def _useful_successors(self, context: Context) -> dict[str, tuple[str, ...]]:
        useful: dict[str, tuple[str, ...]] = {}
        for node, following in reversed(list(legal_successions().items())):
            with blamed_on(node):
                offered = node.runs_on(self.device) and node.promising(context)
            if node.name in self.exclude or not (offered or node.name in self.require):
                continue
            # A path may not reach the stage of the next required strategy without taking it.
            due = next((REGISTRY[n] for n in self.require if REGISTRY[n].stage > node.stage), None)
            options = tuple(
                after.name
                for after in following
                if after.name in useful and (due is None or after.stage < due.stage or after is due)
            ) + (END,) * (is_final(node) and due is None)
            rivals = (n != node.name and REGISTRY[n].stage == node.stage for n in self.require)
            if options and not any(rivals):
                useful[node.name] = options
        return useful

    def band_contexts(self, trunk: Iterable[Strategy]) -> list[Context]:
        banding = next((node for node in trunk if isinstance(node, BandRows)), None)
        if banding is None:
            return [self.context]
        if banding.edges not in self._band_contexts:
            lengths = row_lengths(self.matrix)
            classes = banding.classify(lengths)
            self._band_contexts[banding.edges] = [
                Context(self.features, RowLengths.of(lengths[classes == at]), self.device)
                for at in range(len(banding.edges))
            ]
        return self._band_contexts[banding.edges]

    def paths(self, plan: Plan) -> list[tuple[int | None, Path, Context]]:
        """The trunk, whose number is None, and then each band."""
        bands = zip(itertools.count(), plan.bands, self.band_contexts(plan.trunk))
        return [(None, plan.trunk, self.context), *bands]

    def nearest(self, trunk: Iterable[Strategy], bands: Sequence[Iterable[Strategy]]) -> Plan:
        """The plan of this space that is most like these nodes, which may be in any order.

        A band without rows takes the path of one that has some, so that equal plans look equal.
        """
        trunk = self._path(self.context, "input", trunk)
        contexts = self.band_contexts(trunk)
        filled = [at for at, context in enumerate(contexts) if context.lengths.rows] or [0]
        paths = {
            at: self._path(contexts[at], "compress", bands[min(at, len(bands) - 1)])[1:]
            for at in filled
        }
        return Plan(trunk, tuple(paths.get(at, paths[filled[0]]) for at in range(len(contexts))))

    def moved(self, plan: Plan, move: Move) -> Plan:
        """The plan with these nodes in its trunk, or in all its bands."""
        trunk = tuple(node for node in move if node.stage <= Stage.COMPRESS)
        rest = tuple(node for node in move if node.stage > Stage.COMPRESS)
        return self.nearest(
            with_nodes(plan.trunk, trunk), [with_nodes(p, rest) for p in plan.bands]
        )

    def _path(self, context: Context, name: str, wishes: Iterable[Strategy]) -> Path:
        """From `name` to `compress` or to the end, through the wishes that are offered."""
        successors, wished = self.successors(context), {node.name: node for node in wishes}
        fallbacks = (END, *self.require, "compress", "thread_split", "thread_row")
        known = self._fitted.setdefault(context.lengths, {})
        path: list[Strategy] = []
        while name != END:
            if (key := wished.get(name, name)) not in known:
                known[key] = fitted(REGISTRY[name], context, wished.get(name))
            path.append(known[key])
            if name == "compress" and len(path) > 1:
                break
            options = successors[name]
            first = (option for option in options if option in wished)
            then = (option for option in fallbacks if option in options)
            name = next(itertools.chain(first, then, options))
        return tuple(path)


def with_nodes(path: Path, nodes: Move) -> Path:
    stages = {node.stage for node in nodes}
    return (*nodes, *(node for node in path if node.stage not in stages))


def choices_of(strategy: type[Strategy], context: Context) -> Choices:
    with blamed_on(strategy):
        return strategy.choices(context)


def fitted(strategy: type[Strategy], context: Context, wish: Strategy | None = None) -> Strategy:
    """The node whose parameters are the choices nearest to the wish's, or else the middle ones."""
    parameters = {spec.name: getattr(wish, spec.name) for spec in fields(wish)} if wish else {}
    for name, options in choices_of(strategy, context).items():
        middle = options[len(options) // 2]
        parameters[name] = _nearest_option(options, parameters.get(name, middle))
    return strategy(**parameters)


def _nearest_option(options: tuple[Any, ...], wanted: Any) -> Any:
    if wanted in options:
        return options[options.index(wanted)]
    numbers = [option for option in options if isinstance(option, int | float)]
    if not numbers or not isinstance(wanted, int | float):
        return options[0]
    return min(numbers, key=lambda option: abs(option - wanted))

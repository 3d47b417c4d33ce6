"""What to try next. Our moves change a leader's path, and Optuna's sampler its arguments."""

import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence

from sparsepath.graph import Plan, presets
from sparsepath.strategies import Context, Move, Stage, Strategy
from sparsepath.tuner.predict import predict
from sparsepath.tuner.ranking import Ranking
from sparsepath.tuner.space import choices_of, fitted, with_nodes
from sparsepath.tuner.study import Place, Proposal

OPTUNA_SHARE = 0.5
"""Of the timed trials. The sampler has the turn whenever it has proposed fewer."""
FIRST_TRIALS = 3
"""Trials that the sampler learns from before its first turn, besides the likeliest presets."""
LIKELIEST_PRESETS = ("sell_c_sigma", "csr_adaptive", "csr5")
"""Most often the best. A search with a log times these early, and any other only the first."""
OPTUNA_PATIENCE = 30
"""Refusals in a row after which the sampler passes its turn."""
PATIENCE = 400
"""Refusals in a row after which the space counts as exhausted."""
REFUSALS_PER_STEP = 10
"""After so many refusals in a row, what is near is known, so proposals change one more node."""

MARGIN, MARGIN_PER_REFUSAL = 1.05, 0.01
"""By what factor an estimate may trail the leaders': about its error, and more after refusals."""
PREDICTION_MARGIN = 1.25
PRESET_MARGIN = 20.0
"""Only ruinous padding rules out a preset that is there for comparison."""
TRUNK_WEIGHT = 0.3
"""How often the trunk is changed, as a share of how often the bands are."""


class Proposer:
    """`method` "optuna" leaves everything to the sampler, for comparison."""

    def __init__(
        self, ranking: Ranking, seed: int, method: str, first: Sequence[Plan], every_preset: bool
    ) -> None:
        self._ranking, self._space = ranking, ranking.estimate.space
        self._rng, self._guided = random.Random(seed), method == "guided"
        self._likeliest = LIKELIEST_PRESETS if every_preset else LIKELIEST_PRESETS[:1]
        self._opening = self._open(first, every_preset)
        self._accepted = Counter[str]()
        self._refused = 0

    @property
    def is_exhausted(self) -> bool:
        return self._refused > PATIENCE

    def note(self, proposal: Proposal, accepted: bool) -> None:
        """A proposal is refused if its plan is known, or hopeless by the estimate."""
        self._accepted[proposal.origin] += accepted
        self._refused = 0 if accepted else self._refused + 1

    def propose(self) -> Proposal:
        margin, leaders = MARGIN + MARGIN_PER_REFUSAL * self._refused, self._ranking.leaders
        anywhere = Proposal(None, "optuna", margin)
        if not self._guided:
            return anywhere
        if not leaders:
            return next(self._opening, anywhere)
        plan = self._rng.choice(leaders[:1] + leaders)
        changes = 1 + self._refused // REFUSALS_PER_STEP
        if self._is_optunas_turn() and (free := self._free_nodes(plan, changes)):
            return Proposal(plan, "optuna", margin, free)
        if opening := next(self._opening, None):
            return opening
        for _ in range(changes):
            plan = self._neighbour(plan)
        return Proposal(plan, "neighbour", margin)

    def _is_optunas_turn(self) -> bool:
        behind = self._accepted["optuna"] < OPTUNA_SHARE * self._accepted.total()
        started = len(self._ranking.trials) >= FIRST_TRIALS + len(self._likeliest)
        return behind and started and self._refused < OPTUNA_PATIENCE

    def _open(self, first: Sequence[Plan], every_preset: bool) -> Iterator[Proposal]:
        """The predictions, the strategies that no estimate can judge, and the classic formats."""
        space, classics = self._space, presets(self._space.features.dtype)
        yield from (Proposal(plan, "predicted", math.inf) for plan in first)
        best, *others = predict(self._ranking.estimate, thorough=True)
        yield Proposal(best, "predicted", math.inf)
        yield Proposal(classics["csr_scalar"], "csr_scalar", math.inf)
        for strategy in space.offered():
            if strategy.sample_misjudges or not strategy.is_built_in():
                move = next(iter(strategy.openings(space.context)), None)
                plan = space.moved(best, move or (fitted(strategy, space.context),))
                yield Proposal(plan, "neighbour", math.inf)
        yield from (Proposal(classics[name], name, PRESET_MARGIN) for name in self._likeliest)
        yield from (Proposal(plan, "predicted", PREDICTION_MARGIN) for plan in others)
        margin = PRESET_MARGIN if every_preset else MARGIN
        yield from (Proposal(plan, name, margin) for name, plan in classics.items())

    def _free_nodes(self, plan: Plan, changes: int) -> frozenset[Place]:
        """A node or two that have a choice. Changing all at once nearly always spoils a leader."""
        places = [
            (at, node)
            for at, path, context in self._space.paths(plan)
            for node in path
            if context.lengths.rows and _combinations(type(node), context) > 1
        ]
        count = changes + self._rng.randrange(2)
        return frozenset(self._rng.sample(places, min(count, len(places))))

    def _neighbour(self, plan: Plan) -> Plan:
        """The plan with one node of one path dropped, added, or put in the place of another."""
        places, paths, contexts = zip(*self._space.paths(plan), strict=True)
        weights = [TRUNK_WEIGHT * contexts[0].lengths.nnz + 1]
        weights += [context.lengths.nnz + 1 for context in contexts[1:]]
        (at,) = self._rng.choices(range(len(paths)), weights)
        offered = self._space.offered(contexts[at])
        # Without its execution node, a plan would run on the defaults and have fewer arguments.
        stages = (
            (Stage.EXECUTION, Stage.COMPRESS) if places[at] is None else (Stage.COMPRESS, math.inf)
        )
        in_path = [node for node in offered if stages[0] < node.stage <= stages[1]]
        strategy = self._rng.choice(in_path)
        path = tuple(node for node in paths[at] if node.name != strategy.name)
        if len(path) == len(paths[at]):
            path = with_nodes(path, self._any_move(strategy, contexts[at]))
        trunk, *bands = [path if other == at else old for other, old in enumerate(paths)]
        return self._space.nearest(trunk, bands)

    def _any_move(self, strategy: type[Strategy], context: Context) -> Move:
        if openings := strategy.openings(context):
            return self._rng.choice(openings)
        choices = choices_of(strategy, context).items()
        return (strategy(**{name: self._rng.choice(options) for name, options in choices}),)


def _combinations(strategy: type[Strategy], context: Context) -> int:
    return math.prod(map(len, choices_of(strategy, context).values()))

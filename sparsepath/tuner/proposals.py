"""What to try next: predictions and presets, then Optuna's walks and the leaders' neighbours."""

import itertools
import math
import random
from collections.abc import Callable, Iterator

from sparsepath.graph import Plan, presets
from sparsepath.strategies import REGISTRY
from sparsepath.tuner.neighbours import neighbour, with_strategy
from sparsepath.tuner.options import Options
from sparsepath.tuner.standings import Standings
from sparsepath.tuner.study import Walker

PATIENCE = 400
"""Proposals in a row that were known or pruned, after which the space counts as exhausted."""

Proposal = tuple[Plan, str, float]
"""A plan, where it came from, and by what factor its estimate may trail the leaders'."""


class Proposer:
    def __init__(self, standings: Standings, options: Options) -> None:
        self._standings, self._space = standings, standings.space
        self._guided = options.method == "guided"
        seed = options.seed + 1_000_003 * len(standings.trials)  # A resumed run walks elsewhere.
        self._rng = random.Random(seed)
        self._walker = Walker(self._space, seed, options.method == "random", options.sampler)
        for trial in standings.ranked[:200]:
            self._walker.tell(trial.plan, standings.believed_seconds(trial.plan))
        self._refused = 0

    def plans(self, time_is_up: Callable[[], bool]) -> Iterator[tuple[Plan, str]]:
        """New plans with their origins. The caller adds each one's trial to the standings."""
        standings = self._standings
        opening = self._opening() if self._guided else ()
        for plan, origin, margin in itertools.chain(opening, iter(self._next, None)):
            if time_is_up() or self._refused > PATIENCE:
                return
            is_new = plan not in standings.trials and self._space.admits(plan)
            accepted = is_new and not standings.is_hopeless(plan, margin)
            self._refused = 0 if accepted else self._refused + 1
            if accepted:
                yield plan, origin
            if accepted or origin == "optuna":
                self._walker.tell(plan, standings.believed_seconds(plan))

    def _opening(self) -> Iterator[Proposal]:
        classics, predicted = presets(self._space.features.dtype), self._standings.predicted()
        yield from ((plan, "predicted", math.inf) for plan in predicted[:1])
        yield classics["csr_scalar"], "csr_scalar", math.inf
        yield from ((plan, "predicted", 1.4) for plan in predicted[1:])
        # Predictions know nothing of a user's own strategies, so each is tried on the leader.
        for name, strategy in REGISTRY.items():
            if not strategy.__module__.startswith("sparsepath."):
                for leader in self._standings.leaders[:1]:
                    yield with_strategy(self._space, leader, name, self._rng), "neighbour", math.inf
        yield from ((plan, name, 20.0) for name, plan in classics.items())

    def _next(self) -> Proposal:
        """Optuna gets every fifth trial, but only two proposals for it, because they are slow."""
        leaders = self._standings.leaders
        optunas_turn = len(self._standings.trials) % 5 == 0 and self._refused < 2
        if optunas_turn or not leaders or not self._guided:
            return self._walker.ask(), "optuna", 1.5 + self._refused / 20
        plan = self._rng.choice(leaders[:1] + leaders)
        for _ in range(1 + self._refused // 30):  # Go farther afield when all near is known.
            plan = neighbour(self._space, plan, self._rng)
        return plan, "neighbour", 1.01 + self._rng.expovariate(20 / (1 + self._refused / 20))

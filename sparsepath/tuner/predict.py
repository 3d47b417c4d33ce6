"""The plans that features and estimates favour, before anything is built.

The back end offers skeletons, which share out the work, and each strategy offers its own opening
moves. The estimate picks among them greedily. The encoding and the numbering come first, since they
decide what else pays. Then come the best moves of the other strategies, and pairs of those. Last,
the strategies that a sample misjudges are tried on the best of all these.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence

import scipy.sparse as sp

from sparsepath.graph import Plan
from sparsepath.kernels.cost import cost_model
from sparsepath.strategies import Device, Move, Stage
from sparsepath.strategies.base import blamed_on
from sparsepath.tuner.estimate import Estimator
from sparsepath.tuner.space import Space

LEAST_GAIN = 0.99
"""A move is combined with others if it alone brings the estimate below this share."""
SHORTLIST = 1.1
"""A quick prediction drops a strategy whose first move costs this many times the plan before."""
QUICK_PAIRS, THOROUGH_PAIRS = 2, 8


def predicted_plan(matrix: sp.csr_array, device: Device) -> Plan:
    """The device need not be present."""
    return predict(Estimator(Space(matrix, device)))[0]


def predict(estimate: Estimator, thorough: bool = False) -> list[Plan]:
    """Plans that differ in kind, the most promising first, but those of too many bytes last."""
    space = estimate.space

    def ranked(plans: Iterable[Plan]) -> list[Plan]:
        found = {estimate(plan).plan: estimate(plan) for plan in plans}
        return sorted(found, key=lambda p: (found[p].bytes > estimate.most_bytes, found[p].cost))

    @functools.cache
    def cost(plan: Plan, move: Move = ()) -> float:
        return estimate(space.moved(plan, move)).cost

    def shortlist(plan: Plan, moves: Sequence[Move]) -> list[Move]:
        """The best two moves of one strategy, or none if its first is hopeless."""
        first = estimate(space.moved(plan, moves[0]))
        limit = math.inf if thorough else SHORTLIST * cost(plan)
        if moves[0][0].name not in first.plan.names or first.cost > limit:
            return []
        return sorted(moves, key=lambda move: cost(plan, move))[:2]

    encodings: list[Move] = [()]
    numberings: list[Move] = [()]
    last_moves: list[Move] = []
    structures: list[Sequence[Move]] = []
    for strategy in space.offered():
        with blamed_on(strategy):
            moves = strategy.openings(space.context)
        if strategy.stage >= Stage.COLUMNS:
            encodings += moves
        elif strategy.stage == Stage.NUMBERING:
            numberings += moves
        elif strategy.sample_misjudges:
            last_moves += moves
        elif moves:
            structures.append(moves)

    skeletons = [space.nearest(*wish) for wish in cost_model(space.device).skeletons(space.context)]
    encoding = min(encodings, key=lambda move: cost(skeletons[0], move))
    numbering = min(numberings, key=lambda move: cost(skeletons[0], encoding + move))
    base, *others = (space.moved(plan, encoding + numbering) for plan in skeletons)
    others.append(space.moved(skeletons[0], encoding))
    singles = [move for moves in structures for move in shortlist(base, moves)]
    singles.sort(key=lambda move: cost(base, move))
    useful = [move for move in singles if cost(base, move) < LEAST_GAIN * cost(base)]
    pairs = (a + b for a, b in itertools.combinations(useful, 2) if a[0].stage != b[0].stage)
    chosen = [*singles[:5], *itertools.islice(pairs, THOROUGH_PAIRS if thorough else QUICK_PAIRS)]
    plans = ranked([base, *others, *(space.moved(base, move) for move in chosen)])
    # Which encoding is best may change with the structure.
    last_moves += encodings
    leading = plans[: 3 if thorough else 1]
    return ranked([*plans, *(space.moved(plan, move) for plan in leading for move in last_moves)])

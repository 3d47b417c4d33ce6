"""The plans that features and estimates favour, before anything is built.

The back end offers skeletons, which share out the work, and each strategy offers its own opening
moves. The estimate picks among them greedily. The encoding and the numbering come first, since they
decide what else pays. Then come the best moves of the other strategies, and pairs of those. Last,
the strategies that a sample misjudges are tried on the best of all these.
"""

import functools
import itertools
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
SHORTLIST_MARGIN, QUICK_MOVES = 1.25, 4
"""A quick prediction estimates the first move of each strategy. It goes on to a few more only if
that gains something, and is within this factor of the best strategy's first."""
QUICK_PAIRS, THOROUGH_PAIRS, THOROUGH_SINGLES = 2, 8, 5
"""Each is an estimate, and in a search perhaps a trial."""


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
    best_first = min((cost(base, moves[0]) for moves in structures), default=0.0)
    singles: list[Move] = []
    for moves in structures:
        is_shortlisted = cost(base, moves[0]) < min(
            LEAST_GAIN * cost(base), SHORTLIST_MARGIN * best_first
        )
        tried = moves if thorough else moves[: QUICK_MOVES if is_shortlisted else 1]
        singles += sorted(tried, key=lambda move: cost(base, move))[: 2 if thorough else 1]
    singles.sort(key=lambda move: cost(base, move))
    useful = [move for move in singles if cost(base, move) < LEAST_GAIN * cost(base)]
    pairs = (a + b for a, b in itertools.combinations(useful, 2) if a[0].stage != b[0].stage)
    chosen = [
        *singles[:THOROUGH_SINGLES],
        *itertools.islice(pairs, THOROUGH_PAIRS if thorough else QUICK_PAIRS),
    ]
    plans = ranked([base, *others, *(space.moved(base, move) for move in chosen)])
    # Which encoding is best may change with the structure.
    last_moves += encodings
    leading = plans[: 3 if thorough else 1]
    return ranked([*plans, *(space.moved(plan, move) for plan in leading for move in last_moves)])

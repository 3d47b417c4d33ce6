"""The plans that features and estimates favour, before anything is built."""

import itertools
from collections.abc import Iterable, Iterator

from sparsepath.graph import Plan
from sparsepath.kernels.cost import cost_model
from sparsepath.strategies import (
    ConstantValues,
    DenseBlocks,
    DiagonalSteps,
    DictionaryValues,
    NarrowValues,
    RowRuns,
    SharedColumns,
    StepValues,
    Strategy,
    SymmetricHalf,
    WarpLanes,
)
from sparsepath.tuner.estimate import Estimator
from sparsepath.tuner.space import Space

ENCODINGS = (ConstantValues(), StepValues(), DictionaryValues(4), NarrowValues(16))


def predict(space: Space, estimate: Estimator) -> list[Plan]:
    """Plans that differ in kind, the most promising first."""
    skeletons = cost_model(space.device).skeletons(space.context)

    def ranked(plans: Iterable[Plan]) -> list[Plan]:
        return sorted(dict.fromkeys(plans), key=lambda plan: estimate(plan).cost)

    def extended(plan: Plan, *nodes: Strategy) -> Plan:
        stages = {node.stage for node in nodes}
        bands = [(*nodes, *(n for n in path if n.stage not in stages)) for path in plan.bands]
        return space.nearest(plan.trunk, bands)

    def encoded(plan: Plan) -> list[Plan]:
        return ranked([plan, *(extended(plan, encoding) for encoding in ENCODINGS)])

    plain = [encoded(space.nearest(*wish))[0] for wish in skeletons]
    # The first skeleton is the one that keeps rows in order, as patches need.
    singles = []
    for family in _patch_families(space):
        best = ranked(extended(plain[0], patch) for patch in family)[:2]
        singles += [
            (plan, patch)
            for plan in best
            for patch in plan.bands[0]
            if type(patch) is type(family[0])
        ]
    singles.sort(key=lambda single: estimate(single[0]).cost)
    useful = [
        patch for plan, patch in singles if estimate(plan).cost < 0.99 * estimate(plain[0]).cost
    ]
    pairs = (
        extended(plain[0], first, second)
        for first, second in itertools.combinations(useful[:5], 2)
        if first.stage != second.stage
    )
    patched = [plan for plan, _ in singles[:5]] + ranked(pairs)[:2]
    if space.offers(SymmetricHalf):
        # Each lane keeps an address in y as well, so fewer lanes fit in the registers.
        half = SymmetricHalf(1024, 2 * space.device.threads)
        patched += [extended(plan, half, WarpLanes(8)) for plan in ranked([*plain, *patched])[:3]]
    variants = [encoded(plan) for plan in ranked([*plain, *patched])]
    return ranked([*(plans[0] for plans in variants), *ranked(variants[0] + variants[-1])[:3]])


def _patch_families(space: Space) -> Iterator[list[Strategy]]:
    few = DiagonalSteps.choices(space.context)["fill"][0] < 0.25
    fills = (0.25, 0.5) if few else (0.5, 0.75)
    spans = (4, 8, 32)
    yield [DiagonalSteps(rows, fill) for rows in spans for fill in fills]
    yield [SharedColumns(rows, fill) for rows in spans for fill in fills]
    squares = [(size, size) for size in (2, 3, 4, 5, 6)]
    yield [DenseBlocks(*size, fills[1]) for size in (*squares, (2, 4), (3, 4), (4, 1), (2, 8))]
    yield [RowRuns(2, 1.0), *(RowRuns(length, fill) for length in (4, 8) for fill in fills)]

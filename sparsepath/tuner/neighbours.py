"""Small changes to a plan."""

import random
from dataclasses import replace

from sparsepath.graph import Plan
from sparsepath.strategies import REGISTRY, Context, Stage, Strategy
from sparsepath.tuner.space import Path, Space


def neighbour(space: Space, plan: Plan, rng: random.Random) -> Plan:
    """The plan with one node added, dropped or replaced, or one parameter moved."""
    contexts = [space.context, *space.band_contexts(plan.trunk)]
    paths = [plan.trunk, *plan.bands]
    weights = [0.3 * space.features.nnz + 1, *(c.lengths.nnz + 1 for c in contexts[1:])]
    (at,) = rng.choices(range(len(paths)), weights)
    paths[at] = _edit(space, contexts[at], paths[at], rng, in_trunk=not at)
    return space.nearest(paths[0], paths[1:])


def with_strategy(space: Space, plan: Plan, name: str, rng: random.Random) -> Plan:
    """The plan with this strategy in its trunk, or in all its bands."""
    node = _any_of(REGISTRY[name], space.context, rng)
    if node.stage <= Stage.COMPRESS:
        return space.nearest(_swap(plan.trunk, node), plan.bands)
    return space.nearest(plan.trunk, [_swap(path, node) for path in plan.bands])


def _any_of(strategy: type[Strategy], context: Context, rng: random.Random) -> Strategy:
    choices = strategy.choices(context).items()
    return strategy(**{name: rng.choice(options) for name, options in choices})


def _edit(space: Space, context: Context, path: Path, rng: random.Random, in_trunk: bool) -> Path:
    movable = [
        (node, name, options)
        for node in path
        for name, options in node.choices(context).items()
        if len(options) > 1
    ]
    if movable and rng.random() < 0.6:
        node, name, options = rng.choice(movable)
        value = getattr(node, name)
        near = [
            option
            for at, option in enumerate(options)
            if option != value
            and (value not in options or abs(at - options.index(value)) <= rng.choice((1, 1, 2, 4)))
        ]
        return _swap(path, replace(node, **{name: rng.choice(near)}))
    offered = sorted(name for name in space.successors(context) if name in REGISTRY)
    strategy = rng.choice(
        [REGISTRY[name] for name in offered if (REGISTRY[name].stage <= Stage.COMPRESS) == in_trunk]
    )
    if any(node.name == strategy.name for node in path):
        return tuple(node for node in path if node.name != strategy.name)
    return _swap(path, _any_of(strategy, context, rng))


def _swap(path: Path, new: Strategy) -> Path:
    return (new, *(node for node in path if node.stage != new.stage))

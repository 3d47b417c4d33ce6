"""What to try next: Optuna's walks through the graph, and small changes to the best plans."""

import contextlib
import logging
import math
import random
import warnings
import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from sparsepath.graph import Plan
from sparsepath.strategies import REGISTRY, Context, Stage, Strategy
from sparsepath.tuner.space import Follower, Path, Space


@contextlib.contextmanager
def quiet_optuna() -> Iterator[None]:
    """Optuna announces each new study. A filter drops that without touching its verbosity."""
    logger = logging.getLogger(optuna.storages.InMemoryStorage.__module__)

    def drop(record: logging.LogRecord) -> bool:
        return record.levelno > logging.INFO

    logger.addFilter(drop)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            yield
    finally:
        logger.removeFilter(drop)


def _key(band: int | None, node: str, name: str, options: tuple[Any, ...]) -> str:
    """Optuna wants the same choices under one name, so the name includes them."""
    scope = "trunk" if band is None else f"band{band}"
    return f"{scope}/{node}/{name}/{zlib.crc32(repr(options).encode()):08x}"


class _Asker:
    """A chooser that asks an Optuna trial. Parameters are ordered, so it asks for a position."""

    def __init__(self, trial: optuna.Trial) -> None:
        self._trial = trial

    def successor(self, band: int | None, node: str, options: tuple[str, ...]) -> str:
        return str(self._trial.suggest_categorical(_key(band, node, "next", options), options))

    def parameter(self, band: int | None, node: str, name: str, options: tuple[Any, ...]) -> Any:
        return options[
            self._trial.suggest_int(_key(band, node, name, options), 0, len(options) - 1)
        ]


class _Recorder(Follower):
    """Follows a plan, and notes the answers with which Optuna would have reached it."""

    def __init__(self, plan: Plan, space: Space) -> None:
        super().__init__(plan.trunk, plan.bands, space.require)
        self.answers: dict[str, Any] = {}
        self.distributions: dict[str, BaseDistribution] = {}

    def successor(self, band: int | None, node: str, options: tuple[str, ...]) -> str:
        key = _key(band, node, "next", options)
        self.distributions[key] = CategoricalDistribution(options)
        self.answers[key] = chosen = super().successor(band, node, options)
        return chosen

    def parameter(self, band: int | None, node: str, name: str, options: tuple[Any, ...]) -> Any:
        key, chosen = _key(band, node, name, options), super().parameter(band, node, name, options)
        self.distributions[key] = IntDistribution(0, len(options) - 1)
        self.answers[key] = options.index(chosen)
        return chosen


class Study:
    """An in-memory study that hears of every measured plan, whoever proposed it."""

    def __init__(self, space: Space, seed: int, at_random: bool = False) -> None:
        self._space = space
        seed %= 2**32
        with quiet_optuna():
            tpe = optuna.samplers.TPESampler(seed=seed, multivariate=True, group=True)
            sampler = optuna.samplers.RandomSampler(seed) if at_random else tpe
            self._study = optuna.create_study(sampler=sampler)
        self._asked: dict[Plan, optuna.Trial] = {}

    def ask(self) -> Plan:
        trial = self._study.ask()
        plan = self._space.walk(_Asker(trial))
        self._asked[plan] = trial
        return plan

    def tell(self, plan: Plan, seconds: float) -> None:
        value = math.log(seconds)
        if plan in self._asked:
            self._study.tell(self._asked.pop(plan), value)
            return
        recorder = _Recorder(plan, self._space)
        if self._space.walk(recorder) == plan:
            answers = {"params": recorder.answers, "distributions": recorder.distributions}
            self._study.add_trial(optuna.trial.create_trial(**answers, value=value))


def neighbour(space: Space, plan: Plan, rng: random.Random) -> Plan:
    """The plan with one node added, dropped or replaced, or one parameter moved."""
    contexts = [space.context, *space.band_contexts(plan.trunk)]
    paths = [plan.trunk, *plan.bands]
    weights = [0.3 * space.features.nnz + 1, *(c.lengths.nnz + 1 for c in contexts[1:])]
    (at,) = rng.choices(range(len(paths)), weights)
    paths[at] = _edit(space, contexts[at], paths[at], rng, in_trunk=not at)
    return space.nearest(paths[0], paths[1:])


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
    choices = strategy.choices(context).items()
    return _swap(path, strategy(**{name: rng.choice(options) for name, options in choices}))


def _swap(path: Path, new: Strategy) -> Path:
    return (new, *(node for node in path if node.stage != new.stage))

"""Optuna: its walks through the graph, and a log as one of its studies."""

import contextlib
import itertools
import logging
import math
import warnings
import zlib
from collections.abc import Iterator
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from sparsepath.graph import Plan
from sparsepath.strategies import Stage
from sparsepath.tuner.log import Log
from sparsepath.tuner.space import Follower, Space


@contextlib.contextmanager
def quiet_optuna() -> Iterator[None]:
    """Optuna announces each new study. A filter drops that without touching its verbosity."""
    storages = optuna.storages.InMemoryStorage, optuna.storages.RDBStorage
    loggers = [logging.getLogger(storage.__module__) for storage in storages]

    def drop(record: logging.LogRecord) -> bool:
        return record.levelno > logging.INFO

    for logger in loggers:
        logger.addFilter(drop)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            yield
    finally:
        for logger in loggers:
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


class Walker:
    """An in-memory study that hears of every measured plan, whoever proposed it."""

    def __init__(
        self, space: Space, seed: int, at_random: bool = False, sampler: Any = None
    ) -> None:
        self._space = space
        seed %= 2**32
        with quiet_optuna():
            tpe = optuna.samplers.TPESampler(seed=seed, multivariate=True, group=True)
            sampler = sampler or (optuna.samplers.RandomSampler(seed) if at_random else tpe)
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
            trial = optuna.trial.create_trial(
                params=recorder.answers, distributions=recorder.distributions, value=value
            )
            self._study.add_trial(trial)


def to_study(log: Log, storage: str | None, name: str | None) -> optuna.Study:
    """Each trial has the same parameters: the strategy at each stage, and its arguments."""
    rows = [_flatten(trial.plan) for trial in log.trials]
    distributions: dict[str, BaseDistribution] = {
        key: CategoricalDistribution(sorted({row.get(key, "-") for row in rows}))
        for key in sorted({key for row in rows for key in row})
    }
    with quiet_optuna():
        study = optuna.create_study(storage=storage, study_name=name)
        study.set_metric_names(["seconds"])
    states = optuna.trial.TrialState
    study.add_trials(
        optuna.trial.create_trial(
            state=states.FAIL if trial.seconds is None else states.COMPLETE,
            value=trial.seconds,
            params={key: row.get(key, "-") for key in distributions},
            distributions=distributions,
            user_attrs={"plan": str(trial.plan), "status": trial.status, "origin": trial.origin},
        )
        for trial, row in zip(log.trials, rows, strict=True)
    )
    return study


def _flatten(plan: Plan) -> dict[str, str]:
    """Where bands differ, their choices are joined by a plus sign."""
    choices: dict[str, dict[str, None]] = {}
    for node in itertools.chain(plan.trunk, *plan.bands):
        if node.stage not in (Stage.INPUT, Stage.COMPRESS):
            choices.setdefault(node.stage.name.lower(), {})[node.name] = None
            for name, value in node.parameters.items():
                choices.setdefault(f"{node.name}.{name}", {})[str(value)] = None
    return {key: " + ".join(values) for key, values in choices.items()}

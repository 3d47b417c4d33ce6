"""The Optuna study that owns every candidate of a search, and a log as a study.

A plan is a set of parameters. "band0/thread" names the strategy that a path takes at a stage, and
"band0/thread_split/nnz" is one of its arguments. The search gives Optuna an argument as its
position among the choices, because those are in order but unevenly spaced.
"""

import contextlib
import itertools
import logging
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from sparsepath.graph import Plan
from sparsepath.kernels.cost import Path
from sparsepath.strategies import REGISTRY, Context, Stage, Strategy
from sparsepath.tuner.records import Trial
from sparsepath.tuner.space import Space, choices_of

ABSENT = "-"
"""The value of a stage that a path passes over."""

LOSING_RATIOS = (2.0, 1.1, 1.04, 1.0)
"""A candidate is stopped once it takes this many times the leader's time: after two launches, and
then after each round. The margin narrows as the noise of the median does."""
ROUNDS = len(LOSING_RATIOS) - 1

Place = tuple[int | None, Strategy]
"""A node with its band, or with None in the trunk."""


@dataclass(frozen=True)
class Proposal:
    plan: Plan | None
    """None leaves the path to the sampler too."""
    origin: str
    margin: float
    """By what factor its estimate may trail the leaders'."""
    free: frozenset[Place] = frozenset()
    """The nodes whose arguments the sampler chooses."""


class LoserPruner(optuna.pruners.BasePruner):
    """Stops timing a clear loser. Trials report their time over the leader's."""

    def prune(self, study: optuna.Study, trial: FrozenTrial) -> bool:
        step = trial.last_step
        return step is not None and trial.intermediate_values[step] > LOSING_RATIOS[step]


class Study:
    def __init__(self, space: Space, seed: int, sampler: Any = None) -> None:
        self._space = space
        # The predictions take the place of TPE's random start. Few arguments are free at a time,
        # and sampling each alone spares TPE a model of all the others.
        sampler = sampler or optuna.samplers.TPESampler(
            n_startup_trials=0, seed=seed % 2**32, multivariate=False
        )
        with quiet_optuna():
            self._study = optuna.create_study(sampler=sampler, pruner=LoserPruner())
        by_stage = itertools.groupby(sorted(REGISTRY.values(), key=_stage), _stage)
        self._stages: dict[Stage, Any] = {
            stage: CategoricalDistribution((ABSENT, *(node.name for node in nodes)))
            for stage, nodes in by_stage
            if stage not in (Stage.INPUT, Stage.COMPRESS)
        }

    def ask(self, proposal: Proposal) -> tuple[optuna.Trial, Plan]:
        """What the proposal fixes is enqueued, and the sampler chooses the rest."""
        if proposal.plan is None:
            return self._ask_anywhere()
        fixed, distributions = self._parameters(proposal.plan, proposal.free)
        self._study.enqueue_trial(fixed)
        trial = self._study.ask(distributions)
        if not proposal.free:
            return trial, proposal.plan
        trunk, *bands = (
            [
                _suggested(trial, at, type(node), context) if (at, node) in proposal.free else node
                for node in path
            ]
            for at, path, context in self._space.paths(proposal.plan)
        )
        return trial, self._space.nearest(trunk, bands)

    def tell(self, trial: optuna.Trial, seconds: float | None, pruned: bool) -> None:
        """Only a measured time is told. A trial without one was pruned, or else it failed."""
        if pruned or seconds is None:
            self._study.tell(trial, state=TrialState.PRUNED if pruned else TrialState.FAIL)
        else:
            self._study.tell(trial, seconds)

    def _parameters(
        self, plan: Plan, free: frozenset[Place]
    ) -> tuple[dict[str, Any], dict[str, BaseDistribution]]:
        """The fixed parameters. A preset's argument that is none of the choices is left out."""
        fixed: dict[str, Any] = {}
        distributions: dict[str, BaseDistribution] = {}
        for at, path, context in self._space.paths(plan):
            for node in (node for node in path if node.stage in self._stages):
                name = _name(at, node.stage)
                fixed[name], distributions[name] = node.name, self._stages[node.stage]
                for argument, options in choices_of(type(node), context).items():
                    name, value = _name(at, node.name, argument), getattr(node, argument)
                    if (at, node) not in free and value in options:
                        fixed[name] = options.index(value)
                        distributions[name] = IntDistribution(0, len(options) - 1)
        return fixed, distributions

    def _ask_anywhere(self) -> tuple[optuna.Trial, Plan]:
        trial = self._study.ask()

        def path(at: int | None, context: Context) -> Path:
            offered = {node.name: node for node in self._space.offered(context)}
            stages = sorted({node.stage for node in offered.values()} & self._stages.keys())
            names = (
                str(trial.suggest_categorical(_name(at, stage), self._stages[stage].choices))
                for stage in stages
                if (stage < Stage.COMPRESS) == (at is None)
            )
            return tuple(_suggested(trial, at, offered[n], context) for n in names if n in offered)

        trunk = path(None, self._space.context)
        bands = [path(*band) for band in enumerate(self._space.band_contexts(trunk))]
        return trial, self._space.nearest(trunk, bands)


def _stage(node: type[Strategy]) -> Stage:
    return node.stage


def _name(band: int | None, node: str | Stage, *argument: str) -> str:
    word = node.name.lower() if isinstance(node, Stage) else node
    return "/".join(("trunk" if band is None else f"band{band}", word, *argument))


def _suggested(
    trial: optuna.Trial, band: int | None, node: type[Strategy], context: Context
) -> Strategy:
    arguments = {
        name: options[trial.suggest_int(_name(band, node.name, name), 0, len(options) - 1)]
        for name, options in choices_of(node, context).items()
    }
    return node(**arguments)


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


def to_study(trials: Sequence[Trial], storage: str | None, name: str | None) -> optuna.Study:
    """Each trial has every parameter, as the text of its value or ABSENT, for Optuna's plots."""
    rows = [_as_text(trial.plan) for trial in trials]
    distributions: dict[str, BaseDistribution] = {
        key: CategoricalDistribution(sorted({row.get(key, ABSENT) for row in rows}))
        for key in sorted({key for row in rows for key in row})
    }
    with quiet_optuna():
        study = optuna.create_study(storage=storage, study_name=name)
        study.set_metric_names(["seconds"])
    study.add_trials(
        optuna.trial.create_trial(
            state=TrialState.FAIL if trial.seconds is None else TrialState.COMPLETE,
            value=trial.seconds,
            params={key: row.get(key, ABSENT) for key in distributions},
            distributions=distributions,
            user_attrs={"plan": str(trial.plan), "status": trial.status, "origin": trial.origin},
        )
        for trial, row in zip(trials, rows, strict=True)
    )
    return study


def _as_text(plan: Plan) -> dict[str, str]:
    row = {}
    for at, path in [(None, plan.trunk), *enumerate(plan.bands)]:
        for node in path:
            if node.stage not in (Stage.INPUT, Stage.COMPRESS):
                row[_name(at, node.stage)] = node.name
                row |= {_name(at, node.name, key): str(v) for key, v in asdict(node).items()}
    return row

"""One call's way to a kernel: the cache if it may be used, else a prediction or a search."""

import contextlib
import functools
import importlib
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import scipy.sparse as sp

from sparsepath.graph import Plan
from sparsepath.kernels.backend import Backend
from sparsepath.layout.parts import Variant
from sparsepath.strategies import Input
from sparsepath.system.forks import delay_forks
from sparsepath.system.interrupts import raise_if_interrupted, remembering_interrupts
from sparsepath.system.threads import Task
from sparsepath.tuner.bench import Bench, Candidate, build_candidate
from sparsepath.tuner.cache import CacheEntry
from sparsepath.tuner.estimate import Estimator
from sparsepath.tuner.log import LogWriter
from sparsepath.tuner.options import Options
from sparsepath.tuner.predict import predict
from sparsepath.tuner.records import Result, Trial
from sparsepath.tuner.space import Space
from sparsepath.tuner.warmup import warm_up

Found = tuple[Candidate, Result | Callable[[], Result]]
"""The kernel for one vector, and its result or a call that measures it."""

SWITCHING_GAIN = 0.97
"""A search in slices challenges the running plan with one that takes this share of its time."""
IMPORT_SECONDS = 0.4
"""About what importing Optuna takes."""


def find_kernel(
    matrix: sp.csr_array,
    backend: Backend,
    options: Options,
    log: LogWriter | None = None,
    cache: bool = False,
    progress: Callable[[Trial], None] | None = None,
    started: float | None = None,
) -> Found:
    """`started` is when the user's call began, by `time.perf_counter`."""
    origin = time.perf_counter() if started is None else started

    def spent() -> float:
        return time.perf_counter() - origin

    with remembering_interrupts():
        before_loading = spent()
        space = Space(matrix, backend.device, options.require, options.exclude)
        entry = CacheEntry(space, options) if cache and options.trials is None else None
        cached = entry.load(options.budget or 0.0) if entry else None
        if cached and log is None:
            with contextlib.suppress(Exception):  # New values may not fit. That costs a search.
                candidate = build_candidate(matrix, backend, cached.plan)
                return candidate, replace(cached, trials=0, search_seconds=spent(), source="cache")
            raise_if_interrupted()
            cached = None
        if not options.searches and not (log and log.earlier):
            candidate, measure = _predicted(space, backend, options, spent)
            if log is None:
                return candidate, measure
            log.write(result := measure())
            return candidate, result

        _load_search(matrix, backend)
        unbudgeted = spent() - before_loading  # Features were the first to need Numba.
        from sparsepath.tuner.search import Search

        search = Search(space, backend, options, lambda: spent() - unbudgeted, log, progress)
        while not search.is_over():
            search.step()
        winner = search.final()
        candidate, result = _for_use(winner, options), search.result(winner, spent)
    if log:
        log.write(result)
    if entry and options.searches and cached is None:
        entry.store(options.budget or 0.0, result)
    return candidate, result


def _load_search(matrix: sp.csr_array, backend: Backend) -> None:
    """The imports and first compilations, which a budget does not count."""
    with delay_forks:
        # Optuna keeps tracebacks from its import. On this thread they would hold the caller's
        # frames, and with them a whole search, for as long as the process lives.
        Task(importlib.import_module, "optuna").result()
        importlib.import_module("sparsepath.tuner.search")
    warm_up(matrix.dtype, backend.device)


def _predicted(
    space: Space, backend: Backend, options: Options, spent: Callable[[], float]
) -> tuple[Candidate, Callable[[], Result]]:
    """The first of the predicted plans that can be built."""
    *plans, last = (_with_input(p, options) for p in predict(Estimator(space, options.vectors)))
    for plan in plans:
        with contextlib.suppress(Exception):  # A user's strategy may raise anything.
            candidate = build_candidate(space.matrix, backend, plan, space.renumbered)
            break
        raise_if_interrupted()
    else:
        candidate = build_candidate(space.matrix, backend, last, space.renumbered)
    return candidate, functools.partial(
        _measure, space.matrix, backend, options, candidate, spent()
    )


def _measure(
    matrix: sp.csr_array, backend: Backend, options: Options, candidate: Candidate, cost: float
) -> Result:
    bench = Bench(matrix, backend, options.seed, options.vectors)
    timed = Candidate(candidate.resident, candidate.resident.compile(bench.variant))
    return bench.result(timed, "prediction", 0, lambda: cost)


def _with_input(plan: Plan, options: Options) -> Plan:
    """The plan, saying which product it was chosen for. Trials leave that to the log's header."""
    vectors = options.vectors if options.vectors > 1 else None
    start = Input(plan.dtype, options.tolerance or None, vectors)
    return replace(plan, trunk=(start, *plan.trunk[1:]))


def _for_use(winner: Candidate, options: Options) -> Candidate:
    """The winner with its plan's input filled in, and with the kernel for one vector."""
    resident = winner.resident
    resident.layout = replace(resident.layout, plan=_with_input(winner.plan, options))
    if options.vectors == 1:
        return winner
    return Candidate(resident, resident.compile(Variant(resident.layout.dtype)))


class SlicedSearch:
    """A search that runs a little at a time, beside a plan that is in use. It is not thread-safe.

    It may be dropped at any moment. Each winner goes to the plan cache as it is found.
    """

    def __init__(
        self, matrix: sp.csr_array, backend: Backend, options: Options, running: Plan
    ) -> None:
        self.done = False
        self.step_seconds = IMPORT_SECONDS
        """About how long the next step will take."""
        self._spent, self._resumed = 0.0, 0.0
        self._winner: Candidate | None = None
        self._steps = self._run(matrix, backend, options, _with_input(running, Options()))

    def advance(self, seconds: float) -> Candidate | None:
        """Takes one step, and more while they fit. Returns a plan that has beaten the running one,
        which counts as running from then on."""
        self._resumed, self._winner, stop = time.perf_counter(), None, self._spent + seconds
        with remembering_interrupts():
            while not self.done:
                started = self._clock()
                forecast = next(self._steps, math.inf)
                self.done = forecast == math.inf
                self.step_seconds = forecast or self._clock() - started
                if self._winner or self._clock() + self.step_seconds > stop:
                    break
        self._spent = self._clock()
        return self._winner

    def _clock(self) -> float:
        return self._spent + time.perf_counter() - self._resumed

    def _run(
        self, matrix: sp.csr_array, backend: Backend, options: Options, running: Plan
    ) -> Iterator[float | None]:
        """Yields the seconds of the next step, or None if it is like the last."""
        space = Space(matrix, backend.device, options.require, options.exclude)
        entry, budget = CacheEntry(space, options), options.budget or 0.0
        if entry.load(budget):
            return
        _load_search(matrix, backend)
        unbudgeted = self._clock()
        from sparsepath.tuner.search import Search

        search = Search(
            space, backend, options, lambda: self._clock() - unbudgeted, first=[running]
        )
        ranking, challengers, over = search.ranking, {running}, False
        yield None
        while not over:
            search.step()
            over, leader = search.is_over(), next(iter(ranking.ranked), running)
            is_ahead = ranking.seconds(leader) < SWITCHING_GAIN * ranking.seconds(running)
            if over or (is_ahead and leader not in challengers):
                yield search.final_seconds(2)
                challengers.add(leader)
                winner = search.final(list(dict.fromkeys([running, leader])))
                if winner.plan != running:
                    running, self._winner = winner.plan, _for_use(winner, options)
                if over or self._winner:
                    result = search.result(winner, self._clock)
                    searched = budget if over else self._clock() - unbudgeted
                    entry.store(searched, replace(result, plan=_with_input(running, options)))
            if not over:
                yield None

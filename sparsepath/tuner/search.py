"""The search: propose, prune, build, check and time, then let the best meet in a final."""

import math
import time
from collections.abc import Callable

import scipy.sparse as sp

from sparsepath.graph import Plan, presets
from sparsepath.kernels.backend import Backend
from sparsepath.layout.lowering import TooLargeError
from sparsepath.strategies import MisfitError, SymmetricHalf
from sparsepath.tuner.bench import Bench, Candidate, phase_clock, take_turns, turn_seconds
from sparsepath.tuner.estimate import Estimator
from sparsepath.tuner.log import LogWriter
from sparsepath.tuner.options import Options
from sparsepath.tuner.records import Result, Trial
from sparsepath.tuner.sampling import sample_rows
from sparsepath.tuner.space import Space
from sparsepath.tuner.standings import Standings
from sparsepath.tuner.verify import WrongResultError

FINALISTS = 6
FINAL_ROUNDS = 6
FINAL_BYTES = 2**27
"""Finalists meet in groups whose layouts fit in this, and at least in pairs."""

FAILURES = {
    TooLargeError: "too_large",
    MisfitError: "misfit",
    MemoryError: "out_of_memory",
    WrongResultError: "wrong_result",
}


class Search:
    def __init__(
        self,
        matrix: sp.csr_array,
        backend: Backend,
        options: Options,
        log: LogWriter,
        progress: Callable[[Trial], None] | None = None,
    ) -> None:
        self._started = time.perf_counter()
        self._deadline = self._started + (math.inf if options.budget is None else options.budget)
        self._matrix, self._backend, self._options = matrix, backend, options
        self._log, self._progress = log, progress
        self._space = Space(matrix, backend.device, options.require, options.exclude)
        self._standings = Standings(self._space, Estimator(matrix, backend.device), log.earlier)
        self._tried = 0
        self._failure: Exception = RuntimeError("every candidate has failed before")

    def run(self) -> tuple[Candidate, Result]:
        bench = self._screen() if self._options.searches else None
        finalists = self._finalists(whole=bench is not None) or self._standings.predicted()
        bench = bench or Bench(self._matrix, self._backend, self._options.seed)
        candidate, result = self._final(bench, finalists)
        self._log.write(result)
        return candidate, result

    def _screen(self) -> Bench | None:
        """Try candidates until time is up. Returns the bench if it holds the whole matrix."""
        from sparsepath.tuner.proposals import Proposer

        # At four bytes a nonzero the sample still exceeds the cache: what wins there may lose here.
        enough = self._backend.device.last_cache_bytes // 4
        sample = sample_rows(self._matrix, enough, runs=16, align=4096)
        if sample is not self._matrix and self._space.offers(SymmetricHalf):
            sample = self._matrix[: sample.shape[0]]  # Only leading rows keep their numbers.
        bench = Bench(sample, self._backend, self._options.seed)
        for plan, origin in Proposer(self._standings, self._options).plans(self._time_is_up):
            with self._log.attempting(plan):
                trial = self._try(bench, plan, origin)
            self._log.write(trial)
            self._standings.add(trial)
            self._tried += 1
            if self._progress:
                self._progress(trial)
            if self._tried == self._options.trials:
                break
        return bench if sample is self._matrix else None

    def _time_is_up(self) -> bool:
        """The final is part of the budget, so its time is set aside."""
        best = self._standings.ranked[:1]
        final = sum(
            FINALISTS * (trial.phases["layout"] + trial.phases["check"]) / trial.share
            + (FINALISTS + 3) * FINAL_ROUNDS * turn_seconds(trial.seconds or 0)
            for trial in best
        )
        reserve = min(final, (self._options.budget or 0) / 4)
        return time.perf_counter() + reserve > self._deadline and bool(self._standings.trials)

    def _try(self, bench: Bench, plan: Plan, origin: str) -> Trial:
        phases: dict[str, float] = {}
        share = max(bench.matrix.nnz, 1) / max(self._matrix.nnz, 1)
        # An estimate's sample may have missed the one row that pads a plan beyond all reason.
        most_slots = 8 * bench.matrix.nnz + 2**16 if self._standings.is_fair_leading else math.inf
        try:
            candidate = bench.build(plan, phases, most_slots)
        except Exception as error:  # A user's strategy may raise anything.
            return self._failed(plan, origin, error)
        lap = phase_clock(phases)
        stopwatch = bench.stopwatch(candidate)
        stopwatch.warm_up()
        best = share * self._standings.best_seconds
        for count, margin in ((3, 1.3), (4, 1.08), (8, 0.0)):  # Clear losers stop early.
            stopwatch.sample(count)
            if min(stopwatch.samples) > margin * best:
                break
        lap("time")
        return Trial(
            plan=plan,
            status="ok",
            seconds=stopwatch.seconds / share,
            samples=[sample / share for sample in stopwatch.samples],
            phases=phases,
            origin=origin,
            elapsed=time.perf_counter() - self._started,
            bytes_per_nonzero=candidate.resident.layout.nbytes / max(bench.matrix.nnz, 1),
            share=share,
        )

    def _failed(self, plan: Plan, origin: str, error: Exception) -> Trial:
        self._failure = error.with_traceback(None)  # Its frames would keep a layout alive.
        status = next((name for kind, name in FAILURES.items() if isinstance(error, kind)), "error")
        elapsed = time.perf_counter() - self._started
        return Trial(plan, status, origin=origin, elapsed=elapsed, error=str(error) or repr(error))

    def _finalists(self, whole: bool) -> list[Plan]:
        """The fastest. Plain CSR is among them unless it has lost on a sample of a large matrix.

        A sample misjudges half storage, so the best plans with and without it both go on.
        """
        ranked = self._standings.eligible
        kinds = {SymmetricHalf.name in plan.names: plan for plan in reversed(ranked)}
        csr = [plan for plan in ranked if whole and plan == presets(plan.dtype)["csr_scalar"]]
        return list(dict.fromkeys([*ranked[:1], *kinds.values(), *csr, *ranked]))[:FINALISTS]

    def _final(self, bench: Bench, finalists: list[Plan]) -> tuple[Candidate, Result]:
        searched = self._options.searches
        room = max(2, FINAL_BYTES // (2 * self._space.features.csr_bytes)) if searched else 1
        group: list[Candidate] = []
        turn = 0.0
        for plan in finalists:
            started = time.perf_counter()
            if group and (not searched or started + turn > self._deadline):
                break
            if len(group) == room:
                group = [self._meet(bench, group, FINAL_ROUNDS // 2)[0]]
            try:
                with self._log.attempting(plan):
                    group.append(bench.build(plan))
            except Exception as error:
                self._log.write(self._failed(plan, "final", error))
            turn = time.perf_counter() - started
        if not group:
            raise self._failure
        winner, seconds, baseline = self._meet(bench, group, FINAL_ROUNDS, with_baseline=True)
        features = self._space.features
        return winner, Result(
            plan=winner.resident.layout.plan,
            seconds=seconds,
            baseline=self._backend.baseline_name,
            baseline_seconds=baseline,
            gflops=features.flops / seconds / 1e9,
            bytes_per_nonzero=winner.resident.layout.nbytes / max(features.nnz, 1),
            trials=self._tried,
            search_seconds=time.perf_counter() - self._started,
            source="search" if self._standings.ranked else "prediction",
        )

    def _meet(
        self, bench: Bench, group: list[Candidate], rounds: int, with_baseline: bool = False
    ) -> tuple[Candidate, float, float]:
        """The fastest of the group, its seconds, and the last stopwatch's."""
        watches = [bench.stopwatch(candidate) for candidate in group]
        watches += [bench.baseline_stopwatch()] if with_baseline else []
        take_turns(watches, rounds, self._deadline)
        fastest = min(range(len(group)), key=lambda at: watches[at].seconds)
        return group[fastest], watches[fastest].seconds, watches[-1].seconds

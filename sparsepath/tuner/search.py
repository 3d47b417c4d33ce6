"""The search: propose, prune, build, check and time, then let the best meet in a final."""

import itertools
import math
import random
import time
from collections.abc import Callable, Iterator

import scipy.sparse as sp

from sparsepath.graph import Plan, presets
from sparsepath.kernels.backend import Backend
from sparsepath.strategies import MisfitError
from sparsepath.tuner.bench import Bench, Candidate, phase_clock, take_turns
from sparsepath.tuner.estimate import Estimator
from sparsepath.tuner.log import LogWriter
from sparsepath.tuner.options import Options
from sparsepath.tuner.predict import predict
from sparsepath.tuner.records import Result, Trial
from sparsepath.tuner.sampling import sample_rows
from sparsepath.tuner.space import Space
from sparsepath.tuner.verify import WrongResultError

FINALISTS = 6
FINAL_ROUNDS = 12
FINAL_BYTES = 2**27
"""Finalists meet in groups whose layouts fit in this, and at least in pairs."""
LARGEST_LAYOUT = 1.5
"""As a multiple of the CSR arrays."""
PATIENCE = 400
"""Proposals in a row that were known or pruned, after which the space counts as exhausted."""

FAILURES = {MisfitError: "misfit", MemoryError: "out_of_memory", WrongResultError: "wrong_result"}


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
        self._estimate = Estimator(matrix, backend.device)
        self._presets = presets(matrix.dtype.name)
        self._known = {trial.plan: trial for trial in log.earlier if self._space.admits(trial.plan)}
        self._tried = 0
        self._failure: Exception = RuntimeError("every candidate has failed before")

    def run(self) -> tuple[Candidate, Result]:
        if self._options.searches:
            bench = self._screen()
            finalists = self._finalists(whole=bench is not None)
        else:
            bench, finalists = None, []
        if not finalists:
            failed = {plan for plan, trial in self._known.items() if trial.status != "ok"}
            finalists = [plan for plan in self._predicted() if plan not in failed]
        bench = bench or Bench(self._matrix, self._backend, self._options.seed)
        candidate, result = self._final(bench, finalists)
        self._log.write(result)
        return candidate, result

    def _predicted(self) -> list[Plan]:
        return sorted(predict(self._space, self._estimate), key=self._too_large)

    def _too_large(self, plan: Plan) -> bool:
        return self._estimate(plan).bytes > LARGEST_LAYOUT * self._space.features.csr_bytes + 2**14

    def _ranked(self) -> list[Trial]:
        passed = (trial for trial in self._known.values() if trial.seconds is not None)
        return sorted(passed, key=lambda trial: trial.seconds or 0.0)

    def _screen(self) -> Bench | None:
        """Try candidates until time is up. Returns the bench if it holds the whole matrix."""
        # At four bytes a nonzero the sample still exceeds the cache: what wins there may lose here.
        enough = self._backend.device.last_cache_bytes // 4
        sample = sample_rows(self._matrix, enough, runs=16, align=4096)
        bench = Bench(sample, self._backend, self._options.seed)
        for plan, origin in self._proposals():
            with self._log.attempting(plan):
                trial = self._try(bench, plan, origin)
            self._log.write(trial)
            self._known[plan] = trial
            self._tried += 1
            if self._progress:
                self._progress(trial)
            if self._tried == self._options.trials:
                break
        return bench if sample is self._matrix else None

    def _time_is_up(self) -> bool:
        """The final is part of the budget, so its time is set aside."""
        best = self._ranked()[:1]
        final = sum(
            FINALISTS * (trial.phases["layout"] + trial.phases["check"]) / trial.share
            + (FINALISTS + 4) * FINAL_ROUNDS * 3 * max(4e-4, 2 * (trial.seconds or 0))
            for trial in best
        )
        reserve = min(final, (self._options.budget or 0) / 4)
        return time.perf_counter() + reserve > self._deadline and bool(self._known)

    def _proposals(self) -> Iterator[tuple[Plan, str]]:
        from sparsepath.tuner.proposals import Study, neighbour

        method = self._options.method
        seed = self._options.seed + 1_000_003 * len(self._known)  # A resumed run walks elsewhere.
        study, rng = Study(self._space, seed, at_random=method == "random"), random.Random(seed)
        for trial in self._ranked()[:200]:
            study.tell(trial.plan, trial.seconds or 0.0)

        def opening() -> Iterator[tuple[Plan, str, float]]:
            first, *others = self._predicted()
            yield first, "predicted", math.inf
            yield self._presets["csr_scalar"], "csr_scalar", math.inf
            yield from ((plan, "predicted", 1.6) for plan in others)
            yield from ((plan, name, 20.0) for name, plan in self._presets.items())

        def rounds() -> Iterator[tuple[Plan, str, float]]:
            """Optuna gets every fifth trial, but only a few proposals for it: they are slow."""
            for tried, attempts in itertools.groupby(iter(lambda: self._tried, None)):
                for attempt, _ in enumerate(attempts):
                    leaders = self._ranked()[:3]
                    optunas_turn = tried % 5 == 0 and attempt < 2
                    if method != "guided" or optunas_turn or not leaders:
                        yield study.ask(), "optuna", 1.5
                    else:
                        parent = rng.choice(leaders[:1] + leaders).plan
                        margin = 1.01 + rng.expovariate(20 / (1 + attempt / 20))
                        yield neighbour(self._space, parent, rng), "neighbour", margin

        idle = 0
        for plan, origin, margin in itertools.chain(
            opening() if method == "guided" else (), rounds()
        ):
            if self._time_is_up() or idle > PATIENCE:
                return
            idle += 1
            is_new = plan not in self._known and self._space.admits(plan)
            if is_new and not self._hopeless(plan, margin):
                idle = 0
                yield plan, origin
            elif origin != "optuna":
                continue
            study.tell(plan, self._believed_seconds(plan))

    def _slowdown(self, plan: Plan) -> float:
        """The estimate's ratio to that of the leaders."""
        costs = [self._estimate(trial.plan).cost for trial in self._ranked()[:3]]
        return (self._estimate(plan).cost + 1) / (max(costs) + 1) if costs else 1.0

    def _hopeless(self, plan: Plan, margin: float) -> bool:
        if margin == math.inf or not self._ranked():
            return False
        # What is required may force a large layout on every plan.
        too_large = self._too_large(plan) and not self._too_large(self._ranked()[0].plan)
        return too_large or self._slowdown(plan) > margin

    def _believed_seconds(self, plan: Plan) -> float:
        """TPE learns nothing from failed trials, so those that were not timed get a poor time."""
        if plan in self._known and (seconds := self._known[plan].seconds):
            return seconds
        best = next((trial.seconds or 1.0 for trial in self._ranked()), 1.0)
        return best * max(2.0, self._slowdown(plan))

    def _try(self, bench: Bench, plan: Plan, origin: str) -> Trial:
        phases: dict[str, float] = {}
        share = bench.matrix.nnz / self._matrix.nnz if self._matrix.nnz else 1.0
        try:
            candidate = bench.build(plan, phases)
        except Exception as error:  # A user's strategy may raise anything.
            return self._failed(plan, origin, error)
        lap = phase_clock(phases)
        stopwatch = bench.stopwatch(candidate)
        best = share * next((trial.seconds or 0.0 for trial in self._ranked()), math.inf)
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
        """The fastest, and plain CSR unless it has lost on a sample of a large matrix."""
        ranked = [trial.plan for trial in self._ranked()]
        csr = [plan for plan in ranked if plan == self._presets["csr_scalar"] and whole]
        return list(dict.fromkeys([*ranked[:1], *csr, *ranked[1 : FINALISTS - len(csr)]]))

    def _final(self, bench: Bench, finalists: list[Plan]) -> tuple[Candidate, Result]:
        searched = self._options.searches
        room = max(2, FINAL_BYTES // (2 * self._space.features.csr_bytes)) if searched else 1
        group: list[Candidate] = []
        for plan in finalists:
            if group and (not searched or time.perf_counter() > self._deadline):
                break
            if len(group) == room:
                group = [self._meet(bench, group, FINAL_ROUNDS // 2)[0]]
            try:
                with self._log.attempting(plan):
                    group.append(bench.build(plan))
            except Exception as error:
                self._log.write(self._failed(plan, "final", error))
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
            source="search" if searched else "prediction",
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

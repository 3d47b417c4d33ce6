"""The search: ask, prune, build, check, time beside the leader, and tell. Then a final."""

import functools
import math
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

import optuna

from sparsepath.graph import Plan
from sparsepath.kernels.backend import Backend
from sparsepath.layout.lowering import TooLargeError
from sparsepath.strategies import MisfitError
from sparsepath.system.interrupts import raise_if_interrupted
from sparsepath.system.threads import Task
from sparsepath.tuner.bench import FINAL_ROUNDS, Bench, Candidate, TimerMaker, phase
from sparsepath.tuner.comparison import Comparison
from sparsepath.tuner.estimate import Estimator
from sparsepath.tuner.log import LogWriter
from sparsepath.tuner.options import Options
from sparsepath.tuner.predict import predict
from sparsepath.tuner.proposals import Proposer
from sparsepath.tuner.ranking import Ranking
from sparsepath.tuner.records import Result, Trial
from sparsepath.tuner.sampling import screening_sample
from sparsepath.tuner.space import Space
from sparsepath.tuner.stopwatch import turn_seconds
from sparsepath.tuner.study import Proposal, Study
from sparsepath.tuner.verify import WrongResultError

FINALISTS = 6
FINAL_SHARE = 0.25
"""The most of a budget that is set aside for the final, unless one build takes longer."""
KEPT_BYTES = 2**27
"""Of partitions that trials share, and again of the finalists that meet at one time."""
BATCH_BYTES = 2**31
"""Of the layouts that are built at one time."""
MOST_SLOTS_A_NONZERO = 8
"""An estimate's sample may have missed the one row that pads a plan beyond all reason."""
FRESH_MEMORY = 3
"""How many times longer a build may take in memory that the process has not touched before."""
CAUTIOUS_SHARE = 0.6
"""The most of a budget that is set aside only in case of that."""
REMEMBERED_TRIALS = 100
"""The best of a resumed log, which the sampler is told."""

FAILURES = {
    TooLargeError: "too_large",
    MisfitError: "misfit",
    MemoryError: "out_of_memory",
    WrongResultError: "wrong_result",
}


class Job(NamedTuple):
    ticket: optuna.Trial
    plan: Plan
    origin: str
    phases: dict[str, float]


class Search:
    """`clock` gives the seconds of the budget that are spent. `first` is tried before all else."""

    def __init__(
        self,
        space: Space,
        backend: Backend,
        options: Options,
        clock: Callable[[], float],
        log: LogWriter | None = None,
        progress: Callable[[Trial], None] | None = None,
        first: Sequence[Plan] = (),
        timer: TimerMaker | None = None,
    ) -> None:
        self._space, self._options, self._clock = space, options, clock
        self._log, self._progress = log or LogWriter(), progress
        self._budget = math.inf if options.budget is None else options.budget
        self.ranking = Ranking(Estimator(space, options.vectors), self._log.earlier)
        seed = options.seed + 1_000_003 * len(self.ranking.trials)  # A resumed run goes elsewhere.
        self._proposer = Proposer(self.ranking, seed, options.method, first, log is not None)
        self._study = Study(space, seed, options.sampler)
        for plan in self.ranking.ranked[:REMEMBERED_TRIALS]:
            ticket, _ = self._study.ask(Proposal(plan, "", math.inf))
            self._study.tell(ticket, self.ranking.seconds(plan), pruned=False)

        sample, settings = screening_sample(space), (backend, options.seed, options.vectors, timer)
        self._whole = Bench(space.matrix, *settings, KEPT_BYTES, space.renumbered)
        is_whole = sample is space.matrix
        self._bench = self._whole if is_whole else Bench(sample, *settings, KEPT_BYTES)
        self._share = max(sample.nnz, 1) / max(space.matrix.nnz, 1)
        fitting = int(BATCH_BYTES / (self._share * space.features.csr_bytes))
        self._builders = max(1, min(backend.builders, fitting))
        self._comparison = Comparison(self._bench, self._share)
        self._tried = 0
        self._failure: Exception = RuntimeError("every candidate has failed before")

    def step(self) -> None:
        """One trial or, where the back end builds in threads, a batch of them."""
        jobs = self._ask()
        builds: list[Callable[[], Candidate]] = [functools.partial(self._build, j) for j in jobs]
        if len(jobs) > 1:  # All are built before any is timed, so that no builder delays a launch.
            tasks = [Task(build) for build in builds]
            builds = [task.result for task in tasks]
            for task in tasks:
                task.wait()
        for job, build in zip(jobs, builds, strict=True):
            self._build_leader()
            try:
                with self._log.attempting(job.plan):
                    trial, pruned = self._measure(job, build())
            except Exception as error:  # A user's strategy may raise anything.
                trial, pruned = self._failed(job.plan, job.origin, error), False
            self._study.tell(job.ticket, trial.seconds, pruned)
            self._record(trial)
            self._tried += 1
            if self._progress:
                self._progress(trial)

    def _ask(self) -> list[Job]:
        """New plans from the study. One that is known or hopeless is pruned, with no time told."""
        room = min(self._builders, (self._options.trials or math.inf) - self._tried)
        jobs: list[Job] = []
        while len(jobs) < (room if self.ranking.ranked else 1) and not self.is_over():
            raise_if_interrupted()
            proposal = self._proposer.propose()
            ticket, plan = self._study.ask(proposal)
            if plan not in self.ranking.trials and proposal.origin in ("optuna", "neighbour"):
                plan = self.ranking.estimate(plan).plan
            known = plan in self.ranking.trials or any(plan == job.plan for job in jobs)
            is_new = not known and self._space.admits(plan)
            accepted = is_new and not self.ranking.is_hopeless(plan, proposal.margin)
            self._proposer.note(proposal, accepted)
            if accepted:
                jobs.append(Job(ticket, plan, proposal.origin, {}))
            else:
                self._study.tell(ticket, None, pruned=True)
        return jobs

    def _build(self, job: Job) -> Candidate:
        most_slots = MOST_SLOTS_A_NONZERO * self._bench.matrix.nnz + 2**16
        limit = most_slots if self.ranking.is_fair_leading else math.inf
        return self._bench.build(job.plan, job.phases, limit)

    def _measure(self, job: Job, candidate: Candidate) -> tuple[Trial, bool]:
        """The trial, and whether it was pruned."""
        with phase(job.phases, "check"):
            self._bench.check(candidate)
        with phase(job.phases, "time"):
            samples, pruned = self._comparison.time(candidate, job.ticket)
        return Trial(
            plan=job.plan,
            status="ok",
            seconds=statistics.median(samples),
            samples=samples,
            phases=job.phases,
            origin=job.origin,
            elapsed=self._clock(),
            bytes_per_nonzero=candidate.resident.layout.nbytes / max(self._bench.matrix.nnz, 1),
            share=self._share,
        ), pruned

    def _record(self, trial: Trial) -> None:
        raise_if_interrupted()  # Before an error that Ctrl-C caused is held against a plan.
        self._log.write(trial)
        self.ranking.add(trial)
        self._comparison.follow(self.ranking)

    def _build_leader(self) -> None:
        """The leader of a resumed log has to be built before others can be timed beside it."""
        while self._comparison.leader is None and self.ranking.ranked:
            if candidate := self._checked(self._bench, self.ranking.ranked[0]):
                self._comparison.adopt(candidate, self.ranking)

    def _checked(self, bench: Bench, plan: Plan) -> Candidate | None:
        """A plan that has passed before, built again. If it now fails, it leaves the ranking."""
        leader = self._comparison.leader
        if leader and bench is self._bench and plan == leader.candidate.plan:
            return leader.candidate
        try:
            with self._log.attempting(plan):
                bench.check(candidate := bench.build(plan))
        except Exception as error:
            self._record(self._failed(plan, "final", error))
            return None
        return candidate

    def _failed(self, plan: Plan, origin: str, error: Exception) -> Trial:
        self._failure = error.with_traceback(None)  # Its frames would keep a layout alive.
        status = next((name for kind, name in FAILURES.items() if isinstance(error, kind)), "error")
        message = str(error) or repr(error)
        return Trial(plan, status, origin=origin, elapsed=self._clock(), error=message)

    def is_over(self) -> bool:
        """The final is part of the budget, so its time is set aside."""
        if self._tried == self._options.trials or self._proposer.is_exhausted:
            return True
        final = min(self.final_seconds(FINALISTS), FINAL_SHARE * self._budget)
        one = self.final_seconds(1)
        reserve = max(final, min(one, CAUTIOUS_SHARE * self._budget), one / FRESH_MEMORY)
        return self._clock() + reserve > self._budget and self._tried + len(self.ranking.ranked) > 0

    def final_seconds(self, finalists: int) -> float:
        """About how long a final takes, judged by the leader's trial."""
        if not self.ranking.ranked:
            return 0.0
        trial = self.ranking.trials[self.ranking.ranked[0]]
        build, builds = _build_seconds(trial), finalists - 1
        if self._whole is not self._bench:
            # Later trials reuse partitions and memory, which a build of the whole matrix cannot.
            first = next(iter(self.ranking.trials.values()))
            build, builds = FRESH_MEMORY * max(build, _build_seconds(first)), finalists
        return builds * build + (finalists + 2) * FINAL_ROUNDS * turn_seconds(trial.seconds or 0.0)

    def final(self, rivals: Sequence[Plan] = ()) -> Candidate:
        """The fastest on the whole matrix: of `rivals`, or of as many finalists as time allows."""
        finalists = [*rivals, *self.ranking.finalists()][: len(rivals) or FINALISTS]
        room = max(2, KEPT_BYTES // (2 * self._space.features.csr_bytes))
        if self._whole is not self._bench and not rivals:  # The sample's memory is given back.
            self._bench, self._comparison = self._whole, Comparison(self._whole, 1.0)
        group: list[Candidate] = []
        last_build = 0.0
        for plan in finalists or predict(self.ranking.estimate):
            started = self._clock()
            late = started + last_build > self._budget or not finalists
            if group and late and not rivals:
                break
            if len(group) == room:
                group = [self._whole.fastest(group, self._is_late)]
            group += filter(None, [self._checked(self._whole, plan)])
            last_build = self._clock() - started
        if not group:
            raise self._failure
        return self._whole.fastest(group, self._is_late)

    def result(self, winner: Candidate, spent: Callable[[], float]) -> Result:
        source = "search" if self.ranking.ranked else "prediction"
        return self._whole.result(winner, source, self._tried, spent, self._is_late)

    def _is_late(self) -> bool:
        return self._clock() > self._budget


def _build_seconds(trial: Trial) -> float:
    """For the whole matrix. Compiling is left out, as recent code is kept."""
    return sum(trial.phases.get(name, 0.0) for name in ("layout", "check")) / trial.share

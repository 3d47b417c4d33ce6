"""Building, checking and timing candidates for one matrix."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import scipy.sparse as sp

from sparsepath.graph import Plan
from sparsepath.kernels.backend import Backend, Resident, Run, Timer
from sparsepath.layout.lowering import lower
from sparsepath.layout.partitioner import Partitioner
from sparsepath.layout.parts import Variant
from sparsepath.matrices.features import filled_rows
from sparsepath.matrices.numbering import Renumbered
from sparsepath.tuner.records import Result
from sparsepath.tuner.stopwatch import Stopwatch, race
from sparsepath.tuner.verify import Reference, check_vector

FINAL_ROUNDS = 7

TimerMaker = Callable[[Plan | None, Callable[[], Any]], Timer]
"""The timer of a plan's product, or with None of the baseline. Tests replay timings through it."""


@dataclass(frozen=True)
class Candidate:
    """A plan that has been built."""

    resident: Resident
    run: Run

    @property
    def plan(self) -> Plan:
        return self.resident.layout.plan


class Bench:
    """Its vectors and the right answer are made when they are first needed."""

    def __init__(
        self,
        matrix: sp.csr_array,
        backend: Backend,
        seed: int = 0,
        vectors: int = 1,
        timer: TimerMaker | None = None,
        keep_bytes: int = 0,
        renumbering: Callable[[], Renumbered] | None = None,
    ) -> None:
        self.matrix, self.backend, self._seed = matrix, backend, seed
        self.variant = Variant(matrix.dtype, vectors)
        self._timer = timer or (lambda plan, call: backend.timer(call))
        self._partitioner = Partitioner(matrix, backend.device, keep_bytes, None, renumbering)

    @functools.cached_property
    def _reference(self) -> Reference:
        return Reference(self.matrix, self._seed, self.variant.vectors, filled_rows(self.matrix))

    @functools.cached_property
    def _vectors(self) -> tuple[Any, Any]:
        xp, vectors = self.backend.xp, self.variant.vectors
        is_made = "_reference" in vars(self)
        x = self._reference.x if is_made else check_vector(self.matrix, self._seed, vectors)
        return self.backend.to_device(x), xp.empty(self.matrix.shape[0] * vectors, x.dtype)

    def build(
        self, plan: Plan, phases: dict[str, float] | None = None, most_slots: float = math.inf
    ) -> Candidate:
        """From any thread. Raises MisfitError or MemoryError, and books its time in `phases`."""
        with phase(phases, "layout"):
            resident = self.backend.load(lower(plan, self._partitioner, most_slots))
        with phase(phases, "compile"):
            return Candidate(resident, resident.compile(self.variant))

    def check(self, candidate: Candidate) -> None:
        """Raises WrongResultError."""
        reference, y = self._reference, self._vectors[1]
        y.fill(float("nan"))
        self._product(candidate)()
        reference.check(self.backend.to_host(y))

    def _product(self, candidate: Candidate) -> Callable[[], Any]:
        x, y = self._vectors
        return functools.partial(candidate.run, x.reshape(-1), y, 1.0, 0.0)

    def stopwatch(self, candidate: Candidate) -> Stopwatch:
        return Stopwatch(self._timer(candidate.plan, self._product(candidate)))

    def fastest(self, group: Sequence[Candidate], is_late: Callable[[], bool]) -> Candidate:
        if len(group) == 1:
            return group[0]
        times = race([self.stopwatch(candidate) for candidate in group], FINAL_ROUNDS, is_late)
        return group[times.index(min(times))]

    def result(
        self,
        winner: Candidate,
        source: str,
        trials: int,
        spent: Callable[[], float],
        is_late: Callable[[], bool] = lambda: False,
    ) -> Result:
        """Times the winner afresh, in turns with the baseline if that can be built."""
        watches = [self.stopwatch(winner)]
        with contextlib.suppress(MemoryError, RuntimeError):
            baseline = self.backend.baseline(self.matrix, self._vectors[0])
            watches.append(Stopwatch(self._timer(None, baseline)))
        seconds, *others = race(watches, FINAL_ROUNDS, is_late)
        flops = self.matrix.nnz * self.variant.vectors * (8 if self.variant.is_complex else 2)
        return Result(
            plan=winner.plan,
            seconds=seconds,
            baseline=self.backend.baseline_name,
            baseline_seconds=others[0] if others else None,
            gflops=flops / seconds / 1e9,
            bytes_per_nonzero=winner.resident.layout.nbytes / max(self.matrix.nnz, 1),
            trials=trials,
            search_seconds=spent(),
            source=source,
        )


@contextlib.contextmanager
def phase(phases: dict[str, float] | None, name: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    if phases is not None:
        phases[name] = time.perf_counter() - started


def build_candidate(
    matrix: sp.csr_array,
    backend: Backend,
    plan: Plan,
    renumbering: Callable[[], Renumbered] | None = None,
) -> Candidate:
    """The kernel for one vector. It is checked if a strategy comes from outside the package."""
    bench = Bench(matrix, backend, renumbering=renumbering)
    candidate = bench.build(plan)
    if not all(node.is_built_in() for path in (plan.trunk, *plan.bands) for node in path):
        bench.check(candidate)
    return candidate

"""Building, checking and timing candidates for one matrix."""

import functools
import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import scipy.sparse as sp

from sparsepath.graph import Plan
from sparsepath.kernels.backend import Backend, Resident, Run
from sparsepath.layout.lowering import lower
from sparsepath.layout.partitioner import Partitioner
from sparsepath.layout.parts import Variant
from sparsepath.tuner.verify import Reference

SAMPLE_SECONDS = 5e-4
WARM_UP_SECONDS = 3e-3
SHARED_WORK_BYTES = 2**27


class Stopwatch:
    """Times one call, in samples that are long enough to measure."""

    def __init__(self, backend: Backend, call: Callable[[], Any]) -> None:
        self._timer = backend.timer(call)
        self._calls = 2  # Even, because sweeps may alternate.
        while self._calls * self._timer(self._calls) < SAMPLE_SECONDS / 2 and self._calls < 1024:
            self._calls *= 2
        self.samples: list[float] = []

    def warm_up(self) -> None:
        """Caches and branch predictors take a dozen calls to learn a matrix that they can hold."""
        each = self._timer(2)
        if calls := 2 * int(min(max(6, self._calls / 2), WARM_UP_SECONDS / 2 / each)):
            self._timer(calls)

    def sample(self, count: int) -> None:
        self.samples += [self._timer(self._calls) for _ in range(count)]

    @property
    def seconds(self) -> float:
        return statistics.median(self.samples)


@dataclass(frozen=True)
class Candidate:
    """A plan that has been built and has given the right answer."""

    resident: Resident
    run: Run


class Bench:
    def __init__(self, matrix: sp.csr_array, backend: Backend, seed: int) -> None:
        self.matrix, self.backend = matrix, backend
        self._partitioner = Partitioner(matrix, backend.device, SHARED_WORK_BYTES)
        self._reference = Reference(matrix, seed)
        self._x = backend.xp.asarray(self._reference.x)
        self._y = backend.xp.empty(matrix.shape[0], matrix.dtype)

    def build(
        self, plan: Plan, phases: dict[str, float] | None = None, most_slots: float = math.inf
    ) -> Candidate:
        """Raises MisfitError, MemoryError or WrongResultError. Adds its seconds to `phases`."""
        lap = phase_clock({} if phases is None else phases)
        resident = self.backend.load(lower(plan, self._partitioner, most_slots))
        lap("layout")
        run = resident.compile(Variant(self.matrix.dtype))
        lap("compile")
        self._y.fill(float("nan"))
        run(self._x, self._y, 1.0, 0.0)
        self._reference.check(self.backend.to_host(self._y))
        lap("check")
        return Candidate(resident, run)

    def stopwatch(self, candidate: Candidate) -> Stopwatch:
        return Stopwatch(self.backend, functools.partial(candidate.run, self._x, self._y, 1.0, 0.0))

    def baseline_stopwatch(self) -> Stopwatch:
        return Stopwatch(self.backend, self.backend.baseline(self.matrix, self._x))


def phase_clock(phases: dict[str, float]) -> Callable[[str], None]:
    """A function that books the time since its last call under a name."""
    last = time.perf_counter()

    def lap(name: str) -> None:
        nonlocal last
        now = time.perf_counter()
        phases[name], last = now - last, now

    return lap


def turn_seconds(product: float) -> float:
    """About how long `take_turns` spends on one turn of a product that takes this long."""
    return 4 * max(SAMPLE_SECONDS, 2 * product) + min(12 * product, WARM_UP_SECONDS)


def take_turns(stopwatches: Sequence[Stopwatch], rounds: int, deadline: float) -> None:
    """Sample each in turn, so that all meet the same noise. One round is always taken."""
    for _ in range(rounds):
        for stopwatch in stopwatches:
            stopwatch.warm_up()
            stopwatch.sample(3)
        if time.perf_counter() > deadline:
            return

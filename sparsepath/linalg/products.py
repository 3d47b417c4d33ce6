"""A solve's product, which also decides when its steps get their kernels."""

import functools
import importlib
import math
import sys
from typing import Any

from sparsepath.accelerated.ledger import PROCESS
from sparsepath.linalg.forecast import Forecast
from sparsepath.linalg.steps import Step
from sparsepath.linalg.vectors import Runs, Vectors
from sparsepath.system.forks import delay_forks
from sparsepath.system.memory import Array

CLIMBING, KERNELS = "sparsepath.accelerated.matrix", "sparsepath.linalg.kernels"
"""The modules that a short solve does without."""
CLIMBING_SECONDS = 0.04
"""Their import waits until this much is affordable. Less would buy only part of a kernel."""
COMPILER_SECONDS = 0.1
"""With this much, steps are compiled even where the solves are too short for a CSR kernel."""
STEP_SECONDS = 0.006
"""To generate and compile one step."""
BINDING_SECONDS = 5e-5
"""To give a solve's steps their compiled kernels. A solve with less in products does without."""
CONVERTING = 20
"""Converting a matrix to CSR takes up to this many of its products."""
MANY_NONZEROS = 100_000
"""One product then takes longer than preparing the climb, so each solve counts from its first."""
FORECAST_SECONDS = 0.001
"""Products take this long between two forecasts, beside which one costs little."""


class FixedProduct:
    """That of an operator from `tune` or `build`. Steps always run on kernels, for fixed bits."""

    def __init__(self, operator: Any, vectors: Vectors) -> None:
        from sparsepath.layout.parts import Variant

        self._operator, self._vectors, dtype = operator, vectors, vectors.dtype
        variant = Variant(dtype if operator.dtype.kind == dtype.kind else operator.dtype)
        runs = _loaded(KERNELS).runs_of(operator._pair.kernel(operator._view, variant), dtype)
        vectors.follow(runs)
        self._run = runs.product

    def multiply(self, x: Array, y: Array) -> None:
        if not self._run(x, y, 1.0, 0.0):  # The matrix is real, and the vectors are complex.
            self._operator.matvec(x, y)

    def add(self, step: Step) -> None:
        step.before_next_run(self._compile)

    def _compile(self, step: Step) -> None:
        _loaded(KERNELS).compile_step(step, self._run, self._vectors)


class ClimbingProduct:
    """That of a SciPy matrix. It climbs as `accelerate` does, and the steps follow it."""

    def __init__(self, matrix: Any, vectors: Vectors, forecast: Forecast) -> None:
        self._matrix, self._vectors, self._forecast = matrix, vectors, forecast
        self._is_compressed = matrix.format in ("csr", "csc")
        """Other formats keep their own product, and are converted only for a kernel."""
        self._side: Any = None
        self._whole_run: Any = None
        self._run: Any = None
        """The side's kernel, and the part of it that multiplies in the vectors' order."""
        self._steps: list[Step] = []
        self._waiting: list[Step] = []
        """The steps whose kernel, if they have one, does not follow `_run`."""
        self._products, self._last_seconds = 0, 0.0
        self._seconds, self._next_review = 0.0, BINDING_SECONDS
        self._least_seconds = math.inf
        """Of one product. A forecast must not multiply a moment in which the core was lost."""
        if CLIMBING in sys.modules and (
            isinstance(matrix, _loaded(CLIMBING).Accelerated)
            or (self._is_compressed and matrix.nnz >= MANY_NONZEROS)
        ):
            self._side = _loaded(CLIMBING).side_of(matrix, vectors.dtype)
            self._follow(self._side.run)

    def multiply(self, x: Array, y: Array) -> None:
        """It climbs before a product and not after, so that nothing is built at a solve's end."""
        if self._products:
            if self._seconds >= self._next_review:
                self._review()
            (self._side or PROCESS).record(self._last_seconds)
        side, clock = self._side, PROCESS.clock
        if side and side.run is not self._whole_run:
            self._follow(side.run)
        started = clock()
        if not (self._run and self._run(x, y, 1.0, 0.0)):
            y[:] = side.step.multiply(x) if side and self._is_compressed else self._matrix @ x
        self._last_seconds = seconds = clock() - started
        self._seconds += seconds
        self._products += 1

    def _follow(self, run: Any) -> None:
        with PROCESS.paying():
            runs = _loaded(KERNELS).runs_of(run, self._vectors.dtype) if run else Runs()
            self._vectors.follow(runs)
        self._whole_run, self._run, self._waiting = run, runs.product, self._steps.copy()
        self._offer_kernels()

    def _review(self) -> None:
        """Tell the ledger how long the solve will go on, and take up the climb once that pays."""
        self._least_seconds = seconds = min(self._least_seconds, self._last_seconds)
        remaining = self._forecast.remaining(self._products)
        PROCESS.foreseen = remaining * seconds - self._seconds
        converting = 0 if self._is_compressed else CONVERTING
        cost = converting * seconds + (CLIMBING not in sys.modules) * CLIMBING_SECONDS
        is_long = self._seconds >= FORECAST_SECONDS and remaining >= 2 * converting
        if self._side is None and is_long and PROCESS.affords(cost):
            with PROCESS.paying():
                self._side = _loaded(CLIMBING).side_of(self._matrix, self._vectors.dtype)
            self._seconds = 0.0  # The side counts only the products that it has seen.
        self._next_review = self._seconds + FORECAST_SECONDS
        self._offer_kernels()

    def add(self, step: Step) -> None:
        self._steps.append(step)
        self._waiting.append(step)
        if self._run:
            self._offer_kernels()

    def _offer_kernels(self) -> None:
        while self._waiting and (KERNELS in sys.modules or PROCESS.affords(COMPILER_SECONDS)):
            self._waiting.pop().before_next_run(self._compile)

    def _compile(self, step: Step) -> None:
        if not PROCESS.affords(STEP_SECONDS):
            self._waiting.append(step)
            return
        with PROCESS.paying():
            _loaded(KERNELS).compile_step(step, self._run, self._vectors)


@functools.cache
def _loaded(module: str) -> Any:
    with delay_forks:
        return importlib.import_module(module)

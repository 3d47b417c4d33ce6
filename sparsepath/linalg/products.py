"""A solve's product, which also decides when its steps get their kernels."""

import functools
import importlib
import sys
from typing import Any

import numpy as np

from sparsepath.accelerated.ledger import PROCESS
from sparsepath.accelerated.loading import interrupts_held
from sparsepath.accelerated.matrix import side_of
from sparsepath.accelerated.side import REVIEW_SECONDS
from sparsepath.accelerated.steps import CSR
from sparsepath.linalg.forecast import Forecast
from sparsepath.linalg.steps import Step
from sparsepath.system.forks import delay_forks
from sparsepath.system.memory import Array

STEP_SECONDS = 0.006
"""To generate and compile one step."""
CONVERTING = 20
"""Converting a matrix to CSR takes up to this many of its products."""


def is_operator(A: Any) -> bool:
    """No operator exists before its module is imported, and importing that is slow."""
    module = sys.modules.get("sparsepath.operator")
    return module is not None and isinstance(A, module.Operator)


class FixedProduct:
    """That of an operator from `tune` or `build`. Steps always run on kernels, for fixed bits."""

    def __init__(self, operator: Any, dtype: np.dtype) -> None:
        from sparsepath.layout.parts import Variant

        self._operator, self._dtype = operator, dtype
        kernel_dtype = dtype if operator.dtype.kind == dtype.kind else operator.dtype
        self._run = operator._pair.kernel(operator._view, Variant(kernel_dtype))

    def multiply(self, x: Array, y: Array) -> None:
        if not self._run(x, y, 1.0, 0.0):
            self._operator.matvec(x, y)

    def add(self, step: Step) -> None:
        step.before_next_run(self._compile)

    def _compile(self, step: Step) -> None:
        _kernels().compile_step(step, self._run, self._operator.shape[0], self._dtype)


class ClimbingProduct:
    """That of a SciPy matrix. It climbs as `accelerate` does, and the steps follow it."""

    def __init__(self, matrix: Any, dtype: np.dtype, forecast: Forecast) -> None:
        self._matrix, self._dtype, self._forecast = matrix, dtype, forecast
        self._is_compressed = matrix.format in ("csr", "csc")
        """Other formats keep their own product, and are converted only for a kernel."""
        self._side = side_of(matrix, dtype) if self._is_compressed else None
        self._run = self._side and self._side.run
        self._steps: list[Step] = []
        self._waiting: list[Step] = []
        """The steps whose kernel, if they have one, does not follow `_run`."""
        self._products, self._seconds, self._last = 0, 0.0, 0.0
        self._next_review = 0.0

    def multiply(self, x: Array, y: Array) -> None:
        """It climbs before a product and not after, so that nothing is built at a solve's end."""
        side, clock = self._side, PROCESS.clock
        if self._seconds >= self._next_review:
            self._review()
        if side and self._last:
            side.record(self._last)
        if (run := side and side.run) is not self._run:
            self._run, self._waiting = run, self._steps.copy()
            self._offer_kernels()
        started = clock()
        if not (run and run(x, y, 1.0, 0.0)):
            y[:] = side.step.multiply(x) if side and self._is_compressed else self._matrix @ x
        self._last = seconds = clock() - started
        self._seconds += seconds
        self._products += 1

    def _review(self) -> None:
        self._next_review = self._seconds + REVIEW_SECONDS
        remaining = self._forecast.remaining(self._products)
        PROCESS.foreseen = remaining * self._last - self._seconds
        if self._side is None and self._last:
            PROCESS.record(max(self._last, REVIEW_SECONDS))
            if remaining > 2 * CONVERTING and PROCESS.affords(CONVERTING * self._last):
                with PROCESS.paying():
                    self._side = side_of(self._matrix, self._dtype)
        self._offer_kernels()

    def add(self, step: Step) -> None:
        self._steps.append(step)
        self._waiting.append(step)
        self._offer_kernels()

    def _offer_kernels(self) -> None:
        if CSR in PROCESS.prepared or self._run:  # The compiler and the pool are loaded.
            while self._waiting:
                self._waiting.pop().before_next_run(self._compile)

    def _compile(self, step: Step) -> None:
        if not PROCESS.affords(STEP_SECONDS):
            self._waiting.append(step)
            return
        with PROCESS.paying():
            _kernels().compile_step(step, self._run, self._matrix.shape[0], self._dtype)


@functools.cache
def _kernels() -> Any:
    """The module that compiles steps. It needs llvmlite, which a short solve never imports."""
    with delay_forks, interrupts_held():
        return importlib.import_module("sparsepath.linalg.kernels")

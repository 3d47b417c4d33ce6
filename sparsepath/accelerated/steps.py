"""The steps of the climb that need no plan: SciPy's kernel, and plain CSR on the pool."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from sparsepath.accelerated.contents import Contents, Options, Snapshot, arrays_of
from sparsepath.matrices.canonical import DTYPES, unchecked
from sparsepath.system.memory import Array

SCIPY, CSR, PLAN, SEARCH = range(4)

TRIAL_WINDOWS = 50
"""A step is given up if none of its first windows beats the step below."""
FASTER_FORMAT_SHARE = 0.5
"""SciPy multiplies by full diagonals, or by large blocks, in this share of its time for CSR."""


class Kind(NamedTuple):
    """Products that one kernel serves."""

    transposed: bool
    dtype: np.dtype
    """Of the result."""
    columns: int
    has_contiguous_rows: bool

    @property
    def highest_step(self) -> int:
        """With more than two columns, plain CSR is as fast as a plan's kernel."""
        if self.dtype.name not in DTYPES or not self.columns:
            return SCIPY
        is_real_pair = self.columns == 2 and self.has_contiguous_rows and self.dtype.kind == "f"
        return SEARCH if self.columns == 1 or is_real_pair else CSR


class Step:
    level: int
    kernel: Any = None
    run: Callable[[Any, Any, Any, Any], bool] | None = None
    """For one vector, or two that lie side by side."""
    snapshot: Snapshot | None = None
    """What the kernel was built from, unless it reads the matrix's own arrays."""
    original: Any = None
    """The copy in the user's own format, if that is what it multiplies by."""
    users_share = 1.0
    """Of the lowest step's time, what the product would take without `accelerate`."""

    def __init__(self, rows: int, dtype: np.dtype) -> None:
        self.seconds, self.lost = math.inf, False
        """For a product in the best window, and whether the step below has proved faster."""
        self._rows, self._dtype, self._windows = rows, dtype, 0

    def note(self, seconds: float, seconds_below: float) -> None:
        self.seconds = min(self.seconds, seconds)
        self._windows += 1
        if self._windows == TRIAL_WINDOWS:
            self.lost = self.seconds > seconds_below

    def multiply(self, x: Array) -> Array:
        run: Any = self.run
        if not run(x, y := np.empty(self._rows, self._dtype), 1.0, 0.0):
            y = np.empty((self._rows, *x.shape[1:]), self._dtype)
            x = np.require(x, self._dtype, ("C", "A", "E")).view(self._dtype)
            if not run(x.ravel(), y.ravel(), 1.0, 0.0):
                raise ValueError(f"dimension mismatch: x has shape {x.shape}")
        return y


class ScipyStep(Step):
    level = SCIPY

    def __init__(self, contents: Contents, kind: Kind) -> None:
        matrix, is_vector = contents.matrix, kind.columns == 1
        if kind.transposed:
            matrix = unchecked(sp.csc_array, arrays_of(matrix), matrix.shape[::-1])
        super().__init__(matrix.shape[0], kind.dtype)
        product = matrix._matmul_vector if is_vector else matrix._matmul_multivector
        self.original = contents.original if is_vector else None
        if self.original is not None:
            product = _in_own_format(self.original, matrix, kind.transposed)
        elif is_vector and contents.options.was_faster:
            self.users_share = FASTER_FORMAT_SHARE
        self.multiply = product  # type: ignore[method-assign]


def _in_own_format(original: Any, compressed: Any, transposed: bool) -> Callable[[Array], Array]:
    """`compressed` has dropped any zeros on a diagonal, which make a NaN of an infinite x."""
    matrix = functools.cache(lambda: original.T if transposed else original)
    may_differ = original.nnz != compressed.nnz

    def multiply(x: Array) -> Array:
        y = matrix()._matmul_vector(x)
        differs = may_differ and math.isnan(y.view(y.real.dtype).min())
        return compressed._matmul_vector(x) if differs else y

    return multiply


class CsrStep(Step):
    level = CSR

    def __init__(
        self, matrix: sp.csr_array, kind: Kind, options: Options, snapshot: Snapshot | None
    ) -> None:
        from sparsepath.kernels.cpu.csr import CsrProduct
        from sparsepath.kernels.cpu.host import host_device

        super().__init__(matrix.shape[0], kind.dtype)
        self.snapshot = snapshot
        self.kernel = CsrProduct(matrix, host_device(options.threads), kind.dtype)
        if kind.columns == 1:
            self.run = self.kernel.run
        else:
            self.kernel.compile(kind.columns, kind.has_contiguous_rows)

    def multiply(self, x: Array) -> Array:
        if self.run:
            return super().multiply(x)
        y = np.empty((self._rows, x.shape[1]), self._dtype)
        self.kernel.matmat(np.asarray(x, self._dtype), y)
        return y

"""Checking a candidate's product against SciPy's, row by row."""

import numpy as np
import scipy.sparse as sp

from sparsepath.matrices.values import reals, with_values
from sparsepath.system.memory import Array


class WrongResultError(RuntimeError):
    pass


class Reference:
    """A random x, its product in double precision, and how far each row may be from that."""

    def __init__(self, matrix: sp.csr_array, seed: int) -> None:
        rng = np.random.default_rng(seed % 2**32)
        self.x = np.empty(matrix.shape[1], matrix.dtype)
        parts = reals(self.x)
        parts[:] = rng.uniform(0.5, 1, len(parts)) * rng.choice((-1, 1), len(parts))
        wide = self.x.astype(np.result_type(matrix.dtype, np.float64))
        limits = np.finfo(matrix.dtype)

        with np.errstate(all="ignore"):
            self.expected = matrix @ wide
            scale = with_values(matrix, abs(matrix.data)) @ abs(wide)
            terms = np.diff(matrix.indptr) + 4.0
            bound = 2 * terms * (limits.eps * scale + limits.smallest_subnormal)
            # Near overflow, a row may be finite in one order of summation and not in another.
            self.allowed = np.where(scale < limits.max / 4, bound, np.inf)
            self._poisoned = np.zeros(len(scale), bool)
            unusual = np.flatnonzero(~np.isfinite(matrix.data))
            self._poisoned[np.searchsorted(matrix.indptr, unusual, side="right") - 1] = True

    def check(self, y: Array) -> None:
        with np.errstate(all="ignore"):
            wrong = np.isfinite(self.allowed) & ~(abs(y - self.expected) <= self.allowed)
        wrong |= self._poisoned & np.isfinite(y)
        if wrong.any():
            row = int(wrong.argmax())
            raise WrongResultError(
                f"{wrong.sum()} rows are wrong: row {row} is {y[row]}, not {self.expected[row]}"
            )

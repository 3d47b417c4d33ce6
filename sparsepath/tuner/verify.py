"""Checking a candidate's product against SciPy's, row by row."""

import numpy as np
import scipy.sparse as sp

from sparsepath.matrices.features import ROWS_PER_NONZERO
from sparsepath.matrices.values import reals, with_values
from sparsepath.system.memory import Array


class WrongResultError(RuntimeError):
    """A plan's product differs from SciPy's by more than rounding."""


def check_vector(matrix: sp.csr_array, seed: int, vectors: int = 1) -> Array:
    """A random x whose parts are from 0.5 to 1 in size, so that no lost nonzero can hide.

    Where nearly all columns are empty, those hold zeros, whose memory is never touched.
    """
    columns, width = matrix.shape[1], (vectors,) * (vectors > 1)
    is_wide = columns > ROWS_PER_NONZERO * matrix.nnz
    values = np.empty((matrix.nnz if is_wide else columns, *width), matrix.dtype)
    parts = reals(values.reshape(-1))
    np.random.default_rng(seed % 2**32).random(dtype=parts.dtype, out=parts)
    parts -= parts < 0.5
    if not is_wide:
        return values
    x = np.zeros((columns, *width), matrix.dtype)
    x[matrix.indices] = values
    return x


class Reference:
    """The product with `check_vector` in double precision, and how far each row may be from it.

    With `rows`, only those are kept, and all others must be zero.
    """

    def __init__(
        self, matrix: sp.csr_array, seed: int, vectors: int = 1, rows: Array | None = None
    ) -> None:
        self._rows, self._vectors = rows, vectors
        self.x = x = check_vector(matrix, seed, vectors)
        limits = np.finfo(matrix.dtype)
        if self._rows is not None:
            matrix = matrix[self._rows]
        with np.errstate(all="ignore"):
            self.expected = matrix @ x.astype(np.result_type(x, np.float64), copy=False)
            # No part of x exceeds 1, so this is within a factor of two of |A| |x|.
            sizes = abs(matrix.data).astype(np.float64, copy=False)
            scale = with_values(matrix, sizes).sum(axis=1)
            terms = np.diff(matrix.indptr) + 4.0
            bound = 2 * terms * (limits.eps * scale + limits.smallest_subnormal)
            # Near overflow, a row may be finite in one order of summation and not in another.
            self.allowed = np.where(scale < limits.max / 4, bound, np.inf)
        self._poisoned = np.zeros(len(scale), bool)
        if not np.isfinite(scale).all():
            unusual = np.flatnonzero(~np.isfinite(matrix.data))
            self._poisoned[np.searchsorted(matrix.indptr, unusual, side="right") - 1] = True

    def check(self, y: Array) -> None:
        whole = y.reshape(-1, self._vectors)
        y = whole if self._rows is None else whole[self._rows]
        if y is not whole and np.count_nonzero(whole) > np.count_nonzero(y):
            raise WrongResultError("an empty row is not zero")
        with np.errstate(all="ignore"):
            close = abs(y - self.expected.reshape(y.shape)) <= self.allowed[:, None]
        wrong = np.isfinite(self.allowed) & ~close.all(axis=1)
        wrong |= self._poisoned & np.isfinite(y).any(axis=1)
        if wrong.any():
            at = int(wrong.argmax())
            row = at if self._rows is None else self._rows[at]
            raise WrongResultError(
                f"{wrong.sum()} rows are wrong: row {row} is {y[at].squeeze()}, "
                f"not {self.expected[at]}"
            )

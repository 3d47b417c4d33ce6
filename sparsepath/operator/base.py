"""The operator's methods: what they take, and the short way from there to a kernel."""

import numbers
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator

from sparsepath.graph import Plan
from sparsepath.matrices.updates import as_matrix
from sparsepath.product.pair import Pair, View
from sparsepath.system.arguments import is_cupy
from sparsepath.tuner.records import Result

SHORT_VECTOR = 2**16


class Operator(LinearOperator):
    """y = A x on generated kernels. It holds its own copy of the matrix."""

    def __init__(self, pair: Pair, view: View = View.PLAIN, plain: Operator | None = None) -> None:
        super().__init__(pair.dtype.name, pair.shape[:: -1 if view & View.TRANSPOSED else 1])
        self._pair, self._view, self._plain = pair, view, plain
        self._runs, self._adjoint_view = pair.runs, view ^ View.ADJOINT
        self._empty, self._rows = pair.backend.xp.empty, self.shape[0]

    @property
    def plan(self) -> Plan:
        return self._pair.side(self._view)[0].plan

    @property
    def result(self) -> Result | None:
        """What the search measured. None for an operator that `build` made."""
        with self._pair.backend.entered():
            return self._pair.side(self._view)[0].result

    @property
    def device(self) -> str:
        return self._pair.backend.device.kind

    @property
    def nbytes(self) -> int:
        """The size of the arrays that a product reads."""
        return self._pair.side(self._view)[0].resident.layout.nbytes

    @property
    def nnz(self) -> int:
        return int(self._pair.product.matrix.nnz)

    def diagonal(self, k: int = 0) -> Any:
        matrix = self._pair.product.matrix
        diagonal = matrix.diagonal(-k if self._view & View.TRANSPOSED else k)
        return diagonal.conj() if self._view & View.CONJUGATED else diagonal

    def tocsr(self) -> sp.csr_array:
        """A copy of the matrix that the operator multiplies by, on the host."""
        return self._view.of(self._pair.product.matrix).tocsr(copy=True)

    def matvec(self, x: Any, out: Any = None, alpha: Any = 1.0, beta: Any = 0.0) -> Any:
        """alpha A x + beta out, written to `out` if there is one. With beta = 0 it is not read."""
        if out is None:
            y = self._empty(self._rows, self.dtype)
            if not beta and self._runs[self._view](x, y, alpha, 0.0):
                return y
        elif self._runs[self._view](x, out, alpha, beta):
            return out
        return self._multiply(x, out, alpha, beta, vector=True)

    def __matmul__(self, x: Any) -> Any:
        if self._runs[self._view](x, y := self._empty(self._rows, self.dtype), 1.0, 0.0):
            return y
        is_plain = type(x) is type(y) is np.ndarray
        if is_plain and self._runs_converted(x, y):
            return y
        is_block = is_plain and x.ndim == 2 and x.dtype is y.dtype
        if is_block and len(x) == self.shape[1] and x.flags.aligned and x.size:
            return self._multiply_block(x, None, 1.0, 0.0)
        if isinstance(x, LinearOperator) or np.isscalar(x):
            return super().__matmul__(x)
        return self._multiply(x)

    def _runs_converted(self, x: Any, y: Any) -> bool:
        """For a short vector that is strided or narrower, the checks cost more than the product."""
        if x.ndim != 1 or len(x) > SHORT_VECTOR or not np.can_cast(x.dtype, y.dtype):
            return False
        return self._runs[self._view](x.astype(y.dtype), y, 1.0, 0.0)

    def dot(self, x: Any) -> Any:
        return super().dot(x) if isinstance(x, LinearOperator) or np.isscalar(x) else self @ x

    def matmat(self, X: Any, out: Any = None, alpha: Any = 1.0, beta: Any = 0.0) -> Any:
        """Like `matvec`, for the columns of X."""
        if np.ndim(X) < 2:
            raise ValueError(f"X must have two dimensions or more, not {np.ndim(X)}")
        return self._multiply(X, out, alpha, beta)

    def rmatvec(self, x: Any, out: Any = None, alpha: Any = 1.0, beta: Any = 0.0) -> Any:
        """Like `matvec`, with the conjugate transpose."""
        y = self._empty(self.shape[1], self.dtype) if out is None and not beta else out
        if self._runs[self._adjoint_view](x, y, alpha, beta):
            return y
        return self._adjoint().matvec(x, out, alpha, beta)

    def rmatmat(self, X: Any) -> Any:
        return self._adjoint().matmat(X)

    _matvec, _matmat, _rmatvec, _rmatmat = matvec, matmat, rmatvec, rmatmat

    def _viewed(self, change: View) -> Operator:
        plain, view = self._plain or self, self._view ^ change
        return type(self)(self._pair, view, plain) if view else plain

    def _transpose(self) -> Operator:
        return self._viewed(View.TRANSPOSED)

    def _adjoint(self) -> Operator:
        return self._viewed(View.ADJOINT)

    def update_values(self, matrix: Any) -> None:
        """Take new values without a search: a matrix on the same pattern or on a subset of it, or
        an array in the order of `tocsr().data`.

        `op.T` and `op.H` follow. If it raises, nothing has changed. No product may be running.
        """
        matrix = matrix.get() if is_cupy(matrix) else matrix
        if not sp.issparse(matrix):
            matrix = as_matrix(matrix, self.tocsr() if self._view else self._pair.product.matrix)
        self._pair.update(self._view.of(matrix))

    def _checked(
        self, xp: Any, x: Any, out: Any, alpha: Any, beta: Any, vector: bool
    ) -> tuple[Any, np.dtype, int]:
        """x as an array, the result's dtype, and the axis of x that is multiplied.

        As in SciPy, `matvec` takes a stack of vectors and `@` a stack of blocks.
        """
        if sp.issparse(x):
            raise TypeError("the operator multiplies dense arrays: pass x.toarray()")
        x = xp.asarray(x)
        rows, columns = self.shape
        axis = x.ndim - (1 if x.ndim < 2 or (vector and x.shape != (columns, 1)) else 2)
        if not x.ndim or x.shape[axis] != columns:
            raise ValueError(f"dimension mismatch: shape {self.shape} times shape {x.shape}")
        if x.dtype.kind not in "biufc":
            raise TypeError(f"x must hold numbers, not {x.dtype}")
        dtype = np.result_type(self.dtype, x.dtype, _scalar("alpha", alpha), _scalar("beta", beta))
        if out is not None:
            _check_out(xp, out, x, _resized(x.shape, axis, rows), dtype)
        elif beta:
            raise ValueError("beta needs out: it scales what out holds")
        return x, dtype, axis

    def _multiply(
        self, x: Any, out: Any = None, alpha: Any = 1.0, beta: Any = 0.0, vector: bool = False
    ) -> Any:
        """Check and convert whatever a kernel does not take as it is."""
        xp = self._pair.backend.xp
        x, dtype, axis = self._checked(xp, x, out, alpha, beta, vector)
        alpha, beta = _scalar("alpha", alpha), _scalar("beta", beta)
        if x.dtype != dtype or not getattr(x.flags, "aligned", True):
            x = x.astype(dtype)
        if out is None:
            out = xp.empty(_resized(x.shape, axis, self._rows), dtype)
        y = xp.asarray(out)  # A subclass, such as a memmap, as a plain array on the same memory.
        if axis == x.ndim - 1:  # The vectors become the columns of blocks.
            x, y = (a.swapaxes(-1, -2) if a.ndim > 1 else a[:, None] for a in (x, y))
        for at in np.ndindex(x.shape[:-2]) if y.size else ():
            if np.finfo(dtype).bits > 64:  # No kernel computes in extended precision.
                _combine(y[at], self._view.of(self._pair.product.matrix) @ x[at], alpha, beta)
            elif self.dtype.kind != "c" and complex in (type(alpha), type(beta)):
                _combine(y[at], self._multiply_block(x[at], None, 1.0, 0.0), alpha, beta)
            else:
                self._multiply_block(x[at], y[at], alpha, beta)
        return out

    def _multiply_block(self, x: Any, y: Any, alpha: complex, beta: complex) -> Any:
        run = self._pair.block_run(self._view, x.dtype, x.shape[1], x.strides[0] < x.strides[1])
        y = self._empty((self._rows, x.shape[1]), x.dtype, run.order) if y is None else y
        run.multiply(x, y, alpha, beta)
        return y

    def __repr__(self) -> str:
        rows, columns = self.shape
        return f"<{rows}x{columns} sparsepath operator of {self.dtype} on {self.device}>"


def _scalar(name: str, value: Any) -> complex:
    """A Python float or complex, which does not widen the result's dtype."""
    if not isinstance(value, numbers.Number) and getattr(value, "shape", None) != ():
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    number = complex(value)
    return number if number.imag else number.real


def _check_out(xp: Any, out: Any, x: Any, shape: tuple[int, ...], dtype: np.dtype) -> None:
    if not isinstance(out, xp.ndarray):
        raise TypeError(f"out must be a {xp.__name__} array, not {type(out).__name__}")
    if out.shape != shape or out.dtype != dtype:
        raise ValueError(
            f"out must have shape {shape} and dtype {dtype}, not {out.shape} and {out.dtype}"
        )
    if not getattr(out.flags, "writeable", True):
        raise ValueError("out is read-only")
    if xp.may_share_memory(x, out) and xp.shares_memory(x, out):
        raise ValueError("out overlaps x")


def _resized(shape: tuple[int, ...], axis: int, size: int) -> tuple[int, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _combine(out: Any, product: Any, alpha: complex, beta: complex) -> None:
    out[...] = alpha * product + beta * out if beta else alpha * product


def to_scipy(matrix: Any) -> Any:
    return matrix.get() if is_cupy(matrix) and hasattr(matrix, "nnz") else matrix

"""The operator that `tune` and `build` return."""

import numbers
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator

from sparsepath.graph import Plan
from sparsepath.layout.parts import Variant
from sparsepath.product import Pair
from sparsepath.system.threads import copy_into
from sparsepath.tuner.records import Result

BLOCK_REALS = 8
"""`op @ X` takes up to this many real columns, or half as many complex ones, in one pass."""


class Operator(LinearOperator):
    """y = A x on generated kernels. It holds its own copy of the matrix."""

    def __init__(self, pair: Pair, view: int = 0) -> None:
        matrix = pair.product.matrix
        super().__init__(matrix.dtype.name, matrix.shape[::-1] if view & 2 else matrix.shape)
        self._pair, self._view, self._runs = pair, view, pair.runs
        self._empty, self._rows = pair.backend.xp.empty, self.shape[0]

    @property
    def plan(self) -> Plan:
        return self._pair.side(self._view)[0].plan

    @property
    def result(self) -> Result | None:
        """What the search measured. None for an operator that `build` made."""
        return self._pair.side(self._view)[0].result

    @property
    def device(self) -> str:
        return self._pair.backend.device.kind

    @property
    def nbytes(self) -> int:
        """The size of the arrays that a product reads."""
        return self._pair.side(self._view)[0].resident.layout.nbytes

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
        if isinstance(x, LinearOperator) or np.isscalar(x):
            return super().__matmul__(x)
        return self._multiply(x)

    def dot(self, x: Any) -> Any:
        return super().dot(x) if isinstance(x, LinearOperator) or np.isscalar(x) else self @ x

    def matmat(self, X: Any, out: Any = None, alpha: Any = 1.0, beta: Any = 0.0) -> Any:
        """Like `matvec`, for the columns of X."""
        if np.ndim(X) != 2:
            raise ValueError(f"X must have two dimensions, not {np.ndim(X)}")
        return self._multiply(X, out, alpha, beta)

    def rmatvec(self, x: Any, out: Any = None, alpha: Any = 1.0, beta: Any = 0.0) -> Any:
        """Like `matvec`, with the conjugate transpose."""
        y = self._empty(self.shape[1], self.dtype) if out is None and not beta else out
        if self._runs[self._view ^ 3](x, y, alpha, beta):
            return y
        return self._adjoint().matvec(x, out, alpha, beta)

    def rmatmat(self, X: Any) -> Any:
        return self._adjoint().matmat(X)

    _matvec, _matmat, _rmatvec, _rmatmat = matvec, matmat, rmatvec, rmatmat

    def _transpose(self) -> "Operator":
        return type(self)(self._pair, self._view ^ 2)

    def _adjoint(self) -> "Operator":
        return type(self)(self._pair, self._view ^ 3)

    def update_values(self, matrix: Any) -> None:
        """Take new values on the same pattern, or on a subset of it, without a search.

        `op.T` and `op.H` follow. If it raises, nothing has changed. No product may be running.
        """
        matrix = to_scipy(matrix)
        if sp.issparse(matrix):
            matrix = matrix.T if self._view & 2 else matrix
            matrix = matrix.conj() if self._view & 1 else matrix
        self._pair.update(matrix)

    def _checked(
        self, xp: Any, x: Any, out: Any, alpha: Any, beta: Any, vector: bool
    ) -> tuple[Any, np.dtype]:
        """x as an array, and the dtype of the result. Raises if the arguments do not fit."""
        if sp.issparse(x):
            raise TypeError("the operator multiplies dense arrays: pass x.toarray()")
        x = xp.asarray(x)
        rows, columns = self.shape
        if x.shape[:1] != (columns,) or x.ndim > 2 or (vector and x.shape[1:] not in ((), (1,))):
            raise ValueError(f"dimension mismatch: shape {self.shape} times shape {x.shape}")
        if x.dtype.kind not in "biufc":
            raise TypeError(f"x must hold numbers, not {x.dtype}")
        dtype = np.result_type(self.dtype, x.dtype, _scalar("alpha", alpha), _scalar("beta", beta))
        if out is not None:
            _check_out(xp, out, x, (rows, *x.shape[1:]), dtype)
        elif beta:
            raise ValueError("beta needs out: it scales what out holds")
        return x, dtype

    def _multiply(
        self, x: Any, out: Any = None, alpha: Any = 1.0, beta: Any = 0.0, vector: bool = False
    ) -> Any:
        """Check and convert whatever a kernel does not take as it is."""
        xp, (rows, columns) = self._pair.backend.xp, self.shape
        x, dtype = self._checked(xp, x, out, alpha, beta, vector)
        alpha, beta = _scalar("alpha", alpha), _scalar("beta", beta)
        out = xp.empty((rows, *x.shape[1:]), dtype) if out is None else out
        if np.finfo(dtype).bits > 64:  # No kernel computes in extended precision.
            matrix = self._pair.product.matrix
            matrix = matrix.T if self._view & 2 else matrix
            return _combine(out, (matrix.conj() if self._view & 1 else matrix) @ x, alpha, beta)
        if self.dtype.kind != "c" and complex in (type(alpha), type(beta)):
            return _combine(out, self._multiply(x), alpha, beta)
        count = x.shape[1] if x.ndim == 2 else 1
        x, y = x.reshape(columns, count), out[:, None] if out.ndim == 1 else out
        most = BLOCK_REALS // (2 if dtype.kind == "c" else 1)
        for at in range(0, count, most):
            self._multiply_block(x[:, at : at + most], y[:, at : at + most], alpha, beta)
        return out

    def _multiply_block(self, x: Any, y: Any, alpha: complex, beta: complex) -> None:
        """A real matrix takes a complex column as two real ones."""
        xp, count = self._pair.backend.xp, x.shape[1]
        width, dtype = 1 << (count - 1).bit_length(), np.dtype(y.dtype.name)
        # CuPy's current stream belongs to the calling thread.
        threads = self._pair.backend.device.threads if xp is np else 1

        def packed(block: Any, copy: bool) -> Any:
            aligned = getattr(block.flags, "aligned", True)
            if count == width and block.dtype == dtype and block.flags.c_contiguous and aligned:
                return block
            result = (xp.empty if count == width else xp.zeros)((len(block), width), dtype)
            if copy:
                copy_into(result[:, :count], block, threads)
            return result

        kernel_dtype = dtype if self.dtype.kind == "c" else np.dtype(np.finfo(dtype).dtype.name)
        variant = Variant(kernel_dtype, width * dtype.itemsize // kernel_dtype.itemsize)
        target = packed(y, copy=bool(beta))
        flat_x, flat_y = (a.reshape(-1).view(kernel_dtype) for a in (packed(x, True), target))
        if not self._pair.kernel(self._view, variant)(flat_x, flat_y, alpha, beta):
            raise ValueError("x and out must be arrays on the operator's device")
        if target is not y:
            copy_into(y, target[:, :count], threads)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator_for, (self._pair, self._view)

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


def _combine(out: Any, product: Any, alpha: complex, beta: complex) -> Any:
    out[...] = alpha * product + beta * out if beta else alpha * product
    return out


def is_cupy(value: Any) -> bool:
    return type(value).__module__.startswith("cupy")


def to_scipy(matrix: Any) -> Any:
    return matrix.get() if is_cupy(matrix) and hasattr(matrix, "nnz") else matrix


def operator_for(pair: Pair, view: int = 0) -> Operator:
    if pair.backend.device.kind == "cpu":
        return Operator(pair, view)
    from sparsepath.cuda_operator import CudaOperator

    return CudaOperator(pair, view)

"""The operator on a GPU, which is both SciPy's and CuPy's kind of `LinearOperator`."""

import functools
import numbers
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from cupyx.scipy.sparse.linalg import LinearOperator as CupyOperator
from scipy.sparse.linalg import LinearOperator as ScipyOperator

from sparsepath.operator.base import Operator
from sparsepath.system.arguments import is_cupy

DLPACK_CUDA = (2, 13)
"""DLPack's device types for a GPU's own memory and for managed memory."""


class EitherKind(ScipyOperator, CupyOperator):
    """SciPy's sums and multiples of operators refuse CuPy arrays, and CuPy's refuse NumPy's.

    Those of this class take both, and are of this class again.
    """

    def dot(self, x: Any) -> Any:
        if np.isscalar(x):
            return Combination([(x, [self])], self.shape, self.dtype)
        if not _is_operator(x):
            return self @ x
        if self.shape[1] != x.shape[0]:
            raise ValueError(f"cannot multiply {self} and {x}: shape mismatch")
        return Combination([(1, [self, x])], (self.shape[0], x.shape[1]), self.dtype)

    def __rmul__(self, x: Any) -> Any:
        if np.isscalar(x):
            return self.dot(x)
        if _is_operator(x):
            return self.T.dot(x.T).T
        x = _on_either_side(x)
        return (self.T @ x.T).T if x.ndim < 3 else (self.T @ x.swapaxes(-1, -2)).swapaxes(-1, -2)

    def __truediv__(self, divisor: Any) -> Any:
        return self.dot(1 / divisor) if isinstance(divisor, numbers.Complex) else NotImplemented

    def __neg__(self) -> Any:
        return self.dot(-1)

    def __add__(self, other: Any) -> Any:
        if not _is_operator(other):
            return NotImplemented
        if self.shape != other.shape:
            raise ValueError(f"cannot add {self} and {other}: shape mismatch")
        return Combination([(1, [self]), (1, [other])], self.shape, self.dtype)

    def __pow__(self, power: Any) -> Any:
        if self.shape[0] != self.shape[1] or operator.index(power) < 0:
            raise ValueError("a power needs a square operator and an exponent of 0 or more")
        return Combination([(1, [self] * power)], self.shape, self.dtype)


class Combination(EitherKind):
    """A sum of terms, each a number times a chain of operators."""

    def __init__(
        self, terms: Sequence[tuple[Any, Sequence[Any]]], shape: tuple[int, int], dtype: np.dtype
    ) -> None:
        dtypes = (link.dtype for _, chain in terms for link in chain)
        super().__init__(np.result_type(dtype, *dtypes, *(factor for factor, _ in terms)), shape)
        self._terms = terms

    def __matmul__(self, x: Any) -> Any:
        if _is_operator(x) or np.isscalar(x):
            return super().__matmul__(x)
        x = _on_either_side(x)
        products = (
            factor * functools.reduce(lambda vector, link: link @ vector, chain[::-1], x)
            for factor, chain in self._terms
        )
        return functools.reduce(operator.add, products)

    def rmatvec(self, x: Any) -> Any:
        return self.H @ x

    matvec = matmat = _matvec = _matmat = __matmul__
    rmatmat = _rmatvec = _rmatmat = rmatvec

    def _transpose(self) -> Combination:
        terms = [(factor, [link.T for link in chain[::-1]]) for factor, chain in self._terms]
        return Combination(terms, self.shape[::-1], self.dtype)

    def _adjoint(self) -> Combination:
        terms = [(f.conjugate(), [link.H for link in chain[::-1]]) for f, chain in self._terms]
        return Combination(terms, self.shape[::-1], self.dtype)


class CudaOperator(Operator, EitherKind):
    """Device arrays are used where they are, on the current stream. A NumPy x gets a NumPy y."""

    def dot(self, x: Any) -> Any:
        return EitherKind.dot(self, x)

    def _multiply(
        self, x: Any, out: Any = None, alpha: Any = 1.0, beta: Any = 0.0, vector: bool = False
    ) -> Any:
        if _is_operator(x):
            return self.dot(x)
        backend = self._pair.backend
        with backend.entered():
            if _is_on_device(x):
                x, target = (_on_either_side(a) if _is_on_device(a) else a for a in (x, out))
                result = super()._multiply(x, target, alpha, beta, vector)
                return result if out is None else out
            x, dtype, _ = self._checked(np, x, out, alpha, beta, vector)
            x = backend.to_device(x.astype(dtype, copy=False))
            staged = backend.to_device(out) if beta else None
            result = super()._multiply(x, staged, alpha, beta, vector).get()
        if out is None:
            return result
        out[...] = result
        return out


def _is_operator(value: Any) -> bool:
    return isinstance(value, ScipyOperator | CupyOperator)


def _is_on_device(array: Any) -> bool:
    return hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in DLPACK_CUDA


def _on_either_side(x: Any) -> Any:
    """A CuPy array for anything on a GPU, and a NumPy array for the rest."""
    import cupy

    return x if is_cupy(x) else cupy.from_dlpack(x) if _is_on_device(x) else np.asarray(x)

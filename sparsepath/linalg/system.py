"""A linear system as a solver sees it: checked arguments, its vectors, and steps on them."""

import functools
import importlib
import math
from collections.abc import Callable
from typing import Any, ParamSpec

import numpy as np
import scipy.sparse as sp

from sparsepath.accelerated.ledger import PROCESS
from sparsepath.linalg.forecast import Forecast
from sparsepath.linalg.products import ClimbingProduct, FixedProduct
from sparsepath.linalg.steps import Identity, Step
from sparsepath.linalg.vectors import Vectors
from sparsepath.system.arguments import is_cupy, is_operator
from sparsepath.system.memory import Array

Solution = tuple[Array, int]
Parameters = ParamSpec("Parameters")
SAFE_EXPONENTS = 0.4
"""The share of a dtype's exponents in which squares, and sums of many, stay in its range."""


def solver[**Parameters](solve: Callable[Parameters, Solution]) -> Callable[Parameters, Solution]:
    """Pass what has no CPU kernel to the solver of the same name in SciPy or CuPy."""

    @functools.wraps(solve)
    def dispatch(*arguments: Parameters.args, **options: Parameters.kwargs) -> Solution:
        A: Any = arguments[0] if arguments else options.get("A")
        if sp.issparse(A) or (is_operator(A) and A.device == "cpu"):
            try:
                return solve(*arguments, **options)
            finally:
                PROCESS.foreseen = 0.0
        on_cuda = is_operator(A) or is_cupy(A)
        library = importlib.import_module(("cupyx." if on_cuda else "") + "scipy.sparse.linalg")
        return getattr(library, solve.__name__)(*arguments, **options)

    return dispatch


class System:
    """A x = b, with x as it stands and a vector r for its residual.

    M is either the `diagonal`, which steps multiply by, or is called by `precondition`.
    """

    def __init__(
        self, A: Any, b: Any, x0: Any, M: Any, rtol: float, atol: float, maxiter: int | None
    ) -> None:
        if A.ndim != 2 or A.shape[0] != A.shape[1]:
            raise ValueError(f"expected square matrix, but got shape {A.shape}")
        if atol is None or isinstance(atol, str) or atol < 0:
            raise ValueError(f"atol must be a real, non-negative number, not {atol!r}")
        self.length = A.shape[0]
        b = self._checked("b", b)
        types = (each if each.char in "fdFD" else "d" for each in (A.dtype, b.dtype))
        self.dtype = np.dtype(np.result_type(*types).char)
        self.maxiter = 10 * self.length if maxiter is None else maxiter
        self.forecast = Forecast(self.length)
        self.vectors = vectors = Vectors(self.length, self.dtype)
        self._product = (
            FixedProduct(A, vectors)
            if is_operator(A)
            else ClimbingProduct(A, vectors, self.forecast)
        )
        self.multiply = self._product.multiply
        """`multiply(x, y)` writes A x to y."""
        (self.x,), (self.r,) = vectors.new(1), vectors.new(1)  # x is returned, so it lies apart.
        self._take_preconditioner(M, A.shape)
        self._b, self._scale = b.astype(self.dtype, copy=False), 1.0
        self._take_guess(x0)
        self.b_norm = _norm(self._b)
        self._keep_squares_in_range()
        self.tolerance = max(float(atol) * self._scale, float(rtol) * float(self.b_norm))
        self.forecast.tolerance, self.forecast.most_products = self.tolerance, self.maxiter
        if self.b_norm == 0:
            self.x[:] = 0

    def _checked(self, name: str, vector: Any) -> Array:
        vector, rows = np.asarray(vector), self.length
        if vector.shape not in ((rows,), (rows, 1)):
            raise ValueError(f"shapes of A {rows, rows} and {name} {vector.shape} are incompatible")
        return vector.ravel()

    def _take_preconditioner(self, M: Any, shape: tuple[int, int]) -> None:
        self.diagonal: Any = Identity()
        self._call_preconditioner = None
        if M is None:
            return
        if _is_diagonal(M) and np.can_cast(M.dtype, self.dtype, "same_kind"):
            if M.shape == shape:
                (self.diagonal,) = self.vectors.new(1)
                self.diagonal[:] = self.vectors.to_own(M.diagonal())
        else:
            M = importlib.import_module("scipy.sparse.linalg").aslinearoperator(M)
            self._call_preconditioner = M.matvec
        if M.shape != shape:
            raise ValueError("matrix and preconditioner have different shapes")

    def _take_guess(self, x0: Any) -> None:
        if isinstance(x0, str):
            if x0 != "Mb":
                raise ValueError(f'x0 must be a vector or "Mb", not {x0!r}')
            self.x[:] = self.diagonal * self.vectors.to_own(self._b)
            self.precondition(self.x, self.x)
        elif x0 is None:
            self.x[:] = 0
        else:
            self.x[:] = self.vectors.to_own(self._checked("x0", np.asarray(x0, self.dtype)))

    def _keep_squares_in_range(self) -> None:
        """Scale b and x by a power of two if squares of b would underflow or overflow."""
        limits = np.finfo(self.dtype)
        if 1 / (safe := float(limits.max) ** SAFE_EXPONENTS) < self.b_norm < safe:
            return
        exponent = math.frexp(np.abs(self._b).max(initial=0))[1]
        self._scale = 2.0 ** -max(limits.minexp, min(exponent, -limits.minexp))
        self._b = self._b * self._scale
        self.x *= self._scale
        self.b_norm = _norm(self._b)

    @property
    def calls_preconditioner(self) -> bool:
        return self._call_preconditioner is not None

    def step(self, function: Callable[..., Any], *operands: Any) -> Step:
        self._product.add(step := Step(function, [*operands]))
        return step

    def has_converged(self, residual: Any) -> bool:
        self.forecast.residual = residual
        return residual < self.tolerance

    def precondition(self, source: Array, target: Array) -> None:
        """target = M source, unless M is the diagonal."""
        if self._call_preconditioner:
            result = self._call_preconditioner(self.vectors.to_users(source))
            np.copyto(target, self.vectors.to_own(result))

    def residual(self) -> Any:
        """Set r = b - A x, and return its norm."""
        if not self.x.any():
            self.load_b()
            return self.b_norm
        self.multiply(self.x, self.r)
        return _norm(np.subtract(self.vectors.to_own(self._b), self.r, out=self.r))

    def load_b(self) -> None:
        """Set r = b."""
        self.r[:] = self.vectors.to_own(self._b)

    def iterate(self) -> Array:
        """x as the user sees it. As in SciPy, later iterations may overwrite it."""
        x = self.vectors.to_users(self.x)
        return x if self._scale == 1 else x / self._scale

    def end(self, info: int) -> Solution:
        return self.iterate(), info


def _norm(vector: Array) -> np.float64:
    """BLAS would wake its threads, and its bits depend on their number."""
    reals = vector.view(vector.real.dtype)
    return np.sqrt(np.einsum("i,i", reals, reals, dtype=np.float64))


def _is_diagonal(M: Any) -> bool:
    if not sp.issparse(M) or M.ndim != 2:
        return False
    if M.format == "dia":
        return not M.offsets.any()
    return M.nnz <= M.shape[0] and np.array_equal(*M.tocoo().coords)

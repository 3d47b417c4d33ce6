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
from sparsepath.linalg.products import ClimbingProduct, FixedProduct, is_operator
from sparsepath.linalg.steps import Identity, Step, new_vectors
from sparsepath.system.memory import Array

Solution = tuple[Array, int]
Parameters = ParamSpec("Parameters")
SAFE_EXPONENTS = 0.4
"""The share of a dtype's exponents in which squares, and sums of many, stay in its range."""


def solver(solve: Callable[Parameters, Solution]) -> Callable[Parameters, Solution]:
    """Pass what has no CPU kernel to the solver of the same name in SciPy or CuPy."""

    @functools.wraps(solve)
    def dispatch(*arguments: Parameters.args, **options: Parameters.kwargs) -> Solution:
        A: Any = arguments[0] if arguments else options.get("A")
        if sp.issparse(A) or (is_operator(A) and A.device == "cpu"):
            try:
                return solve(*arguments, **options)
            finally:
                PROCESS.foreseen = 0.0
        on_cuda = is_operator(A) or type(A).__module__.startswith("cupy")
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
        self.dtype = np.result_type(*(t if t.char in "fdFD" else "d" for t in (A.dtype, b.dtype)))
        self.maxiter = 10 * self.length if maxiter is None else maxiter
        self.forecast = Forecast(self.length)
        self._product = (
            FixedProduct(A, self.dtype)
            if is_operator(A)
            else ClimbingProduct(A, self.dtype, self.forecast)
        )
        self.multiply = self._product.multiply
        """`multiply(x, y)` writes A x to y."""
        (self.x,), (self.r,) = self.vectors(1), self.vectors(1)  # x is returned, so it lies apart.
        self._take_preconditioner(M, A.shape)
        self.b, self._scale = b.astype(self.dtype, copy=False), 1.0
        self._take_guess(x0)
        self.b_norm = _norm(self.b)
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
                (self.diagonal,) = self.vectors(1)
                self.diagonal[:] = M.diagonal()
        else:
            M = importlib.import_module("scipy.sparse.linalg").aslinearoperator(M)
            self._call_preconditioner = M.matvec
        if M.shape != shape:
            raise ValueError("matrix and preconditioner have different shapes")

    def _take_guess(self, x0: Any) -> None:
        if isinstance(x0, str):
            if x0 != "Mb":
                raise ValueError(f'x0 must be a vector or "Mb", not {x0!r}')
            self.x[:] = self.diagonal * self.b
            self.precondition(self.x, self.x)
        else:
            self.x[:] = 0 if x0 is None else self._checked("x0", x0)

    def _keep_squares_in_range(self) -> None:
        """Scale b and x by a power of two if squares of b would underflow or overflow."""
        limits = np.finfo(self.dtype)
        if 1 / (safe := float(limits.max) ** SAFE_EXPONENTS) < self.b_norm < safe:
            return
        exponent = math.frexp(np.abs(self.b).max(initial=0))[1]
        self._scale = 2.0 ** -max(limits.minexp, min(exponent, -limits.minexp))
        self.b = self.b * self._scale
        self.x *= self._scale
        self.b_norm = _norm(self.b)

    @property
    def calls_preconditioner(self) -> bool:
        return self._call_preconditioner is not None

    def vectors(self, count: int) -> Array:
        """Uninitialised, as the rows of an array."""
        return new_vectors(count, self.length, self.dtype)

    def step(self, function: Callable[..., Any], *operands: Any) -> Step:
        self._product.add(step := Step(function, operands))
        return step

    def has_converged(self, residual: Any) -> bool:
        self.forecast.residual = residual
        return residual < self.tolerance

    def precondition(self, source: Array, target: Array) -> None:
        """target = M source, unless M is the diagonal."""
        if self._call_preconditioner:
            np.copyto(target, self._call_preconditioner(source))

    def residual(self) -> Any:
        """Set r = b - A x, and return its norm."""
        if self.x.any():
            self.multiply(self.x, self.r)
            return _norm(np.subtract(self.b, self.r, out=self.r))
        self.r[:] = self.b
        return self.b_norm

    def iterate(self) -> Array:
        """x for a callback. As in SciPy, later iterations may overwrite it."""
        return self.x if self._scale == 1 else self.x / self._scale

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

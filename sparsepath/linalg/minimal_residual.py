"""Restarted GMRES with M on the left, for general square matrices."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from sparsepath.linalg.arnoldi import Arnoldi, LeastSquares
from sparsepath.linalg.system import Solution, System, solver

DEFAULT_RESTART = 20
TIGHTEN, LOOSEN = 0.25, 1.5
"""SciPy's factors on the tolerance of M r, after a cycle that met it in vain or did not meet it."""


@solver
def gmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    restart: int | None = None,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callable[[Any], Any] | None = None,
    callback_type: str | None = None,
) -> Solution:
    """Solve A x = b as `scipy.sparse.linalg.gmres` does, and return x and info."""
    kind = _callback_kind(callback, callback_type)
    system = System(A, b, x0, M, rtol, atol, maxiter)
    if system.b_norm == 0:
        return system.end(0)
    restart = min(DEFAULT_RESTART if restart is None else restart, system.length)
    if min(restart, system.maxiter) < 1:
        raise ValueError("restart and maxiter must be at least 1")
    forecast = system.forecast
    forecast.most_products *= 1 if kind == "legacy" else restart
    arnoldi, eps = Arnoldi(system, restart), np.finfo(system.dtype).eps
    tolerance, strictness, iterations = system.tolerance, 1.0, 0
    system.load_b()
    inner_tolerance = arnoldi.start() * min(strictness, tolerance / system.b_norm)
    if system.residual() < tolerance:
        return system.end(0)

    for _ in range(system.maxiter):
        small = LeastSquares(arnoldi.start())
        for _ in range(restart):
            column, below = arnoldi.extend()
            inner_residual, breakdown = small.add(column, below), below == 0
            forecast.residual, forecast.tolerance = inner_residual, inner_tolerance
            iterations += 1
            if callback and kind != "x":
                callback(inner_residual / system.b_norm)
            exhausted = kind == "legacy" and iterations == system.maxiter
            if inner_residual <= inner_tolerance or breakdown or exhausted:
                break
        arnoldi.add_to(system.x, small.solve())
        residual = system.residual()
        if callback and kind == "x":
            callback(system.iterate())
        if residual <= tolerance and np.isfinite(residual):
            return system.end(0)
        if breakdown or exhausted:
            break
        factor = TIGHTEN if inner_residual <= inner_tolerance else LOOSEN
        strictness = min(1.0, max(eps, factor * strictness))
        inner_tolerance = inner_residual * min(strictness, tolerance / residual)
    return system.end(system.maxiter)


def _callback_kind(callback: Any, callback_type: str | None) -> str | None:
    """With "legacy", maxiter counts inner iterations in place of cycles."""
    if callback_type not in (None, "x", "pr_norm", "legacy"):
        raise ValueError(f"Unknown callback_type: {callback_type!r}")
    if callback is not None and callback_type is None:
        message = (
            "gmres was called without specifying `callback_type`. As in SciPy, it is 'legacy'."
        )
        warnings.warn(message, DeprecationWarning, stacklevel=4)
    return None if callback is None else callback_type or "legacy"

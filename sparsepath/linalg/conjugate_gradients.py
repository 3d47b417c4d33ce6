"""Conjugate gradients, for Hermitian positive definite matrices."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sparsepath.linalg.steps import Vector, dot, squared_norm
from sparsepath.linalg.system import Solution, System, solver


def _update_residual(r: Vector, q: Vector, diagonal: Vector, alpha: Any) -> Any:
    r -= alpha * q
    return squared_norm(r), dot(r, diagonal * r)


def _advance(x: Vector, p: Vector, z: Vector, diagonal: Vector, alpha: Any, beta: Any) -> None:
    x += alpha * p
    p *= beta
    p += diagonal * z


@solver
def cg(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callable[[Any], Any] | None = None,
) -> Solution:
    """Solve A x = b as `scipy.sparse.linalg.cg` does, and return x and info."""
    system = System(A, b, x0, M, rtol, atol, maxiter)
    if system.b_norm == 0 or system.residual() < system.tolerance:
        return system.end(0)
    x, r, diagonal = system.x, system.r, system.diagonal
    p, q = system.vectors.new(2)
    p[:] = q[:] = 0
    z = q if system.calls_preconditioner else r  # q is free whenever M r is needed.
    curvature, r_dot_z = system.step(dot, p, q), system.step(dot, r, z)
    update_residual = system.step(_update_residual, r, q, diagonal)
    advance = system.step(_advance, x, p, z, diagonal)

    def preconditioned(rho: Any) -> Any:
        """r . M r, where `rho` is the same for the diagonal."""
        if z is r:
            return rho
        system.precondition(r, z)
        return r_dot_z.run()

    rho = preconditioned(update_residual.run(0)[1])
    advance.run(0, 0)
    for iteration in range(1, system.maxiter + 1):
        system.multiply(p, q)
        alpha = rho / curvature.run()
        squared_residual, next_rho = update_residual.run(alpha)
        converged = system.has_converged(np.sqrt(squared_residual))
        next_rho = 0 if converged else preconditioned(next_rho)
        advance.run(alpha, next_rho / rho)
        rho = next_rho
        if callback:
            callback(system.iterate())
        if converged and iteration < system.maxiter:  # SciPy tests only before an iteration.
            return system.end(0)
    return system.end(system.maxiter)

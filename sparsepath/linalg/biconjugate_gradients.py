"""BiCGSTAB, for general square matrices. A name that ends in `_hat` is M times the vector."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sparsepath.linalg.steps import Vector, dot, squared_norm
from sparsepath.linalg.system import Solution, System, solver

RHO_BREAKDOWN, OMEGA_BREAKDOWN = -10, -11
"""SciPy's values of info."""


def _turn(
    p: Vector, p_hat: Vector, r: Vector, v: Vector, diagonal: Vector, beta: Any, omega: Any
) -> None:
    p -= omega * v
    p *= beta
    p += r
    p_hat[:] = diagonal * p


def _first_half(r: Vector, r_hat: Vector, v: Vector, diagonal: Vector, alpha: Any) -> Any:
    r -= alpha * v
    r_hat[:] = diagonal * r
    return squared_norm(r)


def _project(t: Vector, r: Vector) -> Any:
    return dot(t, r), squared_norm(t)


def _second_half(
    x: Vector,
    p_hat: Vector,
    r_hat: Vector,
    r: Vector,
    t: Vector,
    shadow: Vector,
    alpha: Any,
    omega: Any,
) -> Any:
    x += alpha * p_hat
    x += omega * r_hat
    r -= omega * t
    return squared_norm(r), dot(shadow, r)


@solver
def bicgstab(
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
    """Solve A x = b as `scipy.sparse.linalg.bicgstab` does, and return x and info."""
    system = System(A, b, x0, M, rtol, atol, maxiter)
    if system.b_norm == 0 or system.residual() < system.tolerance:
        return system.end(0)
    x, r, diagonal = system.x, system.r, system.diagonal
    p, v, t, shadow = system.vectors.new(4)
    p_hat, r_hat = (p, r) if M is None else system.vectors.new(2)
    p[:] = p_hat[:] = v[:] = t[:] = 0
    shadow[:] = r_hat[:] = r
    turn = system.step(_turn, p, p_hat, r, v, diagonal)
    shadow_dot_v = system.step(dot, shadow, v)
    first_half = system.step(_first_half, r, r_hat, v, diagonal)
    project = system.step(_project, t, r)
    second_half = system.step(_second_half, x, p_hat, r_hat, r, t, shadow)

    system.forecast.most_products *= 2
    negligible = np.finfo(system.dtype).eps ** 2
    squared_residual, rho = second_half.run(0, 0)
    last_rho, alpha, omega = rho, 0, 1
    for _ in range(system.maxiter):
        if system.has_converged(np.sqrt(squared_residual)):
            return system.end(0)
        if abs(rho) < negligible:
            return system.end(RHO_BREAKDOWN)
        if abs(omega) < negligible:
            return system.end(OMEGA_BREAKDOWN)
        turn.run((rho / last_rho) * (alpha / omega), omega)
        system.precondition(p, p_hat)
        system.multiply(p_hat, v)
        if (projection := shadow_dot_v.run()) == 0:
            return system.end(OMEGA_BREAKDOWN)
        alpha, last_rho = rho / projection, rho
        if np.sqrt(first_half.run(alpha)) < system.tolerance:
            second_half.run(alpha, 0)
            return system.end(0)
        system.precondition(r, r_hat)
        system.multiply(r_hat, t)
        t_dot_r, t_dot_t = project.run()
        omega = t_dot_r / t_dot_t
        squared_residual, rho = second_half.run(alpha, omega)
        if callback:
            callback(system.iterate())
    return system.end(system.maxiter)

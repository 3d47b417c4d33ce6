"""The two halves of a GMRES cycle: an orthonormal basis, and the small least-squares problem."""

import math
from typing import Any

import numpy as np

from sparsepath.linalg.steps import Basis, Vector, squared_norm
from sparsepath.linalg.system import System
from sparsepath.system.memory import Array


def _apply_diagonal(w: Vector, diagonal: Vector) -> Any:
    w[:] = diagonal * w
    return squared_norm(w)


def _scale(v: Vector, w: Vector, factor: Any) -> None:
    v[:] = factor * w


def _project(newest: Vector, w: Vector, basis: Basis) -> Any:
    return basis.dots(w, newest)


def _add(w: Vector, basis: Basis) -> Any:
    w += basis.weighted_sum()
    return squared_norm(w)


class Arnoldi:
    """A basis V of the Krylov space of M A, by modified Gram-Schmidt in two passes over V.

    Projecting w on one vector after another gives the same h as solving (I + L) h = V* w, where
    L is the strict lower triangle of V* V. So one pass finds V* w and the newest row of L, and a
    second subtracts V h.
    """

    def __init__(self, system: System, size: int) -> None:
        self._system, self._w = system, system.r
        # A long cycle may end early, so nothing of its size is written before it is needed.
        self._reserved, self._taken = system.vectors.reserve(size), 0
        w, self._basis = self._w, Basis(self._reserved[:, : system.length])
        self._inverse = np.zeros((size, size), system.dtype)
        """Of I + L."""
        self._eps = np.finfo(system.dtype).eps
        first = self._basis.rows[0]
        self._apply_diagonal = system.step(_apply_diagonal, w, system.diagonal)
        self._scale = system.step(_scale, first, w)
        self._project = system.step(_project, first, w, self._basis)
        self._add = system.step(_add, w, self._basis)

    def start(self) -> Any:
        """Begin a basis with M r, in the place of r. Returns its norm."""
        self._system.precondition(self._w, self._w)
        self._norm = np.sqrt(self._apply_diagonal.run())
        self._basis.use(0)
        return self._norm

    def extend(self) -> tuple[list[Any], float]:
        """Add a vector. Returns the Hessenberg matrix's column down to the diagonal, and below.

        The entry below is zero if the space has stopped growing.
        """
        system, basis, w, last = self._system, self._basis, self._w, self._basis.count
        newest, count = basis.rows[last], last + 1
        if last == self._taken:
            system.vectors.take(self._reserved[last:count])
            self._inverse[last, last], self._taken = 1, count
        self._scale.on(newest).run(1 / self._norm)
        system.multiply(newest, w)
        system.precondition(w, w)
        if isinstance(system.diagonal, np.ndarray):
            self._apply_diagonal.run()
        basis.use(count)
        dots = self._project.on(newest).run()
        inverse = self._inverse[:count, :count]
        inverse[last, :last] = -dots[1 : 2 * last : 2].conj() @ inverse[:last, :last]
        column = inverse @ dots[: 2 * count : 2]
        basis.use(count, -column)
        self._norm = np.sqrt(self._add.run())
        is_noise = self._norm <= self._eps * math.sqrt(squared_norm(column))
        return column.tolist(), 0.0 if is_noise else float(self._norm)

    def add_to(self, x: Array, weights: Array) -> None:
        """x += V weights"""
        self._basis.use(len(weights), weights)
        self._add.on(x).run()
        self._add.on(self._w)


class LeastSquares:
    """The y that minimises |H y - norm e1|. Givens rotations keep H triangular as it grows."""

    def __init__(self, norm: Any) -> None:
        self._columns: list[list[Any]] = []
        self._rotations: list[tuple[float, Any]] = []
        self._right = [float(norm)]

    def add(self, column: list[Any], below: float) -> float:
        """Take a column with the entry below its diagonal, and return the least residual."""
        carried = column[0]
        for at, (cosine, sine) in enumerate(self._rotations):
            following = column[at + 1]
            column[at] = cosine * carried + sine * following
            carried = cosine * following - sine.conjugate() * carried
        size = _magnitude(carried)
        length, phase = math.hypot(size, below), carried / size if size else 1.0
        cosine, sine = (size / length, phase * below / length) if length else (1.0, 0.0)
        column[-1] = phase * length
        self._columns.append(column)
        self._rotations.append((cosine, sine))
        right = self._right.pop()
        self._right += cosine * right, -sine.conjugate() * right
        return _magnitude(self._right[-1])

    def solve(self) -> Array:
        """A last column that is singular gets the weight zero."""
        y = self._right[:-1]
        for at, column in reversed([*enumerate(self._columns)]):
            y[at] = weight = y[at] / column[at] if column[at] else 0
            y[:at] = [each - weight * entry for each, entry in zip(y[:at], column, strict=False)]
        return np.array(y)


def _magnitude(number: complex) -> float:
    """Unlike `abs`, it does not raise where a complex number overflows."""
    return math.hypot(number.real, number.imag)

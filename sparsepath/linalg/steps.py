"""A step is one pass over some vectors, which updates them and returns some dot products.

It is written once, as a function of vectors and then of up to two scalars:

    def advance(r, q, alpha):
        r -= alpha * q
        return squared_norm(r)

Called on NumPy's arrays, the function does the work. Called on the symbols of `generator.py`, it
writes a kernel that does. It may use `+`, `-`, `*`, their forms in place, `v[:] =` and this module.
"""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from sparsepath.system.memory import Array

Vector = Any
"""An array, or its symbol."""

GROUP = 4
"""Rows of a basis that a kernel reads side by side."""


def dot(left: Vector, right: Vector) -> Any:
    """The left vector is conjugated."""
    return np.vdot(left, right) if isinstance(left, np.ndarray) else left.dot(right)


def squared_norm(vector: Vector) -> Any:
    return np.vdot(vector, vector).real if isinstance(vector, np.ndarray) else vector.squared_norm()


class Identity:
    """A diagonal of ones, which costs nothing to multiply by."""

    def __mul__(self, vector: Vector) -> Vector:
        return vector


class Basis:
    """Vectors, of which a step sees the first `count`, each with a weight.

    A kernel goes through them a group at a time, and repeats the whole step for each group.
    """

    def __init__(self, rows: Array) -> None:
        self.rows, self.count = rows, 0
        self._weights = np.zeros(len(rows) + GROUP, rows.dtype)
        self.header = np.array([0, rows.ctypes.data, rows.strides[0], self._weights.ctypes.data])
        """What a kernel reads: the count, the first row, the bytes to the next, and the weights."""

    def use(self, count: int, weights: Any = 0) -> None:
        self.header[0] = self.count = count
        self._weights[:count] = weights
        self._weights[count : count + GROUP] = 0

    def dots(self, *vectors: Vector) -> Any:
        """For each row in turn, its dot product with each of the vectors."""
        rows = self.rows[: self.count]
        return np.array([(rows @ vector.conj()).conj() for vector in vectors]).T.ravel()

    def weighted_sum(self) -> Vector:
        return self._weights[: self.count] @ self.rows[: self.count]


class Step:
    """A step on particular vectors. It runs on NumPy until it is given a kernel."""

    def __init__(self, function: Callable[..., Any], operands: list[Any]) -> None:
        self.function, self.operands = function, operands
        self.addresses: Array | None = None
        """Of the operands, where a kernel reads them."""
        self.run: Callable[..., Any] = lambda *scalars: function(*operands, *scalars)

    def before_next_run(self, prepare: Callable[[Step], None]) -> None:
        """The method `prepare` may replace `run`. A step that never runs so needs no kernel."""
        # A cycle of references would keep the vectors in memory after their solve.
        step: Any = weakref.proxy(self)
        method: Any = weakref.WeakMethod(prepare)

        def prepared_run(*scalars: Any) -> Any:
            step.run = run
            method()(step)
            return step.run(*scalars)

        run, self.run = self.run, prepared_run

    def on(self, vector: Array) -> Step:
        """Take this vector as the first operand from now on."""
        self.operands[0] = vector
        if self.addresses is not None:
            self.addresses[0] = vector.ctypes.data
        return self

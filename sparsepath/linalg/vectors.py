"""A solve's vectors. They lie in the order of the product's rows, which a plan may renumber."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sparsepath.system.memory import Array

PADDING_BYTES = 128
"""Vectors end in zeros up to a multiple of two registers, so that kernels need no last round."""


def padded_bytes(length: int, dtype: np.dtype) -> int:
    return -(-length * dtype.itemsize // PADDING_BYTES) * PADDING_BYTES


class Runs(NamedTuple):
    """The parts of a product, each as `run(x, y, alpha, beta)`."""

    product: Any = None
    """On vectors in its own order."""
    to_own: Callable[..., bool] | None = None
    to_users: Callable[..., bool] | None = None


class Vectors:
    def __init__(self, length: int, dtype: np.dtype) -> None:
        self.length, self.dtype = length, dtype
        self._runs = Runs()
        self._blocks: list[Array] = []

    def new(self, count: int) -> Array:
        """Uninitialised vectors, as rows."""
        return self.take(self.reserve(count))

    def reserve(self, count: int) -> Array:
        """Rows with their padding, which cost no memory until they are taken.

        An odd stride spreads them over a cache's sets.
        """
        size = padded_bytes(self.length, self.dtype) | PADDING_BYTES
        memory = np.empty(count * size + PADDING_BYTES, np.uint8)
        shape = count, size // self.dtype.itemsize
        return np.ndarray(shape, self.dtype, memory, -memory.ctypes.data % PADDING_BYTES)

    def take(self, reserved: Array) -> Array:
        reserved[:, self.length :] = 0
        self._blocks.append(reserved[:, : self.length])
        return self._blocks[-1]

    def follow(self, runs: Runs) -> None:
        """Move every vector into the order of another product."""
        to_users, self._runs = self._runs.to_users, runs
        for block in self._blocks if to_users or runs.to_own else ():
            for vector in block:
                vector[:] = self.to_own(self._permuted(to_users, vector))

    def to_own(self, vector: Array) -> Array:
        return self._permuted(self._runs.to_own, vector)

    def to_users(self, vector: Array) -> Array:
        return self._permuted(self._runs.to_users, vector)

    def _permuted(self, run: Callable[..., bool] | None, vector: Array) -> Array:
        if run is None:
            return vector
        if not run(vector, target := np.empty(self.length, self.dtype), 1.0, 0.0):
            np.copyto(source := np.empty_like(target), vector)
            run(source, target, 1.0, 0.0)
        return target

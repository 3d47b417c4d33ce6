"""The state that `op`, `op.T` and `op.H` share: a matrix, and its transpose once that is used."""

import contextlib
import enum
import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsepath.kernels.backend import Backend, Run
from sparsepath.layout.parts import Variant
from sparsepath.matrices.features import value_symmetry
from sparsepath.matrices.tolerance import approximate
from sparsepath.matrices.updates import holds_exactly, values_on_pattern
from sparsepath.matrices.values import same_pattern, transposed, with_values
from sparsepath.product.blocks import BlockRun, block_run
from sparsepath.product.single import Product
from sparsepath.system.memory import Array


class View(enum.IntFlag):
    PLAIN = 0
    CONJUGATED = 1
    TRANSPOSED = 2
    ADJOINT = CONJUGATED | TRANSPOSED

    def of(self, matrix: Any) -> Any:
        """This view of a SciPy matrix. Taking it twice gives the matrix back."""
        matrix = matrix.T if self & View.TRANSPOSED else matrix
        return matrix.conj(copy=False) if self & View.CONJUGATED else matrix


def not_ready(x: Any, y: Any, alpha: Any, beta: Any) -> bool:
    return False


@dataclass(frozen=True)
class Transpose:
    product: Product | None
    """None where the matrix's own product serves."""
    origin: Array
    """For each nonzero of the transpose, the one of the matrix."""
    conjugate: bool = False
    """The matrix is Hermitian, so its transpose is its conjugate."""


class Pair:
    def __init__(self, product: Product, backend: Backend, may_round: bool = False) -> None:
        self.backend, self.dtype, self.shape = backend, product.matrix.dtype, product.matrix.shape
        self.may_round = may_round
        """The user chose the dtype, so new values may be rounded to it."""
        self.runs: list[Run] = [not_ready] * (View.ADJOINT + 1)
        """For each view, the kernel for one vector of the matrix's dtype, once it is compiled."""
        self._block_runs: dict[tuple[View, np.dtype, int, bool], BlockRun] = {}
        self._product = product
        self._transpose: Transpose | None = None
        self._locks: dict[int, Any] = {}
        self._unfinished_update: Callable[[], None] | None = None
        self.kernel(View.PLAIN, Variant(self.dtype))

    @contextlib.contextmanager
    def _settled(self) -> Iterator[None]:
        """The state to oneself, with an update that an interrupt or a fork cut short completed.

        Each process has its own lock, because a fork copies a lock but not its holder.
        """
        with self._locks.setdefault(os.getpid(), threading.RLock()), self.backend.entered():
            if self._unfinished_update:
                self._unfinished_update()
                self._unfinished_update = None
            yield

    @property
    def product(self) -> Product:
        return self.side(View.PLAIN)[0]

    def products(self) -> list[Product]:
        """The matrix's product, and the transpose's if it has one of its own."""
        with self._settled():
            mirror = self._transpose and self._transpose.product
            return [self._product, mirror] if mirror else [self._product]

    def side(self, view: View) -> tuple[Product, bool]:
        """The product that computes a view, and whether it must conjugate its values."""
        conjugate = bool(view & View.CONJUGATED)
        with self._settled():
            if not view & View.TRANSPOSED:
                return self._product, conjugate
            transpose = self.add_transpose(self._product.predict_like)
            return transpose.product or self._product, conjugate != transpose.conjugate

    def kernel(self, view: View, variant: Variant) -> Run:
        with self._settled():
            product, conjugate = self.side(view)
            run = product.kernel(replace(variant, conjugate=conjugate and variant.is_complex))
            if variant == Variant(self.dtype):
                self.runs[view] = run
            return run

    def block_run(self, view: View, dtype: np.dtype, count: int, in_column_order: bool) -> BlockRun:
        key = view, dtype, count, in_column_order
        if found := self._block_runs.get(key):
            return found
        with self._settled():
            product, conjugate = self.side(view)
            variant = Variant(np.dtype(dtype.name), count, conjugate and self.dtype.kind == "c")
            if variant.vectors == 1 and dtype == self.dtype:
                self.kernel(view, Variant(self.dtype))  # The next vector takes the short way.
            self._block_runs[key] = block_run(product, self.backend, variant, in_column_order)
            return self._block_runs[key]

    def add_transpose(self, make: Callable[[sp.csr_array, Backend], Product]) -> Transpose:
        with self._settled():
            if self._transpose is None:
                matrix = self._product.matrix
                mirror, origin = transposed(matrix)
                if same_pattern(matrix, mirror):
                    self._transpose = _reused(matrix.data, mirror.data, origin)
                self._transpose = self._transpose or Transpose(make(mirror, self.backend), origin)
            return self._transpose

    def update(self, matrix: Any) -> None:
        """However this ends, all views have the old values or all have the new ones."""
        with self._settled():
            finish = self._prepare(matrix)
            self.runs[:] = [not_ready] * len(self.runs)
            self._block_runs.clear()
            try:
                self._unfinished_update = finish
                self.kernel(View.PLAIN, Variant(self.dtype))
            finally:  # After an interrupt, finish while the caller's values are still the same.
                self.kernel(View.PLAIN, Variant(self.dtype))

    def _prepare(self, matrix: Any) -> Callable[[], None]:
        """All of an update that can fail. The result completes it, and may be called again."""
        values = values_on_pattern(self._product.matrix, matrix, self.backend.device.host_threads)
        if not (self.may_round or holds_exactly(self.dtype, matrix)):
            raise ValueError(
                f"the operator's {self.dtype} would round these {matrix.dtype} values: "
                "convert them first, or pass dtype= to tune"
            )
        if tolerance := self._product.tolerance:
            values = approximate(with_values(self._product.matrix, values), tolerance).data
        product, write = self._product.prepare(values, self.backend)
        writes, transpose = [write], self._transpose
        if transpose and transpose.product:
            mirror, write = transpose.product.prepare(values[transpose.origin], self.backend)
            writes, transpose = [*writes, write], Transpose(mirror, transpose.origin)
        elif transpose:  # If the symmetry is gone, the transpose is built when it is next used.
            transpose = _reused(values, values[transpose.origin], transpose.origin)

        def finish() -> None:
            for write in writes:
                write()
            self._product, self._transpose = product, transpose

        return finish


def _reused(values: Array, mirrored: Array, origin: Array) -> Transpose | None:
    kind = value_symmetry(values, mirrored)
    return None if kind == "general" else Transpose(None, origin, conjugate=kind == "hermitian")

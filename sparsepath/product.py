"""The state behind an operator: a matrix on its device, and its transpose once that is used."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsepath.graph import Plan
from sparsepath.kernels.backend import Backend, Resident, Run
from sparsepath.kernels.devices import backend_for
from sparsepath.layout.lowering import lower
from sparsepath.layout.partitioner import Partitioner
from sparsepath.layout.parts import Variant
from sparsepath.layout.slots import prepare_values
from sparsepath.matrices.canonical import canonical
from sparsepath.matrices.features import value_symmetry
from sparsepath.matrices.values import same_pattern, transposed, with_values
from sparsepath.strategies import MisfitError
from sparsepath.system.memory import Array
from sparsepath.system.threads import copy_into, default_threads
from sparsepath.tuner.records import Result


def not_ready(x: Any, y: Any, alpha: Any, beta: Any) -> bool:
    return False


class Product:
    """One layout of a canonical matrix, and the kernels that have been compiled for it."""

    def __init__(
        self,
        matrix: sp.csr_array,
        resident: Resident,
        run: Run | None = None,
        result: Result | Callable[[], Result] | None = None,
    ) -> None:
        self.matrix, self.resident, self._result = matrix, resident, result
        plain = Variant(matrix.dtype)
        self._runs = {plain: run or resident.compile(plain)}

    @classmethod
    def build(cls, matrix: sp.csr_array, plan: Plan, backend: Backend) -> "Product":
        return cls(matrix, backend.load(lower(plan, Partitioner(matrix, backend.device))))

    @classmethod
    def predict(cls, matrix: sp.csr_array, backend: Backend) -> "Product":
        from sparsepath.tuner.tuning import predicted

        candidate, result = predicted(matrix, backend)
        return cls(matrix, candidate.resident, candidate.run, result)

    @property
    def plan(self) -> Plan:
        return self.resident.layout.plan

    @property
    def result(self) -> Result | None:
        """Where no search has timed the product, that happens now."""
        if callable(self._result):
            self._result = self._result()
        return self._result

    def kernel(self, variant: Variant) -> Run:
        if variant not in self._runs:
            self._runs[variant] = self.resident.compile(variant)
        return self._runs[variant]

    def prepare(self, values: Array, backend: Backend) -> Callable[[], "Product"]:
        """All of an update that can fail. Calling the result completes it."""
        try:
            write = prepare_values(self.resident.layout, values)
        except MisfitError:
            moved = Product.predict(with_values(self.matrix, values.copy()), backend)
            return lambda: moved

        def commit() -> "Product":
            write()
            copy_into(self.matrix.data, values, backend.device.host_threads)
            self.resident.refresh_values()
            return self

        return commit


@dataclass(frozen=True)
class Transpose:
    product: Product | None
    """None where the matrix's own product serves."""
    origin: Array
    """For each nonzero of the transpose, the one of the matrix."""
    conjugate: bool = False
    """The matrix is Hermitian, so its transpose is its conjugate."""


class Pair:
    """A matrix and its transpose, shared by `op`, `op.T` and `op.H`.

    A *view* is the number 2 * transposed + conjugated.
    """

    def __init__(self, product: Product, backend: Backend, rounds: bool = False) -> None:
        self.product, self.backend, self.rounds = product, backend, rounds
        """`rounds`: the user chose the dtype, so new values may be rounded to it."""
        self.transpose: Transpose | None = None
        self.runs: list[Run] = [not_ready] * 4
        """For each view, the kernel for one vector of the matrix's dtype, once it is compiled."""
        self._lock = threading.RLock()
        self.kernel(0, Variant(product.matrix.dtype))

    def side(self, view: int) -> tuple[Product, bool]:
        """The product that computes a view, and whether it must conjugate its values."""
        conjugate = bool(view & 1)
        if view < 2:
            return self.product, conjugate
        transpose = self.transpose or self.add_transpose(Product.predict)
        return transpose.product or self.product, conjugate != transpose.conjugate

    def kernel(self, view: int, variant: Variant) -> Run:
        with self._lock:
            product, conjugate = self.side(view)
            run = product.kernel(replace(variant, conjugate=conjugate and variant.is_complex))
            if variant == Variant(product.matrix.dtype):
                self.runs[view] = run
            return run

    def add_transpose(self, make: Callable[[sp.csr_array, Backend], Product]) -> Transpose:
        with self._lock:
            if self.transpose is None:
                matrix = self.product.matrix
                mirror, origin = transposed(matrix)
                if same_pattern(matrix, mirror):
                    self.transpose = _reused(matrix.data, mirror.data, origin)
                self.transpose = self.transpose or Transpose(make(mirror, self.backend), origin)
            return self.transpose

    def update(self, matrix: Any) -> None:
        with self._lock:
            values = values_on_pattern(
                self.product.matrix, matrix, self.backend.device.host_threads
            )
            if not (self.rounds or _holds_exactly(values.dtype, matrix)):
                raise ValueError(
                    f"the operator's {values.dtype} would round these {matrix.dtype} values: "
                    "convert them first, or pass dtype= to tune"
                )
            commit, transpose = self.product.prepare(values, self.backend), self.transpose
            if transpose is not None:
                mirrored = values[transpose.origin]
                if transpose.product is not None:
                    mirror = transpose.product.prepare(mirrored, self.backend)()
                    transpose = Transpose(mirror, transpose.origin)
                else:  # If the symmetry is gone, the transpose is built when it is next used.
                    transpose = _reused(values, mirrored, transpose.origin)
            self.product, self.transpose = commit(), transpose
            self.runs[:] = self.product.kernel(Variant(values.dtype)), *[not_ready] * 3

    def __reduce__(self) -> tuple[Any, ...]:
        """The matrix and its plans are pickled. Code is generated again, for the new machine."""
        device, products = (
            self.backend.device,
            [self.product, self.transpose and self.transpose.product],
        )
        plans = [(product.plan, product.result) for product in products if product]
        return _restore, (self.product.matrix, plans, self.rounds, device.kind, device.threads)


def _restore(
    matrix: sp.csr_array,
    plans: list[tuple[Plan, Result | None]],
    rounds: bool,
    device: str,
    threads: int,
) -> Pair:
    def restored(matrix: sp.csr_array, backend: Backend) -> Product:
        plan, result = plans.pop(0)
        product = Product.build(matrix, plan, backend)
        product._result = result
        return product

    # Unpickled arrays may be read-only or shared, so they are copied.
    matrix, backend = canonical(matrix), backend_for(device, min(threads, default_threads()))
    pair = Pair(restored(matrix, backend), backend, rounds)
    if plans:
        pair.add_transpose(restored)
    return pair


def _holds_exactly(dtype: np.dtype, matrix: Any) -> bool:
    if np.can_cast(matrix.dtype, dtype):
        return True
    values = matrix.tocoo().data
    return np.array_equal(values.astype(dtype), values, equal_nan=True)


def _reused(values: Array, mirrored: Array, origin: Array) -> Transpose | None:
    kind = value_symmetry(values, mirrored)
    return None if kind == "general" else Transpose(None, origin, conjugate=kind == "hermitian")


def values_on_pattern(pattern: sp.csr_array, matrix: Any, threads: int) -> Array:
    """A matrix's values in the order of `pattern`, with zeros where it stores nothing."""
    if getattr(matrix, "shape", pattern.shape) != pattern.shape:
        raise ValueError(f"the new values have shape {matrix.shape}, not {pattern.shape}")
    is_plain = getattr(matrix, "format", "") == "csr" and matrix.dtype == pattern.dtype
    if (
        is_plain
        and matrix.data.shape == pattern.data.shape
        and same_pattern(pattern, matrix, threads)
    ):
        return np.ascontiguousarray(matrix.data)
    matrix = canonical(matrix, pattern.dtype)
    if same_pattern(pattern, matrix):
        return matrix.data
    values = np.zeros_like(pattern.data)
    if not matrix.nnz:
        return values
    entries = matrix.tocoo()
    numbers = with_values(pattern, np.arange(1, pattern.nnz + 1))[entries.row, entries.col]
    outside = (numbers == 0) & (entries.data != 0)
    if outside.any():
        at = outside.argmax()
        raise ValueError(
            f"entry ({entries.row[at]}, {entries.col[at]}) is outside the operator's pattern "
            f"({outside.sum()} such entries in all); tune or build a new operator"
        )
    values[numbers[numbers > 0] - 1] = entries.data[numbers > 0]
    return values

"""A matrix on its device: one layout, and the kernels that have been compiled for it."""

import contextlib
from collections.abc import Callable

import scipy.sparse as sp

from sparsepath.graph import Plan
from sparsepath.kernels.backend import Backend, Resident, Run
from sparsepath.layout.lowering import lower
from sparsepath.layout.partitioner import Partitioner
from sparsepath.layout.parts import Variant
from sparsepath.layout.slots import StaleLayoutError, prepare_values
from sparsepath.matrices.values import with_values
from sparsepath.strategies import MisfitError
from sparsepath.system.memory import Array
from sparsepath.system.threads import copy_into
from sparsepath.tuner.records import Result


class Product:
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
    def build(
        cls,
        matrix: sp.csr_array,
        plan: Plan,
        backend: Backend,
        result: Result | Callable[[], Result] | None = None,
    ) -> Product:
        resident = backend.load(lower(plan, Partitioner(matrix, backend.device)))
        return cls(matrix, resident, result=result)

    def predict_like(self, matrix: sp.csr_array, backend: Backend) -> Product:
        """The predicted product of another matrix, for this one's tolerance and vectors."""
        from sparsepath.tuner.options import Options
        from sparsepath.tuner.tuning import find_kernel

        options = Options(budget=0, vectors=self.vectors, tolerance=self.tolerance)
        candidate, result = find_kernel(matrix, backend, options)
        return Product(matrix, candidate.resident, candidate.run, result)

    @property
    def plan(self) -> Plan:
        return self.resident.layout.plan

    @property
    def vectors(self) -> int:
        """The columns of the product that the plan was chosen for."""
        return int(self.plan.trunk[0].parameters.get("vectors", 1))

    @property
    def tolerance(self) -> float:
        """How far `matrix` may be from the user's."""
        return float(self.plan.trunk[0].parameters.get("tolerance", 0))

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

    def prepare(self, values: Array, backend: Backend) -> tuple[Product, Callable[[], None]]:
        """All of an update that can fail: the product for the new values, and a call that
        completes it. Until that call, this product is as it was."""
        try:
            write = prepare_values(self.resident.layout, values)
        except MisfitError as misfit:
            matrix = with_values(self.matrix, values.copy())
            with contextlib.suppress(MisfitError):
                if isinstance(misfit, StaleLayoutError):
                    return Product.build(matrix, self.plan, backend, self._result), lambda: None
            return self.predict_like(matrix, backend), lambda: None

        def commit() -> None:
            write()
            copy_into(self.matrix.data, values, backend.device.host_threads)
            self.resident.refresh_values()

        return self, commit

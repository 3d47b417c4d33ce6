"""The steps that run a plan: the cached or predicted one, and then the winners of a search."""

import contextlib
import math

import numpy as np
import scipy.sparse as sp

from sparsepath.accelerated.contents import Options, Snapshot
from sparsepath.accelerated.steps import PLAN, Kind, Step
from sparsepath.graph import Plan
from sparsepath.kernels.backend import Backend
from sparsepath.kernels.devices import backend_for
from sparsepath.layout.parts import Variant
from sparsepath.layout.slots import prepare_values
from sparsepath.matrices.canonical import canonical
from sparsepath.matrices.tolerance import approximate
from sparsepath.matrices.values import same_pattern
from sparsepath.product import Product
from sparsepath.strategies import MisfitError
from sparsepath.tuner import tuning
from sparsepath.tuner.options import DEFAULT_BUDGET
from sparsepath.tuner.options import Options as SearchOptions

SEARCH_SECONDS = DEFAULT_BUDGET
"""So that `tune` finds the winner in the plan cache, and the other way round."""


class PlanStep(Step):
    level = PLAN
    snapshot: Snapshot

    def __init__(self, product: Product, backend: Backend, kind: Kind, snapshot: Snapshot) -> None:
        super().__init__(product.matrix.shape[0], kind.dtype)
        self.kernel, self.snapshot, self._backend, self._kind = product, snapshot, backend, kind
        real = product.matrix.dtype
        self._vectors = kind.columns * kind.dtype.itemsize // real.itemsize
        self.run = run = product.kernel(Variant(real, self._vectors))
        if real != kind.dtype:  # A real matrix takes a complex vector as two real ones.
            self.run = lambda x, y, alpha, beta: (
                x.dtype == kind.dtype
                and x.flags.c_contiguous
                and run(x.view(real), y.view(real), alpha, beta)
            )
        self._search: tuning.SlicedSearch | None = None

    @classmethod
    def build(
        cls, snapshot: Snapshot, kind: Kind, options: Options, start: "Plan | Step | None"
    ) -> "PlanStep":
        """`start` is a plan to use, or a stale step whose layout may take the new values."""
        backend, matrix = backend_for("cpu", options.threads), _source(snapshot, kind, options)
        with contextlib.suppress(MisfitError):
            if isinstance(start, Plan):
                return cls(Product.build(matrix, start, backend), backend, kind, snapshot)
            if start and _can_refill(old := start.kernel, matrix):
                prepare_values(old.resident.layout, matrix.data)()
                return cls(Product(matrix, old.resident), backend, kind, snapshot)
        vectors = kind.columns * kind.dtype.itemsize // matrix.dtype.itemsize
        wanted = SearchOptions(budget=0, vectors=vectors)
        found, _ = tuning.find_kernel(matrix, backend, wanted, cache=True)
        return cls(Product(matrix, found.resident, found.run), backend, kind, snapshot)

    @property
    def search_seconds(self) -> float:
        """About what the next slice of the search takes."""
        search = self._started_search()
        return math.inf if search.done else search.step_seconds

    def searched(self) -> "PlanStep":
        """The step to run after one more slice. A slice that fails ends the search."""
        search = self._started_search()
        found = search.advance(0.0)
        if found is None:
            return self
        product = Product(self.kernel.matrix, found.resident, found.run)
        step = PlanStep(product, self._backend, self._kind, self.snapshot)
        step._search = search
        return step

    def _started_search(self) -> tuning.SlicedSearch:
        if self._search is None:
            product, options = self.kernel, SearchOptions(SEARCH_SECONDS, vectors=self._vectors)
            self._search = tuning.SlicedSearch(product.matrix, self._backend, options, product.plan)
        return self._search


def _source(snapshot: Snapshot, kind: Kind, options: Options) -> sp.csr_array:
    """The canonical matrix that a plan multiplies by. It may share the snapshot's arrays."""
    is_complex = snapshot.matrix.dtype.kind == "c"
    dtype = kind.dtype if is_complex else np.finfo(kind.dtype).dtype
    if not options.tolerance:
        matrix = snapshot.transpose if kind.transposed else snapshot.matrix
        return canonical(matrix, dtype, copy=False)
    matrix = approximate(canonical(snapshot.matrix, dtype, copy=False), options.tolerance)
    return matrix.T.tocsr() if kind.transposed else matrix


def _can_refill(old: Product, matrix: sp.csr_array) -> bool:
    return old.matrix.dtype == matrix.dtype and same_pattern(old.matrix, matrix)

"""The steps that run a plan: the cached or predicted one, and then the winners of a search."""

import contextlib
import math

import numpy as np
import scipy.sparse as sp

from sparsepath.accelerated.contents import Options, Snapshot
from sparsepath.accelerated.steps import PLAN, Kind, Step
from sparsepath.graph import Plan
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


class Source:
    """What a plan is made for. The canonical matrix may share the snapshot's arrays."""

    def __init__(self, snapshot: Snapshot, kind: Kind, options: Options) -> None:
        self.snapshot, self.kind, self._tolerance = snapshot, kind, options.tolerance
        self.backend = backend_for("cpu", options.threads)
        is_complex = snapshot.matrix.dtype.kind == "c"
        dtype = kind.dtype if is_complex else np.finfo(kind.dtype).dtype
        self.vectors = kind.columns * kind.dtype.itemsize // dtype.itemsize
        # With a tolerance, the transpose is that of the approximated matrix.
        transposes_first = kind.transposed and not options.tolerance
        matrix = snapshot.transpose if transposes_first else snapshot.matrix
        matrix = canonical(matrix, dtype, self.backend.device.threads, copy=False)
        matrix = approximate(matrix, options.tolerance)
        self.matrix = matrix.T.tocsr() if kind.transposed and not transposes_first else matrix

    def options(self, budget: float) -> SearchOptions:
        return SearchOptions(budget, vectors=self.vectors, tolerance=self._tolerance)


class PlanStep(Step):
    level = PLAN
    snapshot: Snapshot

    def __init__(self, product: Product, source: Source) -> None:
        kind, real = source.kind, product.matrix.dtype
        super().__init__(product.matrix.shape[0], kind.dtype)
        self.kernel, self.snapshot, self._source = product, source.snapshot, source
        self.run = run = product.kernel(Variant(real, source.vectors))
        if real != kind.dtype:  # A real matrix takes a complex vector as two real ones.
            self.run = lambda x, y, alpha, beta: (
                x.dtype == kind.dtype
                and x.flags.c_contiguous
                and run(x.view(real), y.view(real), alpha, beta)
            )
        self._search: tuning.SlicedSearch | None = None

    @classmethod
    def build(
        cls, snapshot: Snapshot, kind: Kind, options: Options, start: Plan | Step | None
    ) -> PlanStep:
        """`start` is a plan to use, or a stale step whose layout may take the new values."""
        source = Source(snapshot, kind, options)
        matrix, backend = source.matrix, source.backend
        with contextlib.suppress(MisfitError):
            if isinstance(start, Plan):
                return cls(Product.build(matrix, start, backend), source)
            if start and _can_refill(old := start.kernel, matrix):
                prepare_values(old.resident.layout, matrix.data)()
                return cls(Product(matrix, old.resident), source)
        found, _ = tuning.find_kernel(matrix, backend, source.options(0), cache=True)
        return cls(Product(matrix, found.resident, found.run), source)

    @property
    def search_seconds(self) -> float:
        """About what the next slice of the search takes."""
        search = self._started_search()
        return math.inf if search.done else search.step_seconds

    def searched(self) -> PlanStep:
        """The step to run after one more slice. A slice that fails ends the search."""
        search = self._started_search()
        found = search.advance(0.0)
        if found is None:
            return self
        step = PlanStep(Product(self._source.matrix, found.resident, found.run), self._source)
        step._search = search
        return step

    def _started_search(self) -> tuning.SlicedSearch:
        if self._search is None:
            source, plan = self._source, self.kernel.plan
            options = source.options(SEARCH_SECONDS)
            self._search = tuning.SlicedSearch(source.matrix, source.backend, options, plan)
        return self._search


def _can_refill(old: Product, matrix: sp.csr_array) -> bool:
    return old.matrix.dtype == matrix.dtype and same_pattern(old.matrix, matrix)

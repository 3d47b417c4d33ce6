"""`tune` and `build`."""

import contextlib
import os
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from sparsepath.graph import Plan
from sparsepath.kernels.backend import Backend
from sparsepath.kernels.devices import backend_for
from sparsepath.matrices.canonical import canonical
from sparsepath.matrices.features import symmetry
from sparsepath.matrices.readers.reading import matrix_name, read_matrix
from sparsepath.matrices.tolerance import approximate
from sparsepath.matrices.values import with_values
from sparsepath.operator import Operator, operator_for, to_scipy
from sparsepath.product import Pair, Product
from sparsepath.strategies import Input
from sparsepath.system.arguments import checked_threads, is_cupy
from sparsepath.tuner.bench import build_candidate
from sparsepath.tuner.log import Log, LogWriter, load_plan
from sparsepath.tuner.options import Options, make_header
from sparsepath.tuner.records import Trial
from sparsepath.tuner.tuning import find_kernel

PathLike = str | os.PathLike[str]


def tune(
    A: Any,
    device: str | None = None,
    *,
    budget: float | None = None,
    trials: int | None = None,
    threads: int | None = None,
    dtype: DTypeLike | None = None,
    vectors: int = 1,
    tolerance: float = 0.0,
    seed: int = 0,
    sampler: Any = None,
    transpose: bool = False,
    require: Iterable[str] = (),
    exclude: Iterable[str] = (),
    log: PathLike | None = None,
    cache: bool = True,
    progress: Callable[[Trial], None] | None = None,
) -> Operator:
    """Search for the fastest product with A, and return it as a LinearOperator.

    Args:
        A: a path, or any SciPy or CuPy sparse matrix. It is copied and never changed.
        device: "cpu" or "cuda". By default, where A lives.
        budget: seconds of search: 5 unless `trials` is given. 0 builds the predicted plan.
        trials: stop after this many candidates.
        threads: by default the cores that this process may use, capped by OMP_NUM_THREADS.
        dtype: the type to multiply in. By default A's, or float64 for integers.
        vectors: search for `op @ X` with this many columns, in C order.
        tolerance: in each row, the values may move by this share of their sum of magnitudes.
        seed: for the search's proposals and the vector that checks them.
        sampler: the Optuna sampler that chooses parameters. By default TPE, with `seed`.
        transpose: give half of the budget to `op.T`, unless A is symmetric or Hermitian.
        require: names of strategies that every plan must hold.
        exclude: names of strategies that no plan may hold.
        log: a JSON Lines file for the trials. An existing one is resumed.
        cache: reuse and store plans on disk. `log` or `trials` always searches.
        progress: called with each trial as it ends.
    """
    started = time.perf_counter()
    options = Options.checked(
        budget,
        trials,
        seed,
        require,
        exclude,
        vectors=vectors,
        tolerance=tolerance,
        sampler=sampler,
    )
    backend = _backend(A, device, threads)
    matrix = _matrix(A, dtype, backend)
    name = matrix_name(A) if isinstance(A, str | os.PathLike) else None
    header = None if log is None else make_header(matrix, name, backend.device, options)
    matrix = approximate(matrix, options.tolerance)
    if transpose and options.budget and symmetry(matrix) == "general":
        options = replace(options, budget=options.budget / 2)

    def tuned(side: sp.csr_array, backend: Backend) -> Product:
        is_transpose = side is not matrix
        since = time.perf_counter() if is_transpose else started
        writer = LogWriter(log, replace(header, transposed=is_transpose)) if header else None
        with writer or contextlib.nullcontext():
            candidate, result = find_kernel(side, backend, options, writer, cache, progress, since)
        return Product(side, candidate.resident, candidate.run, result)

    pair = Pair(tuned(matrix, backend), backend, may_round=dtype is not None)
    if transpose:
        pair.add_transpose(tuned)
    return operator_for(pair)


def build(
    A: Any,
    plan: Plan | Mapping[str, Any] | Log | PathLike,
    device: str | None = None,
    threads: int | None = None,
) -> Operator:
    """The operator of a plan: itself, its dict, its file, or a log, which means its winner.

    Nothing is searched or timed. A plan with a strategy of your own is checked against SciPy.
    Raises MisfitError if the plan's value encoding cannot hold A's values. The operator has the
    plan's dtype if that loses nothing of A's, and otherwise A's: precision is never lowered.
    """
    plan = load_plan(plan)
    backend = _backend(A, device, threads)
    matrix, plan = in_common_dtype(_matrix(A, None, backend), plan)
    candidate = build_candidate(matrix, backend, plan)
    return operator_for(Pair(Product(matrix, candidate.resident, candidate.run), backend))


def in_common_dtype(matrix: sp.csr_array, plan: Plan) -> tuple[sp.csr_array, Plan]:
    """The matrix that the plan multiplies by, within its tolerance, and the plan in its dtype."""
    dtype = np.result_type(matrix.dtype, plan.dtype)
    widened = with_values(matrix, matrix.data.astype(dtype, copy=False))
    start = replace(plan.find(Input) or Input(), dtype=dtype.name)
    return approximate(widened, start.tolerance or 0), replace(plan, trunk=(start, *plan.trunk[1:]))


def _backend(A: Any, device: str | None, threads: int | None) -> Backend:
    threads = checked_threads(threads)
    return backend_for(device or ("cuda" if is_cupy(A) else "cpu"), threads)


def _matrix(A: Any, dtype: DTypeLike | None, backend: Backend) -> sp.csr_array:
    if not isinstance(A, str | os.PathLike):
        return canonical(to_scipy(A), dtype, backend.device.host_threads)
    return read_matrix(A) if dtype is None else canonical(read_matrix(A), dtype, copy=False)

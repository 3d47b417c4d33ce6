"""One call's way to a kernel: the cache if it may be used, else a search."""

import contextlib
import importlib
import time
from collections.abc import Callable
from dataclasses import replace

import scipy.sparse as sp

from sparsepath.kernels.backend import Backend
from sparsepath.layout.lowering import lower
from sparsepath.layout.partitioner import Partitioner
from sparsepath.layout.parts import Variant
from sparsepath.strategies import MisfitError
from sparsepath.tuner.bench import Candidate
from sparsepath.tuner.cache import CacheEntry
from sparsepath.tuner.log import LogWriter
from sparsepath.tuner.options import Options
from sparsepath.tuner.records import Result, Trial
from sparsepath.tuner.search import Search
from sparsepath.tuner.warmup import warm_up


def find_kernel(
    matrix: sp.csr_array,
    backend: Backend,
    options: Options,
    log: LogWriter | None = None,
    cache: bool = False,
    progress: Callable[[Trial], None] | None = None,
) -> tuple[Candidate, Result]:
    started = time.perf_counter()
    budget = options.budget or 0.0
    entry = (
        CacheEntry(matrix, backend.device, options) if cache and options.trials is None else None
    )
    cached = entry.load(budget) if entry else None
    if cached is not None and log is None:
        with contextlib.suppress(MisfitError, MemoryError):
            resident = backend.load(lower(cached.plan, Partitioner(matrix, backend.device)))
            candidate = Candidate(resident, resident.compile(Variant(matrix.dtype)))
            spent = time.perf_counter() - started
            return candidate, replace(cached, trials=0, search_seconds=spent, source="cache")
        cached = None
    if options.searches:
        importlib.import_module("sparsepath.tuner.proposals")
        warm_up(matrix.dtype, backend.device)
    candidate, result = Search(matrix, backend, options, log or LogWriter(), progress).run()
    if entry and options.searches and cached is None:
        entry.store(budget, result)
    return candidate, result


def predicted(matrix: sp.csr_array, backend: Backend) -> tuple[Candidate, Result]:
    return find_kernel(matrix, backend, Options(budget=0))

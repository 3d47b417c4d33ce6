"""Running steps on the pool, with each thread on the rows that it has in the product."""

import functools
import operator
import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparsepath.kernels.cpu.host import host_device
from sparsepath.kernels.cpu.phases import Phase, Program, Routine, program_of, tile_cost
from sparsepath.linalg.generator import BASIS, IDENTITY, Signature, StepKernel, step_kernel
from sparsepath.linalg.steps import GROUP, Basis, Identity, Step
from sparsepath.linalg.vectors import Runs, Vectors, padded_bytes

CHUNK_BYTES = 4096
"""A chunk is a multiple of this, beside which adding up its lanes costs little."""
MOST_CHUNKS = 1024
"""Enough to share among many cores, and few enough for one to add their sums."""
CYCLES_PER_BYTE = 0.1
"""Of one vector, in a step on a few that lie in a core's cache."""
MOST_OPERANDS = 8


@dataclass(frozen=True)
class Rows:
    """How the rows of a solve's vectors are shared among threads."""

    length: int
    threads: int
    boundaries: tuple[int, ...] = ()
    """The first row of each thread after the first, where the product tells."""

    @classmethod
    def following(cls, program: Program | None, length: int) -> Rows:
        """As in the costliest phase of a product."""
        if program is None:
            return cls(length, 1)
        phase = max(program.phases, key=lambda phase: phase.cost)
        if phase.threads == 1 or phase.positions is None:
            return cls(length, program.device.threads)
        starts = phase.positions.take(phase.shares[1:-1], mode="clip")
        return cls(length, phase.threads, tuple(starts.tolist()))


_own_runs: weakref.WeakKeyDictionary[Program, Runs] = weakref.WeakKeyDictionary()


def runs_of(product: Any, dtype: np.dtype) -> Runs:
    """A renumbered product's first and last phases permute x and y. Here they run on their own."""
    program = program_of(product)
    if program is None or program.dtype != dtype or program.phases[0].y_offset is None:
        return Runs(product)
    if program not in _own_runs:
        first, *inner, last = (replace(p, x_offset=None, y_offset=None) for p in program.phases)
        parts = (replace(program, phases=phases) for phases in (inner, [first], [last]))
        _own_runs[program] = Runs(*(part.compile() for part in parts))
    return _own_runs[program]


def compile_step(step: Step, product: Any, vectors: Vectors) -> None:
    """Make the step run on its kernel, with the rows shared out as in the run `product`."""
    rows, dtype = Rows.following(program_of(product), vectors.length), vectors.dtype
    identities = [id(each) for each in step.operands]
    kinds = {Identity: IDENTITY, Basis: BASIS}
    operands = tuple(kinds.get(type(each), identities.index(id(each))) for each in step.operands)
    bases = [each for each in step.operands if isinstance(each, Basis)]
    groups = -(-len(bases[0].rows) // GROUP) if bases else 1
    kernel, run = _program(Signature(step.function, operands, dtype), rows, groups)
    step.addresses = addresses = np.zeros(MOST_OPERANDS, np.int64)
    for at, each in enumerate(step.operands):
        if not isinstance(each, Identity):
            addresses[at] = (each.header if isinstance(each, Basis) else each).ctypes.data
    table, results = addresses.view(dtype.char), np.empty(kernel.results * groups, dtype.char)
    read, number = _reader(kernel, results), complex if dtype.kind == "c" else float

    def run_kernel(alpha: Any = 0.0, beta: Any = 0.0) -> Any:
        run(table, results, number(alpha), number(beta))
        return read(results)

    step.run = run_kernel


def _reader(kernel: StepKernel, results: Any) -> Callable[[Any], Any]:
    """A function from the array of sums to what the step's function returns on NumPy."""
    if kernel.per_group or not kernel.results:
        return np.asarray
    if results.dtype.kind != "c":
        return operator.itemgetter(*range(kernel.results))
    sources = [results.real if is_real else results for is_real in kernel.real_results]
    if len(sources) == 1:
        return lambda _: sources[0][0]
    return lambda _: [source[at] for at, source in enumerate(sources)]


@functools.lru_cache(maxsize=128)
def _program(signature: Signature, rows: Rows, groups: int) -> tuple[StepKernel, Any]:
    """It holds no vector, so all solves of one size share it."""
    dtype, device = signature.dtype, host_device(1)
    kernel, real_bytes = step_kernel(signature, device), np.finfo(dtype).bits // 8
    size = padded_bytes(rows.length, dtype)
    chunk = -(-size // (MOST_CHUNKS * CHUNK_BYTES)) * CHUNK_BYTES
    chunks = -(-size // chunk)
    sizes = np.array([chunk // real_bytes, size // real_bytes, chunks])
    routine = Routine(kernel.source, [sizes], is_general=True)
    phases = [
        _phase(routine, rows, chunks, chunk // dtype.itemsize, chunk * CYCLES_PER_BYTE * groups)
    ]
    if kernel.results:
        phases.append(Phase.single(routine, 0))
    sums = kernel.results * groups
    table_length = MOST_OPERANDS * 8 // dtype.itemsize
    program = Program(
        phases, device, dtype, table_length, sums, chunks * sums * dtype.itemsize, turns_back=True
    )
    return kernel, program.compile()


def _phase(routine: Routine, rows: Rows, chunks: int, chunk_rows: int, cost: float) -> Phase:
    """`cost` is that of one chunk."""
    edges = np.append(
        np.arange(0, chunks, -(-tile_cost(chunks * cost, rows.threads) // cost)), chunks
    )
    boundaries = np.round(np.array(rows.boundaries) / chunk_rows).clip(0, chunks)
    edges = np.union1d(edges, boundaries).astype(np.int64)
    phase = Phase.over_rows(routine, edges, np.diff(edges) * cost, rows.threads)
    if rows.boundaries:
        return replace(phase, shares=np.searchsorted(edges, [0, *np.sort(boundaries), chunks]))
    return phase

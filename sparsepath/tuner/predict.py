"""The plans that features and estimates favour, before anything is built."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace

from sparsepath.graph import Plan
from sparsepath.strategies import (
    AlternateSweeps,
    BandRows,
    BlockNnz,
    BlockRows,
    BlockSplit,
    ConstantValues,
    CpuExecution,
    CudaExecution,
    DenseBlocks,
    DiagonalSteps,
    DictionaryValues,
    NarrowColumns,
    NarrowValues,
    RowRuns,
    SharedColumns,
    SortRows,
    SortThreads,
    StepValues,
    Strategy,
    SymmetricHalf,
    ThreadRow,
    ThreadSplit,
    WarpLanes,
    WarpRows,
)
from sparsepath.tuner.estimate import Estimator
from sparsepath.tuner.space import Path, Space

Wish = tuple[Path, list[Path]]
"""A trunk's nodes and each band's, for `Space.nearest`."""

ENCODINGS = (ConstantValues(), StepValues(), DictionaryValues(4), NarrowValues(16))


def predict(space: Space, estimate: Estimator) -> list[Plan]:
    """Plans that differ in kind, the most promising first."""
    skeletons = list(
        _cpu_skeletons(space) if space.device.kind == "cpu" else _cuda_skeletons(space)
    )

    def ranked(plans: Iterable[Plan]) -> list[Plan]:
        return sorted(dict.fromkeys(plans), key=lambda plan: estimate(plan).cost)

    def extended(plan: Plan, *nodes: Strategy) -> Plan:
        stages = {node.stage for node in nodes}
        bands = [(*nodes, *(n for n in path if n.stage not in stages)) for path in plan.bands]
        return space.nearest(plan.trunk, bands)

    def encoded(plan: Plan) -> list[Plan]:
        return ranked([plan, *(extended(plan, encoding) for encoding in ENCODINGS)])

    plain = [encoded(space.nearest(*wish))[0] for wish in skeletons]
    # The first skeleton is the one that keeps rows in order, as patches need.
    singles = []
    for family in _patch_families(space):
        best = ranked(extended(plain[0], patch) for patch in family)[:2]
        singles += [
            (plan, patch)
            for plan in best
            for patch in plan.bands[0]
            if type(patch) is type(family[0])
        ]
    singles.sort(key=lambda single: estimate(single[0]).cost)
    useful = [
        patch for plan, patch in singles if estimate(plan).cost < 0.99 * estimate(plain[0]).cost
    ]
    pairs = (
        extended(plain[0], first, second)
        for first, second in itertools.combinations(useful[:5], 2)
        if first.stage != second.stage
    )
    patched = [plan for plan, _ in singles[:5]] + ranked(pairs)[:2]
    if space.offers(SymmetricHalf):
        # Each lane keeps an address in y as well, so fewer lanes fit in the registers.
        half = SymmetricHalf(1024, 2 * space.device.threads)
        patched += [extended(plan, half, WarpLanes(8)) for plan in ranked([*plain, *patched])[:3]]
    variants = [encoded(plan) for plan in ranked([*plain, *patched])]
    return ranked([*(plans[0] for plans in variants), *ranked(variants[0] + variants[-1])[:3]])


def _patch_families(space: Space) -> Iterator[list[Strategy]]:
    few = DiagonalSteps.choices(space.context)["fill"][0] < 0.25
    fills = (0.25, 0.5) if few else (0.5, 0.75)
    spans = (4, 8, 32)
    yield [DiagonalSteps(rows, fill) for rows in spans for fill in fills]
    yield [SharedColumns(rows, fill) for rows in spans for fill in fills]
    squares = [(size, size) for size in (2, 3, 4, 5, 6)]
    yield [DenseBlocks(*size, fills[1]) for size in (*squares, (2, 4), (3, 4), (4, 1), (2, 8))]
    yield [RowRuns(2, 1.0), *(RowRuns(length, fill) for length in (4, 8) for fill in fills)]


def _cpu_skeletons(space: Space) -> Iterator[Wish]:
    matrix, device = space.features, space.device
    lengths = matrix.lengths
    in_memory = matrix.csr_bytes > device.last_cache_bytes
    execution = CpuExecution(matrix.nnz > 8000, "packed", 8192 if in_memory else 0)
    outgrows_cores = matrix.csr_bytes > device.threads * device.core_cache_bytes
    trunk = (execution, AlternateSweeps()) if outgrows_cores else (execution,)
    # Large blocks sort better, and each thread needs several to share the work evenly.
    block_nnz = min(32768, matrix.nnz // (8 * device.threads))
    even = lengths.longest < 16 * lengths.mean
    rows = max(1, min(1024, int(block_nnz / max(lengths.mean, 1))))
    block = BlockRows(rows) if even else BlockNnz(max(1, block_nnz))
    thread = ThreadRow() if lengths.longest <= 96 else ThreadSplit(64)
    tail = (WarpLanes(16), NarrowColumns(16))
    yield trunk, [(block, thread, SortThreads(), *tail)]
    yield trunk, [(block, ThreadRow(), *tail)]
    if in_memory:
        yield (
            (replace(execution, lookahead=64), *trunk[1:]),
            [(block, thread, SortThreads(), *tail)],
        )
    if lengths.longest > matrix.nnz / (2 * device.threads):
        huge = (BlockSplit(4096), ThreadSplit(256), *tail)
        short = (block, thread, SortThreads(), *tail)
        yield (*trunk, BandRows(128, 4096, 32)), [short, short, huge]
        yield trunk, [huge]


def _cuda_skeletons(space: Space) -> Iterator[Wish]:
    matrix = space.features
    in_memory = matrix.csr_bytes > space.device.last_cache_bytes
    execution = CudaExecution(4, 4, streaming=in_memory)
    narrow = NarrowColumns(16)
    # A small matrix is bound by latency, so its threads are short.
    work = 16 if in_memory else 4
    yield (execution,), [(BlockRows(128), ThreadSplit(32), SortThreads(), narrow)]
    yield (execution,), [(BlockRows(128), ThreadRow(), narrow)]
    yield (execution,), [(BlockNnz(128 * work), ThreadSplit(work), SortThreads(), narrow)]
    for lanes in (2, 4, 8, 32):
        rows = 32 // lanes
        split = ThreadSplit(max(1, -(-int(matrix.lengths.mean) // lanes)))
        yield (execution,), [(BlockRows(4 * rows), WarpRows(rows), split, narrow)]
    for window in (1024, None):
        trunk = (execution, SortRows(1, window), BandRows(2 * work, 1024, 32))
        middle = (BlockNnz(128 * work), ThreadSplit(work), narrow)
        huge = (BlockSplit(512 * work), ThreadSplit(work), narrow)
        yield trunk, [(BlockRows(128), ThreadRow(), narrow), middle, middle, huge]

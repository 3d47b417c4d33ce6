"""A GPU's cost model, and the plans that a search on it opens with."""

from collections.abc import Iterator, Mapping

import numpy as np

from sparsepath.kernels.cost import Wish, Work
from sparsepath.layout.partitioner import Warps
from sparsepath.strategies import (
    Band,
    BandRows,
    BlockRows,
    BlockSplit,
    Context,
    CudaExecution,
    FillWarps,
    NarrowColumns,
    SortRows,
    SortThreads,
    ThreadSplit,
)

CONSTANTS = {
    "shared_bytes": 6000.0,  # read in a nanosecond from the last cache
    "memory_bytes": 4000.0,
    "step": 5.0,  # nanoseconds in which a multiprocessor gets through one warp's step
    "warp": 20.0,
    "load": 300.0,  # nanoseconds that a dependent load waits
    "barrier": 40.0,
}


def cost(work: Work, constants: Mapping[str, float]) -> float:
    """Nanoseconds on the device."""
    device, counts = work.context.device, work.counts
    execution = work.plan.find(CudaExecution) or CudaExecution()
    level = "shared" if work.traffic <= device.last_cache_bytes else "memory"
    issue = constants["step"] * counts["steps"] + constants["warp"] * counts["warps"]
    latencies = (
        sum(
            constants["load"] * _dependent_loads(execution, band, warps) + constants["barrier"]
            for warps in packed
        )
        for band, packed in work.sample
    )
    transfer = work.traffic / constants[f"{level}_bytes"]
    return max(transfer, issue / device.threads) + max(latencies, default=0.0)


def _dependent_loads(execution: CudaExecution, band: Band, warps: Warps) -> float:
    """How many loads the slowest block waits for in these warps, one after another."""
    loads = 2 * -(-warps.steps // execution.unroll) + 1
    blocks = np.searchsorted(band.blocks, warps.stream.runs.target[warps.first], side="right")
    return float(max(np.bincount(blocks, loads).max() / execution.warps, loads.max()))


def skeletons(context: Context) -> Iterator[Wish]:
    matrix = context.matrix
    in_memory = matrix.csr_bytes > context.device.last_cache_bytes
    lengths, narrow = matrix.lengths, NarrowColumns(16)
    execution = CudaExecution(4, 8 if in_memory else 4, streaming=in_memory)
    # A small matrix is bound by latency, so its threads are short.
    work = 16 if in_memory else 4 if matrix.nnz < 10**6 else 8
    huge = (BlockSplit(128 * 2 * work), ThreadSplit(2 * work), narrow)
    bands = (BandRows(128, 64 * work, 32),) if lengths.longest >= 64 * work else ()
    yield (execution,), [(BlockRows(128), ThreadSplit(32), SortThreads(), narrow)]
    for nnz, order in ((work, ()), (2 * work, ()), (2 * work, (SortRows(1, 1024),))):
        filled = (FillWarps(nnz), narrow)
        yield (execution, *order, *bands), [filled, filled, huge]

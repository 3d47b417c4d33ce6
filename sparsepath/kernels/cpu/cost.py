"""The CPU's cost model, and the plans that a search on it opens with."""

from collections.abc import Iterator, Mapping

from sparsepath.kernels.cost import Wish, Work
from sparsepath.strategies import (
    AlternateSweeps,
    BandRows,
    BlockNnz,
    BlockRows,
    BlockSplit,
    Context,
    CpuExecution,
    NarrowColumns,
    Renumber,
    SortThreads,
    ThreadRow,
    ThreadSplit,
    WarpLanes,
)

CYCLES = {
    "gathered": 0.632,  # one number of x
    "short_loads": 0.818,  # part of a vector of x
    "full_loads": 1.22,  # a whole vector of x, which nearly always crosses a cache line
    "broadcasts": 0.176,
    "value_vectors": 1.25,
    "mirrored_gathered": 0.911,  # more, to add to one number of y as well
    "mirrored_loads": 3.65,
    "constant_values": 0.0482,  # more, to decode a vector of values
    "step_values": 0.166,
    "dictionary_values(bits=4)": 0.116,  # from registers
    "dictionary_values(bits=8)": 5.0,
    "dictionary_values(bits=16)": 6.0,
    "narrow_values(bits=16)": 0.102,
    "narrow_values(bits=32)": 0.103,
    "short_exponents": 1.0,
    "length_changes": 0.678,  # from one warp to the next, which the branch predictor may miss
    "loops": 1.76,  # of one block over one part
    "steps": 0.181,
    "warps": 2.22,
    "commits": 1.35,  # an addition to a block's sums
    "row_ends": 8.0,  # of a segmented sum
    "scattered_rows": 2.52,
    "rows": 1.55,
    "partials": 2.5,  # sums of the pieces of split rows, which one thread adds up
    "blocks": 2.58,
}
"""Cycles of one core for each operation, as `benchmarks/fit.py` fits them."""

CONSTANTS = {
    **CYCLES,
    "core_bytes": 30.9,  # that a core reads in a cycle from its own cache
    "shared_bytes": 17.5,  # from the last cache
    "memory_bytes": 12.1,
    "not_hidden": 0.317,  # of computing or transfer, whichever is shorter, behind the other
    "shared_x": 0.4,  # cycles for a gathered number that has to come from the last cache
    "memory_x": 2.5,
    "foreseen_x": 1.5,  # from memory, with a lookahead
    "lookahead": 0.15,  # more for each gathered number
    "scattered_x": 1.5,  # at least, for one that `renumber` would have kept in the cache
    "renumbered_rows": 10.0,  # cycles to take a number of x there, and one of y back
    "imbalance": 0.196,  # of a block, by which threads finish apart
    "start": 1450.0,  # cycles until all threads work
}


def cost(work: Work, constants: Mapping[str, float]) -> float:
    """Cycles from the call to its return."""
    plan, device, counts = work.plan, work.context.device, work.counts
    execution = plan.find(CpuExecution) or CpuExecution()
    threads = execution.threads_on(device)
    compute = sum(constants[name] * counts[name] for name in CYCLES)
    if "avx512f" not in device.features:  # No register holds a dictionary.
        compute += constants["dictionary_values(bits=8)"] * counts["dictionary_values(bits=4)"]
    compute += constants["value_vectors"] * counts["value_vectors"] * (work.vectors - 1)
    if work.traffic <= threads * device.core_cache_bytes:
        level = "core"
    else:
        level = "shared" if work.traffic <= device.last_cache_bytes else "memory"
    transfer = work.traffic / constants[f"{level}_bytes"]
    cycles = max(compute, transfer) + constants["not_hidden"] * min(compute, transfer)
    cycles += constants["lookahead"] * counts["gathered"] * bool(execution.lookahead)
    if counts["renumbered_rows"]:
        cycles += constants["renumbered_rows"] * counts["renumbered_rows"]
    else:
        cold = counts["gathered"] * (1 - counts["in_panels"] / max(work.context.matrix.nnz, 1))
        cycles += cold * _waiting_for_x(work.context, execution, constants)
    # Threads take a while to start, and finish up to a block apart.
    block = cycles / max(1.0, counts["blocks"])
    lengths = work.context.lengths
    whole_rows = plan.names.isdisjoint({"block_split", "thread_nnz", "column_panels"})
    share = max(1 / threads, whole_rows * lengths.longest / max(lengths.nnz, 1))
    return cycles * share + (constants["start"] + constants["imbalance"] * block) * (threads > 1)


def _waiting_for_x(
    context: Context, execution: CpuExecution, constants: Mapping[str, float]
) -> float:
    """The cycles that a gathered number of x waits, in the matrix's own numbering."""
    if context.matrix.x_bytes <= context.device.core_cache_bytes:
        return 0.0
    if 2 * context.matrix.x_bytes <= context.device.last_cache_bytes:
        level = "shared"
    else:
        level = "foreseen" if execution.lookahead else "memory"
    least = constants["scattered_x"] * Renumber.promising(context)
    return max(least, context.matrix.spread * constants[f"{level}_x"])


def skeletons(context: Context) -> Iterator[Wish]:
    matrix, device = context.matrix, context.device
    lengths = matrix.lengths
    in_memory = matrix.csr_bytes > device.last_cache_bytes
    execution = CpuExecution(matrix.nnz > 8000, "packed", 8192 if in_memory else 0)
    outgrows_cores = matrix.csr_bytes > device.threads * device.core_cache_bytes
    trunk = (execution, AlternateSweeps()) if outgrows_cores else (execution,)
    # Large blocks sort better, and each thread needs several to share the work evenly.
    # Rows of even lengths gain little from sorting, so their blocks are smaller.
    even = lengths.longest < 16 * lengths.mean
    blocks = (8 if even else 4) * device.threads if execution.parallel else 1
    block_nnz = min(16384 if even else 32768, matrix.nnz // blocks)
    rows = max(1, min(512, int(block_nnz / max(lengths.mean, 1))))
    block = BlockRows(rows) if even else BlockNnz(max(1, block_nnz))
    thread = ThreadRow() if lengths.longest <= 96 else ThreadSplit(64)
    tail = (WarpLanes(16), NarrowColumns(16))
    yield trunk, [(block, thread, SortThreads(), *tail)]
    yield trunk, [(block, ThreadRow(), *tail)]
    if lengths.longest > matrix.nnz / (2 * device.threads):
        huge = (BlockSplit(4096), ThreadSplit(256), *tail)
        short = (block, thread, SortThreads(), *tail)
        yield (*trunk, BandRows(128, 4096, 32)), [short, short, huge]
        yield trunk, [huge]

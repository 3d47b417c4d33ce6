"""What a plan will cost, from the partition of a small sample: bytes, padding and loads.

The estimate orders the first trials and prunes hopeless ones. It never picks a winner.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from sparsepath.graph import Plan
from sparsepath.layout.partitioner import Partitioner, Warps, pack_warps
from sparsepath.strategies import Band, CpuExecution, CudaExecution, DictionaryValues, StepValues
from sparsepath.strategies.columns import Patches
from sparsepath.strategies.partition import Shape
from sparsepath.system.device import Device
from sparsepath.tuner.sampling import sample_rows

CPU_CYCLES = {
    "gathered": 0.55,  # one number of x
    "short_loads": 0.6,  # part of a vector of x
    "full_loads": 1.05,  # a whole vector of x, which nearly always crosses a cache line
    "broadcasts": 0.35,
    "value_vectors": 0.65,
    "lookups": 0.8,  # a dictionary entry from memory
    "steps": 0.5,
    "warps": 3.0,
    "commits": 0.85,  # an addition to a block's sums
    "row_ends": 8.0,  # of a segmented sum
    "scattered_rows": 1.8,
    "rows": 0.15,
    "blocks": 30.0,
}
"""Cycles of one core for each operation, fitted to measured trials."""

HALF_STORAGE = {"bytes": 0.62, "gathered": 2.0, "short_loads": 1.5, "commits": 2.0, "warps": 2.0}
"""What `symmetric_half` multiplies the counts by: each x that is read has a y that is added to."""

PATCH_TOLL = 1.015
"""Each kind of patch is one more loop and one more pass to build, so it must save something."""

IDLE_SHARE = 0.02
"""Patches with fewer cells than this share of the nonzeros could win only by noise."""

CPU_BYTES_PER_CYCLE = {"core": 40.0, "shared": 32.0, "memory": 9.0}
CUDA_BYTES_PER_NS = {"shared": 6000.0, "memory": 4000.0}
CUDA_LOAD_NS, CUDA_BARRIER_NS = 300.0, 40.0


@dataclass(frozen=True)
class Estimate:
    cost: float
    """Only ratios between plans for one matrix mean anything."""
    bytes: float
    idle: frozenset[str] = frozenset()
    """The patch strategies that find next to nothing, so that the plan is as good without them."""


class Estimator:
    def __init__(self, matrix: sp.csr_array, device: Device) -> None:
        self._device = device
        self._sample = sample_rows(matrix, 60_000, runs=10, align=256)
        self._partitioner = Partitioner(self._sample, device, keep_bytes=2**25)
        self._scale = max(matrix.nnz, 1) / max(self._sample.nnz, 1)
        self._vector_bytes = sum(matrix.shape) * matrix.dtype.itemsize
        self._longest_share = np.diff(matrix.indptr).max(initial=0) / max(matrix.nnz, 1)
        self._known: dict[Plan, Estimate] = {}

    def __call__(self, plan: Plan) -> Estimate:
        if plan not in self._known:
            try:
                bands = self._partitioner.bands(plan)
            except Exception:  # A user's strategy may raise anything. Its trial logs the cause.
                return Estimate(0.0, 0.0)
            counts = self.count(plan, bands)
            if "symmetric_half" in plan.names and self._device.kind == "cpu":
                # A sample's rows have lost their numbers, so nothing in it pairs up.
                counts.update({name: counts[name] * by for name, by in HALF_STORAGE.items()})
            size = counts["bytes"] * self._scale
            cost = self._cpu_cost if self._device.kind == "cpu" else self._cuda_cost
            patches = {node for path in plan.bands for node in path if isinstance(node, Patches)}
            toll = PATCH_TOLL ** len({node.name for node in patches})
            total = cost(plan, counts, size + self._vector_bytes) * toll
            found = self._shapes_found(bands)
            idle = frozenset(node.name for node in patches if node.shape not in found)
            self._known[plan] = Estimate(total, size, idle)
        return self._known[plan]

    def _shapes_found(self, bands: list[Band]) -> set[Shape]:
        streams = (stream for band in bands for stream in band.patches)
        return {s.shape for s in streams if s.sources.size >= IDLE_SHARE * self._sample.nnz}

    def count(self, plan: Plan, bands: list[Band]) -> dict[str, float]:
        """The operations and bytes of a product with the sample."""
        counts: Counter[str] = Counter(dict.fromkeys(CPU_CYCLES, 0))
        longest = 0.0
        for band in bands:
            rows = len(band.rows)
            scattered = rows * bool((np.diff(band.rows) != 1).sum() > rows / 64)
            counts.update(rows=rows, scattered_rows=scattered, bytes=2 * scattered)
            counts.update(blocks=len(band.blocks) - 1, row_ends=rows * band.crosses_rows)
            packed = pack_warps(band, self._sample.dtype.itemsize)
            for warps in packed:
                counts.update(self._count_warps(band, warps))
            if self._device.kind == "cuda":
                longest = max(longest, sum(_block_latency(plan, band, warps) for warps in packed))
        return {"bytes": 0, **counts, "latency": longest}

    def _count_warps(self, band: Band, warps: Warps) -> dict[str, float]:
        shape, dtype = warps.stream.shape, self._sample.dtype
        vector = min(warps.lanes, self._device.vector_lanes(dtype.itemsize))
        steps, slots = int(warps.steps.sum()), warps.slots
        loads = steps * shape.width * warps.lanes / min(shape.span, vector)
        if shape.span == 1:
            kind = "gathered"
        elif not shape.across:
            kind = "broadcasts" if shape.span >= vector else "gathered"
        else:
            kind = "full_loads" if shape.span >= vector else "short_loads"
        targets = warps.stream.runs.target
        in_order = (
            shape == Shape() and (np.diff(targets) == 1).mean() > 0.99 if len(targets) > 1 else True
        )
        commits = (
            1
            if in_order
            else warps.threads * shape.height * max(1, shape.span * shape.down // vector)
        )
        encoding = band.encoding
        if isinstance(encoding, StepValues) and not _mostly_uniform(self._sample, warps):
            encoding = None
        value_bytes = encoding.slot_bytes(dtype, warps.lanes) if encoding else dtype.itemsize
        indexed = isinstance(encoding, DictionaryValues) and (
            encoding.bits > 4 or "avx512f" not in self._device.features
        )
        index_bytes = self._index_bytes(band, warps)
        return {
            kind: loads,
            "value_vectors": slots / vector,
            "lookups": slots * indexed,
            "steps": steps,
            "warps": len(warps.steps),
            "commits": len(warps.steps) * commits,
            "slots": slots,
            "bytes": slots * value_bytes
            + steps * warps.threads * index_bytes
            + len(warps.steps) * (4 + 2 * (1 if in_order else warps.threads)),
        }

    def _index_bytes(self, band: Band, warps: Warps) -> float:
        window = 2**band.column_bits
        if band.matrix_columns <= window:
            return band.column_bits / 8
        # A step is narrow if its lanes are all near; neighbouring entries stand in for them.
        columns = warps.stream.columns
        near = np.mean(abs(np.diff(columns, prepend=columns[0])) < window // 2) ** 4
        return float(near * band.column_bits / 8 + (1 - near) * 4)

    def _cpu_cost(self, plan: Plan, counts: dict[str, float], traffic: float) -> float:
        device = self._device
        threads = device.threads if (plan.find(CpuExecution) or CpuExecution()).parallel else 1
        compute = self._scale * sum(cycles * counts[name] for name, cycles in CPU_CYCLES.items())
        if traffic <= threads * device.core_cache_bytes:
            level = "core"
        else:
            level = "shared" if traffic <= device.last_cache_bytes else "memory"
        transfer = traffic / CPU_BYTES_PER_CYCLE[level]
        work = max(compute, transfer) + 0.55 * min(compute, transfer)
        # Threads take a while to start, and finish up to a block apart.
        block = work / max(1.0, counts["blocks"] * self._scale)
        whole_rows = plan.names.isdisjoint({"block_split", "thread_nnz"})
        return work * max(1 / threads, self._longest_share * whole_rows) + (1500 + block / 8) * (
            threads > 1
        )

    def _cuda_cost(self, plan: Plan, counts: dict[str, float], traffic: float) -> float:
        level = "shared" if traffic <= self._device.last_cache_bytes else "memory"
        # A multiprocessor gets through about one warp's step in five nanoseconds.
        issue = 5 * self._scale * (counts["steps"] + 4 * counts["warps"]) / self._device.threads
        return max(traffic / CUDA_BYTES_PER_NS[level], issue) + counts["latency"]


def _block_latency(plan: Plan, band: Band, warps: Warps) -> float:
    """Nanoseconds that the slowest CUDA block spends on these warps, in dependent loads."""
    execution = plan.find(CudaExecution) or CudaExecution()
    loads = 2 * -(-warps.steps // execution.unroll) + 1
    blocks = np.searchsorted(band.blocks, warps.stream.runs.target[warps.first], side="right")
    busiest = np.bincount(blocks, loads).max() / execution.warps
    return float(CUDA_LOAD_NS * max(busiest, loads.max()) + CUDA_BARRIER_NS)


def _mostly_uniform(sample: sp.csr_array, warps: Warps) -> bool:
    """Whether the values of a step tend to agree, judged on the first step of each warp."""
    stream = warps.stream
    busy = warps.first[warps.steps > 0]
    threads = np.minimum(busy[:, None] + np.arange(warps.threads), len(stream.runs.start) - 1)
    entries = np.minimum(stream.runs.start[threads], len(stream.sources) - 1)
    cells = stream.sources[entries, : stream.shape.span].reshape(len(busy), -1)
    values = sample.data[cells]
    reference = sample.data[cells.max(axis=1, keepdims=True)]
    return bool(((values == reference) | (cells < 0)).all(axis=1).mean() > 0.5)

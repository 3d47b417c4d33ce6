"""What a plan will cost, from the partition of a small sample: bytes, padding and loads.

The estimate orders the first trials and prunes hopeless ones. It never picks a winner.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from sparsepath.graph import Plan
from sparsepath.kernels.cost import Work, cost_model
from sparsepath.layout.partitioner import Partitioner, Warps, pack_warps
from sparsepath.matrices.features import Features
from sparsepath.strategies import (
    Band,
    Context,
    DictionaryValues,
    StepValues,
)
from sparsepath.strategies.columns import Patches
from sparsepath.strategies.partition import Shape
from sparsepath.system.device import Device
from sparsepath.tuner.sampling import sample_rows

HALF_STORAGE = {"bytes": 0.62, "gathered": 2.0, "short_loads": 1.5, "commits": 2.0, "warps": 2.0}
"""What `symmetric_half` multiplies the counts by: each x that is read has a y that is added to."""

PATCH_TOLL = 1.015
"""Each kind of patch is one more loop and one more pass to build, so it must save something."""

IDLE_SHARE = 0.02
"""Patches with fewer cells than this share of the nonzeros could win only by noise."""


@dataclass(frozen=True)
class Estimate:
    cost: float
    """Only ratios between plans for one matrix mean anything."""
    bytes: float
    idle: frozenset[str] = frozenset()
    """The patch strategies that find next to nothing, so that the plan is as good without them."""


class Estimator:
    def __init__(self, matrix: sp.csr_array, device: Device) -> None:
        features = Features.of(matrix)
        self._context = Context(features, features.lengths, device)
        self._device, self._model = device, cost_model(device)
        self._sample = sample_rows(matrix, 60_000, runs=10, align=256)
        self._partitioner = Partitioner(self._sample, device, keep_bytes=2**25)
        self._scale = max(matrix.nnz, 1) / max(self._sample.nnz, 1)
        self._vector_bytes = sum(matrix.shape) * matrix.dtype.itemsize
        self._known: dict[Plan, Estimate] = {}

    def __call__(self, plan: Plan) -> Estimate:
        if plan not in self._known:
            try:
                bands = self._partitioner.bands(plan)
            except Exception:  # A user's strategy may raise anything. Its trial logs the cause.
                return Estimate(0.0, 0.0)
            sample = [(band, pack_warps(band, self._sample.dtype.itemsize)) for band in bands]
            counts = self.count(sample)
            if "symmetric_half" in plan.names and self._device.kind == "cpu":
                # A sample's rows have lost their numbers, so nothing in it pairs up.
                counts.update({name: counts[name] * by for name, by in HALF_STORAGE.items()})
            counts = defaultdict(float, {name: n * self._scale for name, n in counts.items()})
            size = counts["bytes"]
            work = Work(plan, self._context, counts, size + self._vector_bytes, sample)
            patches = {node for path in plan.bands for node in path if isinstance(node, Patches)}
            toll = PATCH_TOLL ** len({node.name for node in patches})
            total = self._model.cost(work, self._model.CONSTANTS) * toll
            found = self._shapes_found(bands)
            idle = frozenset(node.name for node in patches if node.shape not in found)
            self._known[plan] = Estimate(total, size, idle)
        return self._known[plan]

    def _shapes_found(self, bands: list[Band]) -> set[Shape]:
        streams = (stream for band in bands for stream in band.patches)
        return {s.shape for s in streams if s.sources.size >= IDLE_SHARE * self._sample.nnz}

    def count(self, sample: list[tuple[Band, list[Warps]]]) -> dict[str, float]:
        """The operations and bytes of a product with the sample."""
        counts: Counter[str] = Counter()
        for band, packed in sample:
            rows = len(band.rows)
            scattered = rows * bool((np.diff(band.rows) != 1).sum() > rows / 64)
            counts.update(rows=rows, scattered_rows=scattered, bytes=2 * scattered)
            counts.update(blocks=len(band.blocks) - 1, row_ends=rows * band.crosses_rows)
            for warps in packed:
                counts.update(self._count_warps(band, warps))
        return defaultdict(float, counts)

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

"""What a plan will cost, from the layout of a small sample: its bytes, padding and loads.

The estimate chooses the predicted plan, orders the first trials and prunes hopeless ones.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from sparsepath.graph import Plan
from sparsepath.kernels.cost import Work, cost_model
from sparsepath.layout.lowering import lower_structure
from sparsepath.layout.partitioner import Idle, PackedBand, Partitioner
from sparsepath.layout.parts import Layout, Part
from sparsepath.strategies import Stage
from sparsepath.tuner.sampling import sample_rows
from sparsepath.tuner.space import Space

SAMPLE_NNZ = 24_000
"""A larger sample costs more than the fixed part of a lowering, and predicts no better."""
SAMPLE_RUNS, SAMPLE_ALIGNMENT = 12, 96
"""Runs begin on whole patches of 32 rows, and on whole nodes of up to four unknowns or six."""
KEPT_BYTES = 2**24
"""Of partitions that several plans share."""
KEPT_COUNTS = 32

IDLE_MARGIN = 1.02
"""A plan sheds its idle nodes unless that raises its estimate by this factor."""

LARGEST_LAYOUT = 1.5
"""As a multiple of the CSR arrays. A larger layout wins only if all are."""


@dataclass(frozen=True)
class Estimate:
    cost: float
    """Only ratios between plans for one matrix mean anything. Infinite if the plan failed."""
    bytes: float
    plan: Plan
    """Without the nodes that do next to nothing, unless they are required."""


class Estimator:
    def __init__(self, space: Space, vectors: int = 1) -> None:
        self.space, self._vectors, self._model = space, vectors, cost_model(space.device)
        self.most_bytes = LARGEST_LAYOUT * space.features.csr_bytes + 512
        self._samples: dict[bool, Partitioner] = {}
        self._known: dict[Plan, Estimate] = {}
        self._counted: dict[object, tuple[Work, Idle]] = {}

    def __call__(self, plan: Plan) -> Estimate:
        if plan not in self._known:
            try:
                work, idle = self.work(plan)
            except Exception:  # A user's strategy may raise anything. Its trial logs the cause.
                estimate, idle = Estimate(math.inf, 0.0, plan), frozenset()
            else:
                cost = self._model.cost(work, self._model.CONSTANTS)
                estimate = Estimate(cost, work.counts["bytes"], plan)
            self._known[plan] = estimate
            # Nodes that are idle one by one may still matter together.
            simpler = self(self._without(plan, idle)) if idle else estimate
            if simpler.cost < IDLE_MARGIN * estimate.cost:
                self._known[plan] = simpler
        return self._known[plan]

    def work(self, plan: Plan) -> tuple[Work, Idle]:
        """Plans that differ only in how they are run share one count."""
        renumbers = self.space.is_renumbering(plan.trunk)
        key = renumbers, tuple(n for n in plan.trunk if n.stage >= Stage.ORDER), plan.bands
        if key not in self._counted:
            if len(self._counted) >= KEPT_COUNTS:
                del self._counted[next(iter(self._counted))]
            partitioner, matrix = self._sample(renumbers), self.space.matrix
            packed, idle = partitioner.packed(plan)
            layout = lower_structure(plan, partitioner, packed)
            encodings = {part.encoding for part in layout.parts()}
            last = ((at, path[-1]) for at, path in enumerate(plan.bands))
            idle |= {(at, n) for at, n in last if n.stage == Stage.VALUES and n not in encodings}
            scale = max(matrix.nnz, 1) / max(partitioner.matrix.nnz, 1)
            counts = _count(layout, packed)
            counts.update({name: count * scale for name, count in counts.items()})
            counts["renumbered_rows"] = matrix.shape[0] * renumbers
            traffic = counts["bytes"] + sum(matrix.shape) * matrix.dtype.itemsize * self._vectors
            work = Work(plan, self.space.context, counts, traffic, packed, self._vectors)
            self._counted[key] = work, idle
        work, idle = self._counted[key]
        return replace(work, plan=plan), idle

    def _sample(self, renumbered: bool) -> Partitioner:
        if renumbered not in self._samples:
            matrix = self.space.renumbered().matrix if renumbered else self.space.matrix
            sample, numbers = sample_rows(matrix, SAMPLE_NNZ, SAMPLE_RUNS, SAMPLE_ALIGNMENT)
            self._samples[renumbered] = Partitioner(sample, self.space.device, KEPT_BYTES, numbers)
        return self._samples[renumbered]

    def _without(self, plan: Plan, idle: Idle) -> Plan:
        trunk, *bands = (
            [node for node in path if (at, node) not in idle or node.name in self.space.require]
            for at, path, _ in self.space.paths(plan)
        )
        return self.space.nearest(trunk, bands)


def _count(layout: Layout, packed: list[PackedBand]) -> defaultdict[str, float]:
    """The operations and bytes of one product."""
    counts = defaultdict[str, float](float, bytes=layout.nbytes, partials=layout.partials)
    for band in layout.bands:
        counts["blocks"] += band.blocks
        counts["loops"] += band.blocks * len(band.parts)
    for (partition, streams), band in zip(packed, layout.bands, strict=False):
        rows = len(partition.rows)
        counts["rows"] += rows
        counts["in_panels"] += partition.in_panels
        counts["scattered_rows"] += rows * ("row_offsets" in band.fields)
        counts["row_ends"] += rows * partition.crosses_rows
        counts["length_changes"] += sum(np.count_nonzero(np.diff(w.steps)) for w in streams)
    for part in layout.parts():
        _count_part(counts, part, layout)
    return counts


def _count_part(counts: defaultdict[str, float], part: Part, layout: Layout) -> None:
    shape, slots = part.shape, len(part.sources)
    vector = min(part.lanes, layout.device.vector_lanes(layout.dtype.itemsize))
    steps = slots // (part.lanes * part.step_lines)
    if shape.span >= vector and shape.span > 1:
        kind = "full_loads" if shape.across else "broadcasts"
    else:
        kind = "short_loads" if shape.across and shape.span > 1 else "gathered"
    loads = steps * shape.width * part.lanes / min(shape.span, vector)
    counts[kind] += loads
    counts[f"mirrored_{'gathered' if kind == 'gathered' else 'loads'}"] += loads * part.mirrored
    counts["steps"] += steps
    counts["warps"] += part.warps
    counts["slots"] += slots
    counts["value_vectors"] += slots / vector
    commits = part.threads * shape.height * max(1, shape.span * shape.down // vector)
    counts["commits"] += part.warps * (1 if part.consecutive and shape.span == 1 else commits)
    if part.encoding is None:
        counts["bytes"] += slots * layout.dtype.itemsize
    else:
        counts[str(part.encoding)] += slots / vector
        # A table does not grow with the matrix.
        counts["bytes"] -= part.fields.arrays["table"].nbytes if "table" in part.fields else 0

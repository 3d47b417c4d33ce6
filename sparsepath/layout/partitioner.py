"""Applying a plan's strategies to a matrix, and packing the threads that result into warps."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsepath.graph import Plan
from sparsepath.strategies import Band, Stage, Strategy, Trunk
from sparsepath.strategies.partition import Shape, Stream, subdivide
from sparsepath.system.device import Device
from sparsepath.system.memory import Array


class Partitioner:
    """Partitions one matrix for many plans. Plans with a common prefix share its work."""

    def __init__(self, matrix: sp.csr_array, device: Device, keep_bytes: int = 0) -> None:
        self.matrix = matrix
        self.device = device
        self._capacity = keep_bytes // (8 * matrix.nnz + 32 * matrix.shape[0] + 1)
        self._states: dict[tuple[Any, ...], Any] = {}

    def bands(self, plan: Plan) -> list[Band]:
        trunk = tuple(node for node in plan.trunk if node.stage >= Stage.ORDER)
        compressed = self._recall(trunk)
        if compressed is None:
            state: Any = Trunk.of(self.matrix, self.device)
            for node in trunk:
                state = node.apply(state)
            compressed = self._keep(trunk, state)
        return [self._follow((trunk, at), band, plan.bands[at]) for at, band in compressed.items()]

    def _follow(self, key: tuple[Any, ...], band: Band, path: tuple[Strategy, ...]) -> Band:
        for node in path:
            key += (node,)
            if Stage.BLOCK < node.stage < Stage.WARP:  # Finding patches is the slow step.
                band = self._recall(key) or self._keep(key, _apply(node, band))
            else:
                band = _apply(node, band)
        return band

    def _recall(self, key: tuple[Any, ...]) -> Any:
        return self._keep(key, self._states.pop(key)) if key in self._states else None

    def _keep(self, key: tuple[Any, ...], state: Any) -> Any:
        self._states[key] = state
        while len(self._states) > self._capacity:
            del self._states[next(iter(self._states))]
        return state


def _apply(node: Strategy, band: Band) -> Band:
    if band.mirror is None:
        return node.apply(band)
    return replace(node.apply(band), mirror=replace(band.mirror, half=node.apply(band.mirror.half)))


@dataclass(frozen=True)
class Warps:
    """A stream's threads, as ranges that run in lockstep."""

    stream: Stream
    lanes: int
    first: Array
    size: Array
    steps: Array

    def take(self, chosen: Array) -> "Warps":
        first, size, steps = self.first[chosen], self.size[chosen], self.steps[chosen]
        return Warps(self.stream, self.lanes, first, size, steps)

    @property
    def threads(self) -> int:
        return self.lanes // self.stream.shape.span

    @property
    def slots(self) -> int:
        return int(self.steps.sum()) * self.threads * self.stream.shape.cells


def pack_warps(band: Band, itemsize: int) -> list[Warps]:
    """The warps of each stream that holds a nonzero. Threads beyond the lanes start another."""
    packed = []
    for stream in band.streams:
        if not stream.sources.size or (stream.shape == Shape() and stream.sources[0, 0] < 0):
            continue
        lanes = _lanes(band, stream.shape, itemsize)
        edges = subdivide(stream.runs.groups, lanes // stream.shape.span)
        steps = np.maximum.reduceat(stream.runs.count, edges[:-1])
        warps = Warps(stream, lanes, edges[:-1], np.diff(edges), steps)
        packed.append(warps.take(steps > 0) if band.patches or stream.mirrored else warps)
    return packed


def _lanes(band: Band, shape: Shape, itemsize: int) -> int:
    vector = band.device.vector_lanes(itemsize)
    if band.device.kind == "cuda":
        return vector
    if shape == Shape():
        return band.lanes or vector
    # About four independent sums hide the latency of a multiply-add.
    vectors = max(1, 4 // shape.height) if shape.height < 3 else 1
    return max(shape.span, vector, min(vectors * vector, 4 * shape.span))

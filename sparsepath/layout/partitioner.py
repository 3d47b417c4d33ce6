"""Applying a plan's strategies to a matrix, and packing the threads that result into warps."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsepath.graph import Plan
from sparsepath.matrices.numbering import Renumbered, renumbered
from sparsepath.strategies import Band, Move, Stage, Strategy, Trunk
from sparsepath.strategies.base import blamed_on
from sparsepath.strategies.partition import Shape, Stream, subdivide
from sparsepath.system.device import Device
from sparsepath.system.memory import Array


@dataclass(frozen=True)
class Warps:
    """A stream's threads, as ranges that run in lockstep."""

    stream: Stream
    lanes: int
    first: Array
    size: Array
    steps: Array

    def take(self, chosen: Array) -> Warps:
        first, size, steps = self.first[chosen], self.size[chosen], self.steps[chosen]
        return Warps(self.stream, self.lanes, first, size, steps)

    def blocks(self, band: Band) -> Array:
        """The block of each warp."""
        return np.searchsorted(band.blocks, self.stream.runs.target[self.first], side="right") - 1

    @property
    def threads(self) -> int:
        return self.lanes // self.stream.shape.span

    @property
    def slots(self) -> int:
        return int(self.steps.sum()) * self.threads * self.stream.shape.cells


PackedBand = tuple[Band, list[Warps]]

Idle = frozenset[tuple[int | None, Strategy]]
"""Nodes that did next to nothing, each with its band, or with None in the trunk."""


class Partitioner:
    """Partitions one matrix for many plans, from any thread.

    Plans that begin alike share the results of slow strategies, as far as `keep_bytes` allows.
    With `numbers`, the matrix is those rows of a larger one, and is only counted.
    `renumbering` gives `renumbered(matrix)`, for a caller who keeps that.
    """

    def __init__(
        self,
        matrix: sp.csr_array,
        device: Device,
        keep_bytes: int = 0,
        numbers: Array | None = None,
        renumbering: Callable[[], Renumbered] | None = None,
    ) -> None:
        self.matrix, self.device, self._numbers = matrix, device, numbers
        self._keep_bytes = keep_bytes
        self._renumbering: Callable[[], Renumbered] | None = renumbering or (
            lambda: renumbered(matrix, device.host_threads)
        )
        self._inner: tuple[Renumbered, Partitioner] | None = None
        self._capacity = keep_bytes // (8 * matrix.nnz + 32 * matrix.shape[0] + 1)
        self._recent: dict[tuple[Any, ...], tuple[Any, Idle]] = {}
        self._lasting: dict[tuple[Any, ...], tuple[Any, Idle]] = {}
        """The results of slow strategies on the whole matrix, which are few and dear."""
        self._lock = threading.Lock()

    def renumbered(self) -> tuple[Renumbered, Partitioner] | None:
        """The matrix renumbered, and its partitioner. None if it is not square, or is that one."""
        rows, columns = self.matrix.shape
        if self._renumbering is None or not 0 < rows == columns:
            return None
        with self._lock:
            if self._inner is None:
                found = self._renumbering()
                inner = Partitioner(found.matrix, self.device, self._keep_bytes)
                inner._renumbering, self._inner = None, (found, inner)
            return self._inner

    def packed(self, plan: Plan) -> tuple[list[PackedBand], Idle]:
        """The bands that write a row, each with its warps."""
        bands, idle = self._partition(plan)
        writing = (band for band in bands if (band.rows[:1] >= 0).any())
        return [(band, pack_warps(band, self.matrix.dtype.itemsize)) for band in writing], idle

    def _partition(self, plan: Plan) -> tuple[list[Band], Idle]:
        trunk = tuple(node for node in plan.trunk if node.stage >= Stage.ORDER)
        compressed, idle = self._follow(None, None, (), trunk)
        bands = []
        for at, start in compressed.items():
            band, idle_here = self._follow(at, start, trunk, plan.bands[at])
            bands.append(band)
            idle |= idle_here
        return bands, idle

    def _follow(
        self, at: int | None, start: Band | None, trunk: Move, path: Move
    ) -> tuple[Any, Idle]:
        """The state at the end of a path, from the last one before it that has been kept."""
        if not path:
            return start or Trunk.of(self.matrix, self.device), frozenset()
        node, key = path[-1], (at, trunk, path)
        result = (self._lasting.get(key) or self._recent.get(key)) if node.slow else None
        if result is None:
            before, idle = self._follow(at, start, trunk, path[:-1])
            after = self._apply(node, before)
            result = after, (idle | {(at, node)} if node.is_idle(before, after) else idle)
        if node.slow and self._keep_bytes:
            with self._lock:
                kept = self._lasting if node.stage < Stage.COMPRESS else self._recent
                kept.pop(key, None)
                kept[key] = result
                if len(self._recent) > self._capacity:
                    del self._recent[next(iter(self._recent))]
        return result

    def _apply(self, node: Strategy, state: Any) -> Any:
        numbers = self._numbers
        with blamed_on(node):
            result = node.apply(state) if numbers is None else node.apply_to_sample(state, numbers)
        if not isinstance(state, Band) or state.mirror is None:
            return result
        half = self._apply(node, state.mirror.half)
        return replace(result, mirror=replace(state.mirror, half=half))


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
    if band.device.ranges.warp_lanes:
        return vector
    if shape == Shape():
        return band.lanes or vector
    # About four independent sums hide the latency of a multiply-add.
    vectors = max(1, 4 // shape.height) if shape.height < 3 else 1
    return max(shape.span, vector, min(vectors * vector, 4 * shape.span))

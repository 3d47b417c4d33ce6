"""A program as data: phases of tiles, which the pool runs in one call with a barrier after each.

Costs are in cycles, roughly. Nothing here needs a layout, or imports Numba.
"""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparsepath.kernels.cpu import structures
from sparsepath.kernels.cpu.jit import compile_source
from sparsepath.kernels.cpu.runtime import runtime
from sparsepath.system.device import Device
from sparsepath.system.memory import Array, allocate

SYMBOL = "run_blocks"
"""The name of the function in a routine's source."""
TILES_PER_THREAD = 48
"""Enough that a thread which ends early can take over work in small pieces."""
LEAST_TILE_COST = 1500
"""Claiming a tile takes some fifty cycles, and releasing the GIL a hundred."""
LEAST_BORROWING_COST = 20_000
"""For each thread. A call on OpenBLAS's threads takes up to a microsecond longer than on ours."""
SHORT_PHASE_COST = 50_000
"""For each thread. Below this, taking over tiles costs more in cache misses than it saves."""
CACHE_LINE = 64
_TILE = np.dtype(structures.Tile)


def tile_cost(total: float, threads: int) -> float:
    """What one tile should cost, in a phase that costs `total`."""
    return max(LEAST_TILE_COST, total / (threads * TILES_PER_THREAD))


@dataclass(frozen=True, eq=False)
class Routine:
    """The IR of `void run_blocks(arrays, call, first, stop)`, and the arrays that it is given."""

    source: str
    arrays: Sequence[Array]
    workspace_bytes: int = 0
    is_general: bool = False
    """Its source serves any matrix, so its machine code is worth keeping on disk."""


@dataclass(frozen=True, eq=False)
class Phase:
    """Tiles that may run in any order, and at the same time."""

    routines: Sequence[Routine]
    tiles: Array
    """A row for each tile: the number of its routine, first and stop."""
    shares: Array
    """Thread t starts on the tiles from `shares[t]` to `shares[t + 1]`."""
    cost: float = 0.0
    positions: Array | None = None
    """The row of y near which each tile starts, where that is known."""
    x_offset: int | None = None
    """The phase reads the scratch memory from this byte on, in place of x."""
    y_offset: int | None = None
    """Likewise for y. Such a phase is given alpha = 1 and beta = 0."""
    has_even_shares: bool = True
    """Otherwise their costs are guesses, so threads take over tiles even in a short phase."""

    @property
    def threads(self) -> int:
        return len(self.shares) - 1

    @classmethod
    def single(cls, routine: Routine, count: int) -> Phase:
        """One tile, from 0 to `count`, which the calling thread runs."""
        return cls([routine], np.array([[0, 0, count]]), np.array([0, 1]), cost=count)

    @classmethod
    def balanced(
        cls,
        routines: Sequence[Routine],
        tiles: Array,
        costs: Array,
        threads: int,
        positions: Array | None = None,
    ) -> Phase:
        """Shares of equal cost, for as many of the threads as the work pays for."""
        total = float(costs.sum())
        threads = max(1, min(threads, len(tiles), int(total // (2 * LEAST_TILE_COST))))
        middles = np.cumsum(costs) - costs / 2
        shares = np.searchsorted(middles, np.arange(threads + 1) * total / threads)
        shares[-1] = len(tiles)
        return cls(routines, tiles, shares, total, positions)

    @classmethod
    def over_rows(cls, routine: Routine, edges: Array, costs: Array, threads: int) -> Phase:
        """A tile from each of the `edges` to the next, at these `costs`."""
        tiles = np.column_stack([np.zeros_like(edges[1:]), edges[:-1], edges[1:]])
        return cls.balanced([routine], tiles, costs, threads, positions=edges[:-1])


@dataclass(frozen=True, eq=False)
class Program:
    phases: Sequence[Phase]
    """At least one."""
    device: Device
    dtype: np.dtype
    x_length: int
    y_length: int
    scratch_bytes: int = 0
    """Uninitialised memory that each call has to itself, as `Call.scratch`."""
    alternates: bool = False
    """Every other call takes its tiles in reverse order."""
    any_width: bool = False
    """x and y may be any one multiple of their lengths, which is `Call.width`."""
    turns_back: bool = False
    """A call starts where the last call of any program ended, on the rows that are in the cache."""

    @property
    def workspace_bytes(self) -> int:
        """What each thread needs as `Call.workspace`."""
        needs = (routine.workspace_bytes for phase in self.phases for routine in phase.routines)
        return _whole_lines(max(needs, default=0))

    def compile(self) -> Callable[[Any, Any, Any, Any], bool]:
        """`run(x, y, alpha, beta)`, on flat arrays. False means that it refused the arguments."""
        owned: list[Any] = []

        def address(array: Array) -> int:
            owned.append(array)
            return int(array.ctypes.data)

        def describe(phase: Phase) -> structures.Phase:
            functions = np.zeros(len(phase.routines), _TILE)
            for at, routine in enumerate(phase.routines):
                owned.append(
                    code := compile_source(routine.source, self.device, routine.is_general)
                )
                functions["function"][at] = code.address(SYMBOL)
                functions["arrays"][at] = address(np.array([*map(address, routine.arrays)], int))
            tiles = functions[phase.tiles[:, 0]]
            tiles["first"], tiles["stop"] = phase.tiles[:, 1], phase.tiles[:, 2]
            return structures.Phase(
                tiles=address(tiles),
                tile_count=len(tiles),
                shares=address(phase.shares.astype(np.int64)),
                threads=phase.threads,
                is_short=phase.has_even_shares and phase.cost / phase.threads < SHORT_PHASE_COST,
                x_offset=-1 if phase.x_offset is None else phase.x_offset,
                y_offset=-1 if phase.y_offset is None else phase.y_offset,
            )

        phases = (structures.Phase * len(self.phases))(*map(describe, self.phases))
        dtype, pool = np.dtype(self.dtype.char), runtime().pool
        scalar_types = (float, complex) if dtype.kind == "c" else (float,)
        threads = max(phase.threads for phase in self.phases)
        cost = sum(phase.cost / phase.threads for phase in self.phases)
        scratch_bytes = _whole_lines(self.scratch_bytes)
        memory_bytes = scratch_bytes + threads * self.workspace_bytes + 1  # malloc(0) may be null.
        fields = structures.Program(
            pool=ctypes.addressof(pool),
            array_type=id(np.ndarray),
            dtype=id(dtype),
            scalar_types=id(scalar_types),
            x_length=self.x_length,
            y_length=self.y_length,
            itemsize=dtype.itemsize,
            any_width=self.any_width and self.x_length > 0,
            phases=ctypes.addressof(phases),
            phase_count=len(phases),
            threads=threads,
            may_borrow=threads > 1 and cost >= LEAST_BORROWING_COST and pool.read_clock is not None,
            keeps_gil=cost < LEAST_TILE_COST and not self.any_width,
            memory_bytes=memory_bytes,
            scratch_bytes=scratch_bytes,
            workspace_bytes=self.workspace_bytes,
            memory=address(allocate(memory_bytes, np.uint8)),
            alternates=self.alternates or self.turns_back,
            direction=1,
        )
        last = pool if self.turns_back else fields
        fields.last_direction = ctypes.addressof(last) + type(last).direction.offset
        compiled = np.frombuffer(memoryview(fields), np.uint8).view(_Compiled)
        compiled.program, compiled.owned = self, [*owned, phases, dtype, scalar_types]
        return runtime().entry_point(compiled)


class _Compiled(np.ndarray):
    """The bytes of a `structures.Program`. It owns everything that they point at."""

    program: Program
    owned: list[Any]


def program_of(run: Any) -> Program | None:
    """The program that `run` was compiled from, or None if it is any other callable."""
    compiled = getattr(run, "__self__", None)
    return compiled.program if isinstance(compiled, _Compiled) else None


def _whole_lines(size: int) -> int:
    return -(-size // CACHE_LINE) * CACHE_LINE

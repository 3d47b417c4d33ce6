"""Interleaving the entries of a warp's threads, so that a step is contiguous in memory."""

from collections.abc import Callable

import numpy as np

from sparsepath.layout.fields import Fields
from sparsepath.layout.partitioner import Warps
from sparsepath.strategies import Band
from sparsepath.strategies.partition import NO_ENTRY, offsets
from sparsepath.system.compiled import compiled
from sparsepath.system.memory import Array, allocate
from sparsepath.system.threads import in_slices

WORK_PER_SLOT = 4
"""Placing a slot takes about as long as copying this many numbers."""


def interleave(fields: Fields, band: Band, warps: Warps, starts: Array, counts: Array) -> Array:
    """Add the column indices to `fields`, and return the source of each slot's value.

    `starts` and `counts` have a row for each warp and a column for each of its threads. Two threads
    whose entries 0 to 2 and 3 to 4 have the columns [10,12,900] and [11,13], with 8-bit indices:

        warp_base [10]  near [0,1, 2,3]  far [900,10]  sources [0,3, 1,4, 2,NO_ENTRY]
    """
    stream, shape = warps.stream, warps.stream.shape
    window = 2**band.column_bits

    def in_parallel(work: Callable[[slice], None]) -> None:
        in_slices(work, len(starts), band.device.host_threads, WORK_PER_SLOT * warps.slots)

    bases = np.zeros(len(starts), np.int64)
    far_steps = np.zeros_like(bases)
    # Mirrored padding adds zeros to y at its warp's base, which must therefore be in its tile.
    if band.matrix_columns > window or stream.mirrored:
        in_parallel(
            lambda at: _place_windows(
                stream.columns, starts[at], counts[at], window, bases[at], far_steps[at]
            )
        )
        if band.crosses_rows:  # These entries must stay in order.
            far_steps = np.where(far_steps > 0, warps.steps, 0)
    if band.column_bits == 32:
        far_steps = warps.steps
    step_edges, far_edges = offsets(warps.steps), offsets(far_steps)
    near = allocate(int(step_edges[-1] - far_edges[-1]) * warps.threads, np.uint16)
    far = allocate(int(far_edges[-1]) * warps.threads, np.int32)
    sources = np.empty(warps.slots, stream.sources.dtype)
    in_parallel(lambda at: _fill(
        stream.columns, stream.sources.ravel(), shape.span, shape.height * shape.width, starts[at],
        counts[at], step_edges[at.start :], far_edges[at.start :], bases[at], window, near, far,
        sources,
    ))  # fmt: skip
    if len(near):
        fields.add_table("warp_base", bases)
        if band.column_bits == 8:
            fields.add_array("near", near, np.uint8)
        else:
            fields.arrays["near"] = near
    if len(far):
        fields.arrays["far"] = far
    if len(near) and len(far):
        fields.add_table("warp_far", far_edges)
    if band.crosses_rows:
        closes = _mark_row_ends(band.indptr, starts, counts, step_edges)
        fields.add_array("closes", closes, f"u{max(1, warps.lanes // 8)}")
    return sources


@compiled
def _place_windows(
    columns: Array, starts: Array, counts: Array, window: int, bases: Array, far_steps: Array
) -> None:
    """Put each warp's window over its columns, and count the steps that those outside it need."""
    threads = starts.shape[1]
    middles = np.empty(threads, np.int64)
    for warp in range(len(starts)):
        low, high, busy = 2**31, 0, 0
        for thread in range(threads):
            start, count = starts[warp, thread], counts[warp, thread]
            for entry in range(start, start + count):
                column = columns[np.uint64(entry)]
                low, high = min(low, column), max(high, column)
            if count:
                middles[busy] = columns[start + count // 2]
                busy += 1
        if high - low < window:
            bases[warp] = low if busy else 0
            continue
        centre, most_near = 0, 0
        for candidate in range(0, busy, 1 + busy // 4):
            near = 0
            for other in range(busy):
                near += abs(middles[other] - middles[candidate]) < window // 4
            if near > most_near:
                centre, most_near = middles[candidate], near
        base = bases[warp] = max(low, min(centre - window // 2, high - window + 1))
        for thread in range(threads):
            outside = 0
            start = starts[warp, thread]
            for entry in range(start, start + counts[warp, thread]):
                column = columns[np.uint64(entry)]
                outside += (column < base) | (column >= base + window)
            far_steps[warp] = max(far_steps[warp], outside)


@compiled
def _fill(
    columns: Array,
    cells: Array,
    span: int,
    lines: int,
    starts: Array,
    counts: Array,
    step_edges: Array,
    far_edges: Array,
    bases: Array,
    window: int,
    near: Array,
    far: Array,
    sources: Array,
) -> None:
    """Padding gets its warp's base for a column, which is always inside x.

    Indices are unsigned, so that Numba does not test them for a sign.
    """
    threads, u = starts.shape[1], np.uint64
    size = lines * span
    for warp in range(len(starts)):
        base, first_step = bases[warp], step_edges[warp]
        near_steps = step_edges[warp + 1] - first_step - (far_edges[warp + 1] - far_edges[warp])
        near_at, far_at = (first_step - far_edges[warp]) * threads, far_edges[warp] * threads
        near[near_at : near_at + near_steps * threads] = 0
        far[far_at : far_edges[warp + 1] * threads] = base
        sources[first_step * threads * size : step_edges[warp + 1] * threads * size] = NO_ENTRY
        for thread in range(threads):
            next_near, next_far, start = 0, near_steps, starts[warp, thread]
            for entry in range(start, start + counts[warp, thread]):
                column = columns[u(entry)]
                if next_near < near_steps and u(column - base) < u(window):
                    step = next_near
                    next_near += 1
                    near[u(near_at + step * threads + thread)] = column - base
                else:
                    step = next_far
                    next_far += 1
                    far[u(far_at + (step - near_steps) * threads + thread)] = column
                slot = ((first_step + step) * lines * threads + thread) * span
                if size == 1:
                    sources[u(slot)] = cells[u(entry)]
                    continue
                for line in range(lines):
                    to, cell = u(slot + line * threads * span), u(entry * size + line * span)
                    for lane in range(u(span)):
                        sources[to + lane] = cells[cell + lane]


@compiled
def _mark_row_ends(indptr: Array, starts: Array, counts: Array, warp_steps: Array) -> Array:
    ends = np.zeros(indptr[-1] + 1, np.uint8)
    for end in indptr:
        ends[end] = 1
    closes = np.zeros(warp_steps[-1], np.uint64)
    for warp in range(len(starts)):
        for thread in range(starts.shape[1]):
            for step in range(counts[warp, thread]):
                bit = np.uint64(ends[starts[warp, thread] + step + 1])
                closes[warp_steps[warp] + step] |= bit << np.uint64(thread)
    return closes

"""Putting a matrix's values into a layout, at first and again when they change."""

from collections.abc import Callable

import numba
import numpy as np

from sparsepath.kernels.fields import allocate
from sparsepath.kernels.layout import Layout, Part
from sparsepath.matrices.values import Array, reals, words


def gather_slots(values: Array, sources: Array, lanes: int, out: Array | None = None) -> Array:
    """The value of each slot, in the form that `strategies.values` describes."""
    slots = allocate(len(sources), values.dtype) if out is None else out.view(values.dtype)
    parts = 2 if values.dtype.kind == "c" else 1
    bits, slot_bits = words(reals(values)).ravel(), words(reals(slots)).ravel()
    _gather(bits, sources, parts, bits.dtype.type(1 << 8 * bits.itemsize - 1), slot_bits)
    return slots.reshape(-1, lanes)


@numba.njit(cache=True, nogil=True)
def _gather(bits: Array, sources: Array, parts: int, minus_zero: int, slots: Array) -> None:
    if parts == 1:
        for slot in range(len(sources)):
            first = bits[np.uint64(max(sources[slot], 0))]
            slots[slot] = (first if first else minus_zero) * (sources[slot] >= 0)
        return
    for slot in range(len(sources)):
        at, live = 2 * np.int64(max(sources[slot], 0)), sources[slot] >= 0
        slots[2 * slot] = (bits[at] if bits[at] else minus_zero) * live
        slots[2 * slot + 1] = bits[at + 1] * live


def add_values(part: Part, values: Array) -> Part:
    slots = gather_slots(values, part.sources, part.lanes)
    if part.encoding is None:
        part.fields.arrays["values"] = reals(slots.ravel())
    else:
        for name, array in part.encoding.encode(slots).items():
            part.fields.add_array(name, array)
    return part


def prepare_values(layout: Layout, values: Array) -> Callable[[], None]:
    """Encode new values, or raise MisfitError. Calling the result writes them into the layout."""
    encoded = [
        part.encoding and part.encoding.encode(gather_slots(values, part.sources, part.lanes))
        for part in layout.parts()
    ]

    def commit() -> None:
        for part, arrays in zip(layout.parts(), encoded, strict=True):
            if arrays is None:
                gather_slots(values, part.sources, part.lanes, out=part.fields.arrays["values"])
                continue
            for name, array in arrays.items():
                part.fields.arrays[name][:] = array

    return commit

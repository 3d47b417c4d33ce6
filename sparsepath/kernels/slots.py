"""Putting a matrix's values into a layout, at first and again when they change."""

from collections.abc import Callable, Iterator

import numba
import numpy as np

from sparsepath.kernels.fields import allocate
from sparsepath.kernels.layout import Layout, Part
from sparsepath.matrices.values import Array, reals

CHUNK = 2**15
"""Slots that are encoded at a time, while they are in the cache."""


def _gather_slots(values: Array, sources: Array, slots: Array) -> None:
    """The value of each slot, in the form that `strategies.values` describes."""
    bits = reals(values).view(f"u{values.real.itemsize}")
    minus_zero = bits.dtype.type(1 << 8 * bits.itemsize - 1)
    _gather(bits, sources, values.itemsize // bits.itemsize, minus_zero, slots.view(bits.dtype))


def slot_chunks(part: Part, values: Array) -> Iterator[Array]:
    buffer = np.empty(min(CHUNK, len(part.sources)), values.dtype)
    for start in range(0, len(part.sources), CHUNK):
        sources = part.sources[start : start + CHUNK]
        _gather_slots(values, sources, buffer[: len(sources)])
        yield buffer[: len(sources)].reshape(-1, part.lanes)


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
    if part.encoding is None:
        part.fields.arrays["values"] = slots = reals(allocate(len(part.sources), values.dtype))
        _gather_slots(values, part.sources, slots)
    else:
        for name, array in part.encoding.encode(slot_chunks(part, values)).items():
            part.fields.add_array(name, array)
    return part


def prepare_values(layout: Layout, values: Array) -> Callable[[], None]:
    """Encode new values, or raise MisfitError. Calling the result writes them into the layout."""
    encoded = [
        part.encoding.encode(slot_chunks(part, values)) if part.encoding else None
        for part in layout.parts()
    ]

    def commit() -> None:
        for part, arrays in zip(layout.parts(), encoded, strict=True):
            if arrays is None:
                _gather_slots(values, part.sources, part.fields.arrays["values"])
                continue
            for name, array in arrays.items():
                part.fields.arrays[name][:] = array

    return commit

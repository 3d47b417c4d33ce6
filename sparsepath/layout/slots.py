"""Putting a matrix's values into a layout, at first and again when they change."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from sparsepath.layout.parts import BandLayout, Layout, Part
from sparsepath.matrices.values import are_twins, reals
from sparsepath.strategies import MisfitError
from sparsepath.strategies.base import blamed_on
from sparsepath.system.compiled import compiled
from sparsepath.system.memory import Array, allocate, lies_on_huge_pages
from sparsepath.system.prefetch import AHEAD, prefetch
from sparsepath.system.threads import in_slices

CHUNK = 2**16
"""Slots that are encoded at a time, while they are in the cache."""


class StaleLayoutError(MisfitError):
    """New values fit the layout's plan, but it would lay them out in another way."""


def _gather_slots(values: Array, sources: Array, slots: Array) -> None:
    """The value of each slot, in the form that `strategies.encoding` describes."""
    bits = reals(values).view(f"u{values.real.itemsize}")
    minus_zero = bits.dtype.type(1 << 8 * bits.itemsize - 1)
    _gather(bits, sources, values.itemsize // bits.itemsize, minus_zero, slots.view(bits.dtype))


class PartSlots:
    """The `Slots` of one part."""

    def __init__(self, part: Part, values: Array, threads: int) -> None:
        self._part, self._values, self._threads = part, values, threads
        self.dtype, self.count = values.dtype, len(part.sources)

    def _visit(self, starts: range, work: Callable[[int, Array], Any]) -> list[Any]:
        def share(chunks: slice) -> list[Any]:
            buffer, results = np.empty(min(CHUNK, self.count), self.dtype), []
            for start in starts[chunks]:
                sources = self._part.sources[start : start + CHUNK]
                _gather_slots(self._values, sources, buffer[: len(sources)])
                results.append(work(start, buffer[: len(sources)].reshape(-1, self._part.lanes)))
            return results

        shares = in_slices(share, len(starts), self._threads, len(starts) * CHUNK)
        return [result for results in shares for result in results]

    def each_chunk(self, work: Callable[[Array], Any]) -> list[Any]:
        return self._visit(range(0, self.count, CHUNK), lambda _, chunk: work(chunk))

    def converted(self, convert: Callable[[Array], Array], spare: int = 0) -> Array:
        (first,) = self._visit(range(1), lambda _, chunk: convert(chunk))
        items = len(first) * self.count // min(CHUNK, self.count)
        whole = allocate(items + spare, first.dtype)
        whole[: len(first)], whole[items:] = first, 0

        def store(start: int, chunk: Array) -> None:
            piece, at = convert(chunk), start // CHUNK * len(first)
            whole[at : at + len(piece)] = piece

        self._visit(range(CHUNK, self.count, CHUNK), store)
        return whole


@compiled
def _gather(bits: Array, sources: Array, parts: int, minus_zero: int, slots: Array) -> None:
    last = len(sources) - 1
    if parts == 1:
        for slot in range(len(sources)):
            prefetch(bits, sources[np.uint64(min(slot + AHEAD, last))])
            first = bits[np.uint64(max(sources[slot], 0))]
            slots[slot] = (first if first else minus_zero) * (sources[slot] >= 0)
        return
    for slot in range(len(sources)):
        prefetch(bits, 2 * sources[np.uint64(min(slot + AHEAD, last))])
        at, live = 2 * np.int64(max(sources[slot], 0)), sources[slot] >= 0
        slots[2 * slot] = (bits[at] if bits[at] else minus_zero) * live
        slots[2 * slot + 1] = bits[at + 1] * live


def _write_plain(part: Part, values: Array, threads: int) -> None:
    sources, slots = part.sources, part.fields.arrays["values"].view(values.dtype)
    in_slices(lambda at: _gather_slots(values, sources[at], slots[at]), len(sources), threads)


def _encode(part: Part, values: Array, threads: int) -> dict[str, Array] | None:
    if part.encoding is None:
        return None
    with blamed_on(part.encoding):
        return part.encoding.encode(PartSlots(part, values, threads))


def add_encoded_values(part: Part, values: Array, threads: int) -> Part:
    arrays = _encode(part, values, threads)
    if arrays is None:
        return part
    for name, array in arrays.items():
        if lies_on_huge_pages(array):
            part.fields.arrays[name] = array
        else:
            part.fields.add_array(name, array)
    return replace(part, value_arrays=tuple(arrays))


def add_plain_values(layout: Layout, values: Array) -> None:
    for part in layout.parts():
        if part.encoding is None:
            part.fields.arrays["values"] = reals(allocate(len(part.sources), values.dtype))
            _write_plain(part, values, layout.device.host_threads)


def _still_twins(band: BandLayout, twins: Array, values: Array, threads: int) -> bool:
    def equal(at: slice) -> bool:
        return bool(are_twins(values, twins[:, at], band.hermitian).all())

    return all(in_slices(equal, twins.shape[1], threads))


def prepare_values(layout: Layout, values: Array) -> Callable[[], None]:
    """Encode new values, or raise MisfitError. Calling the result writes them into the layout."""
    threads = layout.device.host_threads
    for band in layout.bands:
        if band.twins is not None and not _still_twins(band, band.twins, values, threads):
            raise MisfitError("symmetric_half does not fit: the values are no longer symmetric")
        apart = band.unequal_twins
        if apart is not None and apart.size and are_twins(values, apart, band.hermitian).any():
            raise StaleLayoutError("symmetric_half would now store other pairs once")
    encoded = [(part, _encode(part, values, threads)) for part in layout.parts()]

    def commit() -> None:
        for part, arrays in encoded:
            if arrays is None:
                _write_plain(part, values, threads)
            for name, array in (arrays or {}).items():
                part.fields.arrays[name][:] = array

    return commit

"""Doubles in seven bytes, for a matrix whose values are all of about the same size."""

from dataclasses import dataclass

import numpy as np

from sparsepath.matrices.values import MANTISSA_BITS, exponent_ranges, reals
from sparsepath.strategies.base import Context, register
from sparsepath.strategies.encoding import Index, Lanes, Slots, ValueEncoding, ValueOps
from sparsepath.system.compiled import compiled
from sparsepath.system.memory import Array

BINADES = 7
"""The exponents that three bits tell apart, beside that of zero."""
SPARE_BYTES = 16
"""A kernel loads whole words or vectors, which reach past the last value."""


@register
@dataclass(frozen=True)
class ShortExponents(ValueEncoding):
    """A sign, the 52 bits of the fraction, and three bits of exponent, counted for each sign from
    its lowest. It fits if the values of each sign lie within seven powers of two."""

    name = "short_exponents"
    sample_misjudges = True

    @classmethod
    def promising(cls, context: Context) -> bool:
        matrix = context.matrix
        from_memory = matrix.csr_bytes > context.device.last_cache_bytes
        return from_memory and matrix.exact_bits == 64 and 0 < matrix.binades <= BINADES

    def encode(self, slots: Slots) -> dict[str, Array]:
        if np.finfo(slots.dtype).bits != 64:
            raise self.misfit("its values are not doubles")
        ranges = np.array(slots.each_chunk(lambda chunk: exponent_ranges(chunk.ravel())))
        lowest, highest = ranges[:, :, 0].min(axis=0), ranges[:, :, 1].max(axis=0)
        if (highest - lowest >= BINADES).any():
            raise self.misfit(f"its values of one sign span more than {BINADES} powers of two")
        shifts = (np.minimum(lowest, highest) - 1).astype(np.uint64) << np.uint64(MANTISSA_BITS)
        spare = SPARE_BYTES + -7 * slots.count * (slots.dtype.itemsize // 8) % 8
        packed = slots.converted(lambda c: _pack(reals(c.ravel()).view(np.uint64), shifts), spare)
        return {"values": packed.view(np.int64), "shifts": shifts.view(np.int64)}

    def decode(self, ops: ValueOps, line: Index, lanes: int) -> Lanes:
        return ops.seven_bytes("values", "shifts", line)


@compiled
def _pack(bits: Array, shifts: Array) -> Array:
    packed = np.empty(7 * len(bits), np.uint8)
    for at in range(len(bits)):
        sign, size = bits[at] >> np.uint64(63), bits[at] & np.uint64(2**63 - 1)
        word = (size - shifts[sign] if size else size) | sign << np.uint64(55)
        for byte in range(7):
            packed[np.uint64(7 * at + byte)] = word >> np.uint64(8 * byte)
    return packed

"""What a matrix's values allow: few distinct ones, a narrower float, symmetry. All by bits."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsepath.matrices.canonical import offset_type
from sparsepath.system.compiled import compiled
from sparsepath.system.memory import Array, same_bits, words
from sparsepath.system.prefetch import AHEAD, prefetch
from sparsepath.system.threads import in_slices

MANTISSA_BITS = 52


def reals(values: Array) -> Array:
    """A view with each complex value as two real ones."""
    return values.view(values.real.dtype)


class Dictionary:
    """Numbers distinct values as they come. Entry 0 is +0.0, which layouts use for padding."""

    def __init__(self, dtype: np.dtype[Any], limit: int) -> None:
        self.table = np.zeros(limit, dtype)
        self.used = 1
        self._hash_bits = max(12, limit.bit_length() + 1)
        self._cells = np.full(2**self._hash_bits, -1, np.int32)
        self._cells[0] = 0

    def code(self, values: Array) -> Array | None:
        """Codes with `table[codes] == values`, or None once the table overflows."""
        codes = np.empty(len(values), np.uint16)
        table = words(self.table)
        self.used = _code(words(values), table, self.used, self._cells, self._hash_bits, codes)
        return codes if self.used <= len(table) else None


@compiled
def _code(values: Array, table: Array, used: int, cells: Array, bits: int, codes: Array) -> int:
    last = np.uint64(values.shape[1] - 1)
    for index in range(len(values)):
        low, high = values[index, 0], values[index, last]
        mixed = np.uint64(low) + np.uint64(high) * np.uint64(6)
        mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        cell = mixed >> np.uint64(64 - bits)
        while True:
            code = cells[cell]
            if code < 0:
                if used >= len(table):
                    return used + 1
                table[used, 0], table[used, last] = low, high
                cells[cell] = used
                used += 1
            elif table[np.uint32(code), 0] == low and table[np.uint32(code), last] == high:
                codes[index] = code
                break
            else:
                cell = (cell + np.uint64(1)) & np.uint64(len(cells) - 1)
    return used


def narrowed(values: Array, bits: int) -> Array | None:
    """The real parts and imaginary parts as float32, or as bfloat16 bits, if nothing is lost."""
    parts = reals(values)
    with np.errstate(all="ignore"):
        single = parts.astype(np.float32)
        if not same_bits(single.astype(parts.dtype), parts):
            return None
    if bits == 32:
        return single
    pattern = single.view(np.uint32)
    return None if (pattern & 0xFFFF).any() else (pattern >> 16).astype(np.uint16)


def exponent_ranges(values: Array) -> Array:
    """The lowest and highest exponent field of the positive doubles, then of the negative ones.

    Zeros are left out, and a sign without values has its lowest above its highest.
    """
    found = _exponents_found(reals(values).view(np.uint64)).reshape(2, -1)
    fields = np.arange(found.shape[1])
    lowest, highest = np.where(found, fields, fields[-1]), np.where(found, fields, 0)
    return np.column_stack([lowest.min(axis=1), highest.max(axis=1)])


def binades(values: Array) -> int:
    """How many powers of two the doubles of one sign span, at most."""
    lowest, highest = exponent_ranges(values).T
    return max(0, int((highest - lowest).max()) + 1)


@compiled
def _exponents_found(bits: Array) -> Array:
    found = np.zeros(2 ** (64 - MANTISSA_BITS), np.bool_)
    for word in bits:
        if word << np.uint64(1):
            found[word >> np.uint64(MANTISSA_BITS)] = True
    return found


def with_values(pattern: sp.csr_array, values: Array) -> sp.csr_array:
    return sp.csr_array((values, pattern.indices, pattern.indptr), shape=pattern.shape)


def are_twins(values: Array, pairs: Array, hermitian: bool) -> Array:
    """For two rows of positions, whether their values have the same bits, or conjugate ones."""
    zero = np.zeros(1, values.dtype)
    (flipped,) = words(zero.conj() if hermitian else zero)
    return _are_twins(words(values).ravel(), pairs[0], pairs[1], flipped)


@compiled
def _are_twins(bits: Array, firsts: Array, seconds: Array, flipped: Array) -> Array:
    """A value has as many words as `flipped`, which holds the bits in which twins differ."""
    equal, size = np.empty(len(firsts), np.bool_), len(flipped)
    for pair in range(len(firsts)):
        later = np.uint64(min(pair + AHEAD, len(firsts) - 1))
        prefetch(bits, size * firsts[later])
        prefetch(bits, size * seconds[later])
        first, second = size * firsts[pair], size * seconds[pair]
        same = bits[np.uint64(first)] ^ bits[np.uint64(second)] == flipped[0]
        equal[pair] = same and (size == 1 or bits[first + 1] ^ bits[second + 1] == flipped[1])
    return equal


def transposed(matrix: sp.csr_array) -> tuple[sp.csr_array, Array]:
    """The canonical transpose, and for each of its nonzeros the one of `matrix` that it is."""
    numbers = np.arange(matrix.nnz, dtype=offset_type(matrix.nnz))
    result = with_values(matrix, numbers).T.tocsr()
    origin = result.data
    result.data = matrix.data[origin]
    return result, origin


def same_pattern(left: sp.csr_array, right: sp.csr_array, threads: int = 1) -> bool:
    def same(ours: Array, theirs: Array) -> bool:
        compared = in_slices(lambda at: np.array_equal(ours[at], theirs[at]), len(ours), threads)
        return ours.shape == theirs.shape and all(compared)

    arrays = (left.indptr, right.indptr), (left.indices, right.indices)
    return left.shape == right.shape and all(same(*pair) for pair in arrays)

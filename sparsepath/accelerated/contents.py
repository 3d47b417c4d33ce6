"""A matrix's arrays, and whether anyone can have changed them.

The arrays are writable, as SciPy's are. A kernel that reads them is never stale. Any other kernel
is built from a `Snapshot`, and runs only while the arrays are known to equal it: they were compared
at a moment when nobody else held them, and have not been handed out since.
"""

import functools
import sys
import types
import weakref
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from sparsepath.matrices.canonical import DTYPES, copied, unchecked
from sparsepath.system.memory import Array, same_bits

ARRAY_NAMES = "data", "indices", "indptr"

Members = weakref.WeakValueDictionary[int, Any]
"""By their ids."""


class Options(NamedTuple):
    threads: int | None = None
    tolerance: float = 0.0
    was_faster: bool = False
    """The user's matrix had a format that SciPy multiplies faster than CSR."""


class Snapshot:
    """A copy of a matrix that never changes."""

    def __init__(self, matrix: sp.csr_array) -> None:
        self.matrix = matrix
        self.is_symmetric = False
        """Known to be, which it is only once the transpose has been made."""

    @functools.cached_property
    def transpose(self) -> sp.csr_array:
        transpose = self.matrix.T.tocsr()
        self.is_symmetric = self.equals(transpose)
        return self.matrix if self.is_symmetric else transpose

    def equals(self, other: sp.csr_array) -> bool:
        """By bits, so that NaN equals itself and -0.0 differs from 0.0."""
        pairs = zip(arrays_of(self.matrix), arrays_of(other), strict=True)
        return self.matrix.shape == other.shape and all(
            left.dtype == right.dtype and same_bits(left, right) for left, right in pairs
        )


class Contents:
    def __init__(
        self,
        arrays: tuple[Array, ...],
        shape: tuple[int, ...],
        options: Options,
        is_constant: bool = False,
    ) -> None:
        """`arrays` are the data, indices and indptr of CSR. `is_constant` is the caller's promise
        that nobody changes them."""
        self.arrays, self.shape, self.options = arrays, shape, options
        self.visit = object()
        """Replaced each time that an array is handed out."""
        self.original: Any = None
        """A copy in the user's own, faster format. It goes once an array is handed out."""
        self.borrowers: Members = weakref.WeakValueDictionary()
        """Copies of the matrix that have not needed arrays of their own yet."""
        self.holders: Members = weakref.WeakValueDictionary()
        """The matrices that keep an array among their attributes."""
        self._is_constant = is_constant
        self._verified: tuple[object, Snapshot | None] = None, None

    @functools.cached_property
    def matrix(self) -> sp.csr_array:
        """The same memory, for kernels. It is never handed out."""
        return unchecked(sp.csr_array, tuple(map(_alias, self.arrays)), self.shape)

    @functools.cached_property
    def suits_kernels(self) -> bool:
        """Extended precision has no kernel, and a user may have assigned any arrays at all."""
        data, indices, indptr = self.arrays
        return (
            all(a.ndim == 1 and a.flags.c_contiguous and a.dtype.isnative for a in self.arrays)
            and (data.dtype.name in DTYPES or data.dtype.kind in "biu")
            and indices.dtype == indptr.dtype
            and indices.dtype.name in ("int32", "int64")
            and len(indptr) == self.shape[0] + 1
            and 0 < indptr[-1] <= min(len(data), len(indices))
        )

    @property
    def snapshot(self) -> Snapshot | None:
        """The snapshot that the arrays are known to equal."""
        visit, snapshot = self._verified
        return snapshot if visit is self.visit else None

    def is_private(self) -> bool:
        """Whether no array, and no view of one, is held outside."""
        for matrix in members(self.holders):
            self.holders.pop(id(matrix), None)
            for name in ARRAY_NAMES:
                vars(matrix).pop(name, None)
        aliases = arrays_of(self.matrix)
        return self._is_constant or all(map(self._is_private, range(len(aliases))))

    def _is_private(self, at: int) -> bool:
        # An array is held by the tuple, its alias and the call. Every view holds the array that
        # owns the memory. No variable names them, since Python does not always count those.
        if sys.getrefcount(self.arrays[at]) != 3:
            return False
        return self.arrays[at].flags.owndata or (
            type(self.arrays[at].base) is np.ndarray
            and self.arrays[at].base.flags.owndata  # type: ignore[union-attr]
            and sys.getrefcount(self.arrays[at].base) == 2
        )

    def verify(self) -> Snapshot | None:
        """Compare the arrays with the last snapshot, and take a new one if they have changed."""
        visit, (verified, snapshot) = self.visit, self._verified
        if visit is not verified and self.is_private():
            if snapshot is None or not snapshot.equals(self.matrix):
                copies = tuple(copied(array, self.options.threads) for array in self.arrays)
                snapshot = Snapshot(unchecked(sp.csr_array, copies, self.shape))
            self._verified = visit, snapshot
        return self.snapshot


def members(group: Members) -> list[Any]:
    """Unlike iterating, this is safe while another thread adds one."""
    return [member for reference in group.valuerefs() if (member := reference()) is not None]


def arrays_of(matrix: Any) -> tuple[Array, ...]:
    return matrix.data, matrix.indices, matrix.indptr


def _alias(array: Array) -> Array:
    """An array on the same memory that holds one reference to it, however often it is used."""
    interface = array.__array_interface__
    return np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=array))

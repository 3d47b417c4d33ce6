"""The `.npz` files of `scipy.sparse.save_npz`, and the checks that any stored arrays need."""

import itertools
from collections.abc import Collection, Mapping
from tokenize import TokenError
from typing import IO, Any

import numpy as np
import scipy.sparse as sp
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

from sparsepath.matrices.canonical import canonical, value_type
from sparsepath.matrices.limits import MAX_DIMENSION, check_size

MOST_LISTED = 30

_DATA_DIMENSIONS = {"csr": 1, "csc": 1, "coo": 1, "dia": 2, "bsr": 3}
_COMPRESSED = {"csr": sp.csr_array, "csc": sp.csc_array, "bsr": sp.bsr_array}


def read_npz(stream: IO[bytes]) -> sp.csr_array:
    """The matrix in a `.npz` file. Pickled arrays are refused."""
    with NpzFile(stream, allow_pickle=False) as arrays:
        layout = _array(arrays, "format", "SU", 0).astype(str).item()
        _check_other_meanings(layout, arrays)
        return from_arrays(layout, arrays)


def _check_other_meanings(layout: str, arrays: Mapping[str, Any]) -> None:
    """pydata/sparse adds two arrays to SciPy's, and each can change what the others mean."""
    if "fill_value" in arrays and (fill := _array(arrays, "fill_value", "biufc", 0)) != 0:
        raise ValueError(f"its fill_value is {fill}, and entries that are not stored must be 0")
    if "compressed_axes" in arrays:
        axes = _array(arrays, "compressed_axes").tolist()
        if axes != {"csr": [0], "csc": [1]}.get(layout):
            raise ValueError(f"its compressed_axes, {axes}, are not those of the format {layout}")


def from_arrays(layout: str, arrays: Mapping[str, Any]) -> sp.csr_array:
    """Canonical CSR from arrays named as `save_npz` names them.

    SciPy's constructors round fractional indices, drop surplus values and wrap large offsets, so
    those are refused here. `canonical` checks the ranges before anything follows an index.
    """
    if layout not in _DATA_DIMENSIONS:
        raise ValueError(
            f"the format {layout!r} is not one of {', '.join(_DATA_DIMENSIONS)}; "
            f"the file's arrays are {listing(arrays)}"
        )
    shape = tuple(_array(arrays, "shape").tolist())
    if len(shape) != 2 or min(shape) < 0:
        raise ValueError(f"the shape {shape} is not that of a two-dimensional matrix")
    check_size(*shape)
    data = _array(arrays, "data", "biufc", _DATA_DIMENSIONS[layout])
    data = data.astype(value_type(data.dtype), copy=False)

    if layout == "coo":
        if "coords" in arrays:
            coordinates = tuple(_array(arrays, "coords", dimensions=2))
        else:
            coordinates = _array(arrays, "row"), _array(arrays, "col")
        return canonical(sp.coo_array((data, coordinates), shape=shape))
    if layout == "dia":
        offsets = _array(arrays, "offsets")
        if any(abs(offset) > MAX_DIMENSION for offset in offsets.tolist()):
            raise ValueError(f"a diagonal's offset is past the limit of {MAX_DIMENSION:,}")
        return canonical(sp.dia_array((data, offsets), shape=shape))
    if any(not block or size % block for size, block in zip(shape, data.shape[1:], strict=False)):
        raise ValueError(f"blocks of {data.shape[1:]} do not tile the shape {shape}")
    indices, indptr = _array(arrays, "indices"), _array(arrays, "indptr")
    if indptr[-1:].tolist() != [len(data)] or len(indices) != len(data):
        raise ValueError("indices and data must have the length that indptr ends with")
    return canonical(_COMPRESSED[layout]((data, indices, indptr), shape=shape))


def listing(names: Collection[str]) -> str:
    """The names for a message, which stays short however many there are."""
    shown = ", ".join(itertools.islice(names, MOST_LISTED)) or "none"
    return shown + (f" and {len(names) - MOST_LISTED:,} more" if len(names) > MOST_LISTED else "")


def _array(
    arrays: Mapping[str, Any], name: str, kinds: str = "iu", dimensions: int = 1
) -> NDArray[Any]:
    if name not in arrays:
        raise ValueError(
            f"no array named {name!r} among the file's arrays ({listing(arrays)}): "
            "write the file with scipy.sparse.save_npz"
        )
    try:
        array = np.asarray(arrays[name])
    except (ValueError, SyntaxError, TokenError, OverflowError, TypeError) as error:
        raise ValueError(f"the array {name!r} is corrupt or pickled: {error}") from None
    if array.dtype.kind not in kinds or array.ndim != dimensions:
        raise ValueError(f"the array {name!r} cannot be {array.dtype} of shape {array.shape}")
    return array

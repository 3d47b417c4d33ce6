"""MATLAB files: SuiteSparse's `Problem.A`, the only sparse matrix, or the one that is named."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
import scipy.sparse as sp

from sparsepath.matrices.canonical import canonical
from sparsepath.matrices.limits import check_size
from sparsepath.matrices.readers.npz import from_arrays, listing
from sparsepath.system.memory import check_memory

_HDF5_VERSION = 2
"""The major version in the header of a file that was saved with -v7.3."""


def read_mat(stream: IO[bytes], variable: str | None = None) -> sp.csr_array:
    """The matrix in a `.mat` file of version 4 to 7.3."""
    from scipy.io.matlab import loadmat, matfile_version

    with _library_errors():
        hdf5 = matfile_version(stream)[0] == _HDF5_VERSION
        variables = {} if hdf5 else loadmat(stream, struct_as_record=False, spmatrix=False)
        found = dict(pair for item in variables.items() for pair in _sparse_in_array(*item))
    return _read_hdf5(stream, variable) if hdf5 else canonical(_choose(found, variable))


@contextmanager
def _library_errors() -> Iterator[None]:
    """SciPy and h5py raise nearly any type of exception for a damaged file."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError(
            f"the file is truncated, corrupt or not a binary MATLAB file: {error}"
        ) from None


def _choose(found: Mapping[str, Any], variable: str | None) -> Any:
    """`found` holds the sparse matrices, named as in MATLAB: `A`, `model.S`, `s(2).A` or `c{1}`."""
    if not found:
        raise ValueError("the file holds no sparse Problem.A and no sparse variable")
    if variable is None:
        if len(found) > 1 and "Problem.A" not in found:
            raise ValueError(
                f"the file holds several sparse variables ({listing(found)}); "
                "choose one with variable= or --variable"
            )
        variable = "Problem.A" if "Problem.A" in found else next(iter(found))
    if variable not in found:
        raise ValueError(f"{variable!r} is not among its sparse variables ({listing(found)})")
    return found[variable]


def _sparse_in_array(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """`loadmat` gives a cell array as an array of objects, and a struct as an array of structs."""
    if sp.issparse(value):
        yield name, value
    elif isinstance(value, np.ndarray) and value.dtype == object:
        for at, item in enumerate(np.asarray(value).ravel("F"), start=1):
            if not hasattr(item, "_fieldnames"):
                yield from _sparse_in_array(f"{name}{{{at}}}", item)
                continue
            struct = name if value.size == 1 else f"{name}({at})"
            for field in item._fieldnames:
                yield from _sparse_in_array(f"{struct}.{field}", getattr(item, field))


def _sparse_in_hdf5(name: str, node: Any) -> Iterator[tuple[str, Any]]:
    """A struct is a group. A cell array, or a field of several structs, holds references."""
    import h5py

    if "MATLAB_sparse" in node.attrs:
        yield name, node
    elif isinstance(node, h5py.Group):
        for field, child in node.items():
            if not field.startswith("#"):  # MATLAB keeps what references point to in "#refs#".
                yield from _sparse_in_hdf5(f"{name}.{field}" if name else field, child)
    elif h5py.check_ref_dtype(node.dtype):
        struct, _, field = name.rpartition(".")
        is_cell = "MATLAB_class" in node.attrs
        for at, reference in enumerate(np.ravel(node[()]), start=1):
            item = f"{name}{{{at}}}" if is_cell else f"{struct}({at}).{field}"
            yield from _sparse_in_hdf5(item, node.file[reference])


def _read_hdf5(stream: IO[bytes], variable: str | None) -> sp.csr_array:
    """A sparse matrix is a group of CSC arrays, with its number of rows as an attribute."""
    import h5py

    with _library_errors():
        file = h5py.File(stream, "r")
    with file:
        with _library_errors():
            found = dict(_sparse_in_hdf5("", file))
        group = _choose(found, variable)
        with _library_errors():
            shape = int(group.attrs["MATLAB_sparse"]), len(group["jc"]) - 1
            count = int(group["jc"][-1])
        check_size(*shape, count)
        check_memory(48 * count, f"a matrix of {count:,} entries")
        with _library_errors():
            # MATLAB may store spare room after the entries, and stores no arrays for no entries.
            data: Any = group["data"][:count] if count else np.zeros(0)
            indices = group["ir"][:count] if count else np.zeros(0, dtype=np.int64)
            if data.dtype.names:
                data = np.stack([data["real"], data["imag"]], axis=1, dtype=np.float64)
                data = data.view(np.complex128).ravel()
            arrays = {"shape": shape, "data": data, "indices": indices, "indptr": group["jc"][:]}
    return from_arrays("csc", arrays)

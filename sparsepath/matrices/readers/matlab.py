"""MATLAB files: SuiteSparse's `Problem.A`, or else the only sparse variable."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
import scipy.sparse as sp

from sparsepath.matrices.canonical import canonical
from sparsepath.matrices.limits import check_size
from sparsepath.matrices.readers.npz import from_arrays
from sparsepath.system.memory import check_memory

_HDF5_VERSION = 2
"""The major version in the header of a file that was saved with -v7.3."""


def read_mat(stream: IO[bytes]) -> sp.csr_array:
    """The matrix in a `.mat` file of version 4 to 7.3."""
    from scipy.io.matlab import loadmat, matfile_version

    with _library_errors():
        hdf5 = matfile_version(stream)[0] == _HDF5_VERSION
        variables = {} if hdf5 else loadmat(stream, simplify_cells=True, spmatrix=False)
    return _read_hdf5(stream) if hdf5 else canonical(_choose(variables, sp.issparse))


class _ContentError(ValueError):
    """A sound file that holds no one matrix."""


@contextmanager
def _library_errors() -> Iterator[None]:
    """SciPy and h5py raise nearly any type of exception for a damaged file."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except (MemoryError, _ContentError):
        raise
    except Exception as error:
        raise ValueError(
            f"the file is truncated, corrupt or not a binary MATLAB file: {error}"
        ) from None


def _choose(variables: Mapping[str, Any], is_sparse: Callable[[Any], bool]) -> Any:
    problem = variables.get("Problem")
    if isinstance(problem, Mapping) and is_sparse(problem.get("A")):
        return problem["A"]
    names = [name for name in variables if is_sparse(variables[name])]
    if not names:
        raise _ContentError("the file holds no sparse Problem.A and no sparse variable")
    if len(names) > 1:
        raise _ContentError(
            f"the file holds several sparse variables ({', '.join(names)}); save one on its own"
        )
    return variables[names[0]]


def _read_hdf5(stream: IO[bytes]) -> sp.csr_array:
    """A sparse matrix is a group of CSC arrays, with its number of rows as an attribute."""
    import h5py

    def is_sparse(node: Any) -> bool:
        return isinstance(node, h5py.Group) and "MATLAB_sparse" in node.attrs

    with _library_errors():
        file = h5py.File(stream, "r")
    with file:
        with _library_errors():
            group = _choose(file, is_sparse)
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

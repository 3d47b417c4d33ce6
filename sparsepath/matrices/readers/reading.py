"""`read_matrix`: the suffix chooses the reader, and every fault in a file becomes one line."""

import errno
import lzma
import os
import tarfile
import zipfile
import zlib
from dataclasses import dataclass
from typing import IO

import scipy.sparse as sp

from sparsepath.matrices.readers.containers import (
    MARKET_SUFFIXES,
    open_packed,
    read_tar,
    read_zip,
    split,
)
from sparsepath.matrices.readers.market import read_market
from sparsepath.matrices.readers.market_header import ForeignFormatError
from sparsepath.matrices.readers.matlab import read_mat
from sparsepath.matrices.readers.npz import read_npz

_ARCHIVES = {".tar": read_tar, ".zip": read_zip}
_SUFFIXES = (*MARKET_SUFFIXES, ".npz", ".mat", *_ARCHIVES)

_DAMAGE = (OSError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile)


@dataclass(frozen=True)
class MatrixFile(os.PathLike[str]):
    """A path that carries the name of a variable through `tune` to `read_matrix`."""

    path: str | os.PathLike[str]
    variable: str | None = None

    def __fspath__(self) -> str:
        return os.fspath(self.path)


def read_matrix(path: str | os.PathLike[str], variable: str | None = None) -> sp.csr_array:
    """The matrix in a file, as canonical CSR.

    Reads Matrix Market (plain, `.gz`, `.bz2`, `.xz`, or inside a tar or zip archive), SciPy's
    `.npz` and MATLAB's `.mat`. Bad content raises ValueError, which names the file, the line if
    there is one, and the cause. A file that cannot be opened raises OSError.

    `variable` chooses among the sparse matrices of a `.mat` file, as in "A" or "model.S".
    """
    if variable is None and isinstance(path, MatrixFile):
        variable = path.variable
    path = os.fspath(path)
    with open(path, "rb") as file:
        try:
            if not file.peek(1):
                raise ValueError("the file is empty")
            return _read(file, path, variable)
        except ForeignFormatError as error:
            cause = f"{error}; sparsepath reads {', '.join(_SUFFIXES)}"
        except ValueError as error:
            cause = str(error)
        except MemoryError as error:
            cause = f"the size is past this machine's limit: {error}"
        except EOFError:
            cause = "the compressed data is truncated; download or copy the file again"
        except RuntimeError as error:  # How zipfile reports passwords and unknown methods.
            if split(path)[1] not in (".zip", ".npz"):
                raise
            cause = f"the file cannot be unpacked: {error}"
        except _DAMAGE as error:
            # Decompressors raise OSError with no number, and a corrupt offset fails to seek.
            if getattr(error, "errno", None) not in (None, errno.EINVAL):
                raise
            _, kind, packing = split(path)
            cause = f"the file is truncated, corrupt or not a {packing or kind} file: {error}"
    raise ValueError(f"{path}: {' '.join(cause.split())}")


def has_matrix_suffix(path: str | os.PathLike[str]) -> bool:
    """Whether the name says that the file holds a matrix, as `a.mtx.gz` and `b.npz` do."""
    return split(path)[1] in _SUFFIXES


def matrix_name(path: str | os.PathLike[str]) -> str:
    """The file's name without its matrix suffixes: `wang4` for `data/wang4.mtx.gz`."""
    name = os.path.basename(path)
    while has_matrix_suffix(name):
        name = split(name)[0]
    return name


def _read(file: IO[bytes], path: str, variable: str | None) -> sp.csr_array:
    _, kind, packing = split(path)
    if variable is not None and kind != ".mat":
        raise ValueError("only a .mat file has variables to choose from")
    with open_packed(file, packing) as stream:
        if kind in _ARCHIVES:
            return _ARCHIVES[kind](stream, matrix_name(path))
        if kind == ".mat":
            return read_mat(stream, variable)
        return read_npz(stream) if kind == ".npz" else read_market(stream)

"""Compressed files and archives, read as streams with nothing unpacked to disk."""

import bz2
import gzip
import lzma
import os
import tarfile
import zipfile
from collections.abc import Callable, Iterable
from pathlib import PurePosixPath, PureWindowsPath
from typing import IO, Any

import scipy.sparse as sp

from sparsepath.matrices.readers.market import read_market

MARKET_SUFFIXES = (".mtx", ".mm")

_DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}


def split(path: str | os.PathLike[str]) -> tuple[str, str, str]:
    """A file's stem, its format suffix and its compression suffix: `a`, `.mtx`, `.gz`."""
    stem, suffix = os.path.splitext(os.path.basename(path))
    suffix = suffix.lower()
    if suffix == ".tgz":
        return stem, ".tar", ".gz"
    if suffix not in _DECOMPRESSORS:
        return stem, suffix, ""
    stem, kind = os.path.splitext(stem)
    return stem, kind.lower(), suffix


def open_packed(file: IO[bytes], packing: str) -> IO[bytes]:
    """The content of `file`, which is compressed as the suffix `packing` says."""
    return _DECOMPRESSORS[packing](file) if packing else file


def read_tar(stream: IO[bytes], archive_name: str) -> sp.csr_array:
    """The matrix in a tar archive. A SuiteSparse download takes one pass."""
    members: dict[str, tarfile.TarInfo] = {}
    read_early: dict[str, sp.csr_array] = {}
    with tarfile.open(fileobj=stream, mode="r:") as archive:
        for member in archive:
            name = _portable(member.name)
            if member.isfile() and _is_market(name):
                members[name] = member
                if not read_early and _is_named_for_folder(name):
                    read_early = {name: _read_member(archive.extractfile(member), name)}
                else:
                    read_early.pop(name, None)  # The later of two copies counts, as in tar.
        while stream.read(2**20):  # The decompressor's checksum comes after the archive's end.
            pass
        name = _choose(members, archive_name)
        if name in read_early:
            return read_early[name]
        return _read_member(archive.extractfile(members[name]), name)


def read_zip(stream: IO[bytes], archive_name: str) -> sp.csr_array:
    """The matrix in a zip archive."""
    with zipfile.ZipFile(stream) as archive:
        members = {_portable(m.filename): m for m in archive.infolist() if not m.is_dir()}
        name = _choose(filter(_is_market, members), archive_name)
        return _read_member(archive.open(members[name]), name)


def _portable(name: str) -> str:
    """Some Windows tools write backslashes into archives."""
    return PureWindowsPath(name).as_posix()


def _is_market(name: str) -> bool:
    path = PurePosixPath(name)
    finder_metadata = "__MACOSX" in path.parts or path.name.startswith("._")
    return split(name)[1] in MARKET_SUFFIXES and not finder_metadata


def _is_named_for_folder(name: str) -> bool:
    return split(name)[0] == PurePosixPath(name).parent.name


def _choose(names: Iterable[str], archive_name: str) -> str:
    """The one member that is the matrix, beside right-hand sides, coordinates and the like."""
    stems = {name: split(name)[0] for name in names}
    if not stems:
        raise ValueError(
            "the archive holds no .mtx file; from SuiteSparse, take the Matrix Market download"
        )
    chosen = [name for name in stems if _is_named_for_folder(name)]
    chosen = chosen or [name for name, stem in stems.items() if stem == archive_name]
    if not chosen:
        shortest = min(stems.values(), key=len)
        chosen = [name for name, stem in stems.items() if not stem.startswith(f"{shortest}_")]
    if len(chosen) > 1:
        listed = ", ".join(chosen[:5]) + (", ..." if len(chosen) > 5 else "")
        raise ValueError(
            f"the archive holds several matrices ({listed}); unpack the one that you want"
        )
    return chosen[0]


def _read_member(member: IO[bytes] | None, name: str) -> sp.csr_array:
    assert member is not None
    try:
        with member, open_packed(member, split(name)[2]) as stream:
            return read_market(stream)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None

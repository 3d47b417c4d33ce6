"""Addresses in a loaded 64-bit ELF library, of the symbols that it hides from `dlsym` too."""

import ctypes
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from sparsepath.system.memory import Array


def _record(size: int, /, **fields: tuple[str, int]) -> np.dtype:
    """The fields that we read of a structure in `elf.h`, each with its type and offset."""
    formats, offsets = zip(*fields.values(), strict=True)
    return np.dtype({"names": [*fields], "formats": formats, "offsets": offsets, "itemsize": size})


HEADER = _record(64, sections=("u8", 40), count=("u2", 60))
SECTION = _record(64, kind=("u4", 4), offset=("u8", 24), size=("u8", 32), link=("u4", 40))
SYMBOL = _record(24, name=("u4", 0), section=("u2", 6), value=("u8", 8))
SYMTAB, DYNSYM = 2, 11


class _DlInfo(ctypes.Structure):
    _fields_ = (
        ("path", ctypes.c_char_p),
        ("base", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
    )


def addresses_beside(function: Any, names: Sequence[str]) -> list[int] | None:
    """Where these symbols are, in the library that exports `function`. None if any is in doubt."""
    info = _DlInfo()
    if not ctypes.CDLL(None).dladdr(function, ctypes.byref(info)) or not info.name:
        return None
    try:
        values = _values(info.path, [info.name, *map(str.encode, names)])
    except OSError, ValueError, IndexError:  # The file has been removed or replaced.
        return None
    if any(len(each) != 1 for each in values):
        return None
    known, *found = (info.base + each.pop() for each in values)
    return found if known == info.address else None


def _values(path: bytes, names: Sequence[bytes]) -> list[set[int]]:
    """For each name, the values of the symbols that the file defines by it."""

    def read(dtype: np.dtype, offset: int, size: int) -> Array:
        return np.fromfile(path, dtype, size // dtype.itemsize, offset=offset)

    header = read(HEADER, 0, HEADER.itemsize)[0]
    sections = read(SECTION, header["sections"], int(header["count"]) * SECTION.itemsize)
    # The full table holds the exported symbols too. A stripped library has only those.
    table = sections[sections["kind"] == (SYMTAB if SYMTAB in sections["kind"] else DYNSYM)][0]
    strings = sections[table["link"]]
    text = read(np.dtype("u1"), strings["offset"], strings["size"]).tobytes()
    symbols = read(SYMBOL, table["offset"], table["size"])
    return [
        {
            value
            for match in re.finditer(re.escape(name) + b"\0", text)
            for _, section, value in symbols[symbols["name"] == match.start()].tolist()
            if section
        }
        for name in names
    ]

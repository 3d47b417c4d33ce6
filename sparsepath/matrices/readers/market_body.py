"""The entry lines of a Matrix Market file, parsed and checked a chunk at a time.

`numpy.loadtxt` takes the chunks that `market_plain` does not.
"""

import bisect
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from sparsepath.matrices.readers.market_header import (
    CUT_SHORT,
    Header,
    content,
    quote,
    read_line,
    without_separators,
)
from sparsepath.matrices.readers.market_plain import Entries, parse_plain
from sparsepath.system.threads import Task

CHUNK_CHARACTERS = 2**22
CHUNKS_AHEAD = 2

_BARE_EXPONENT = re.compile(r"(\.[0-9]++)([-+][1-9][0-9]{2})\b")
"""Fortran leaves out the letter before an exponent of three digits: 0.15-100."""


@dataclass(frozen=True)
class _Chunk:
    """Whole lines of the file, which can say where in it an entry stands."""

    text: str
    first_line: int
    unended_line: int | None
    """The file's last line, if it has no line end."""

    @cached_property
    def entry_lines(self) -> list[tuple[int, str]]:
        lines = enumerate(map(content, self.text.split("\n")), self.first_line)
        return [(number, line) for number, line in lines if line]

    def error(self, entry: int, cause: str) -> ValueError:
        number, line = self.entry_lines[entry]
        hint = f"; {CUT_SHORT}" if number == self.unended_line else ""
        return ValueError(f"line {number}: {cause}, found {quote(line)}{hint}")

    def refuse(self, faulty: NDArray[np.bool_], cause: str) -> None:
        if faulty.any():
            raise self.error(int(faulty.argmax()), cause)


def read_body(text: IO[str], header: Header) -> Iterator[Entries]:
    """The entries in the file's order, with indices from 0, never more than the header allows."""
    room = header.entries
    for chunk, plain in _chunks(text, header):
        indices, values = plain.result() or _parse_any(chunk, header)
        if len(values) > room:
            cause = f"more entries than the {header.entries:,} that the size line allows"
            raise chunk.error(room, cause)
        _check_indices(chunk, indices, header)
        _check_values(chunk, indices, values, header)
        yield [np.subtract(i, 1, dtype=np.int32, casting="unsafe") for i in indices], values
        room -= len(values)


def _chunks(text: IO[str], header: Header) -> Iterator[tuple[_Chunk, Task[Entries | None]]]:
    """Each chunk with its plain entries, which are parsed while the next chunks are read."""
    line, started = header.size_line + 1, []
    while block := text.read(CHUNK_CHARACTERS):
        block += read_line(text)
        if block.endswith("\n"):
            chunk = _Chunk(block, line, None)
        else:
            chunk = _Chunk(f"{block}\n", line, line + block.count("\n"))
        encoded = _with_e_exponents(chunk.text).encode()
        lines = int(np.count_nonzero(np.frombuffer(encoded, np.uint8) == ord("\n")))
        started.append((chunk, Task(parse_plain, encoded, lines, header)))
        line += lines
        if len(started) > CHUNKS_AHEAD:
            yield started.pop(0)
    yield from started


def _with_e_exponents(text: str) -> str:
    """Fortran writes 0.15D+01, and no other spelling of a number has a D."""
    return text.replace("D", "e").replace("d", "e")


def _parse_any(chunk: _Chunk, header: Header) -> Entries:
    """The entries among comments and blank lines, with numbers in any spelling."""
    table = _table(chunk.text, header.fields)
    if table is None:
        lines = [line for _, line in chunk.entry_lines]

        def fails_up_to(entry: int) -> bool:
            return _table("\n".join(lines[: entry + 1]), header.fields) is None

        entry = bisect.bisect_left(range(len(lines) - 1), True, key=fails_up_to)
        raise chunk.error(entry, _diagnose(lines[entry], header))
    indices = list(table.T[: header.index_fields])
    for index in indices:
        chunk.refuse(index != np.floor(index), "an index must be a whole number")
    if not header.value_fields:
        return indices, np.ones(len(table))
    values = table[:, header.index_fields :].copy()
    return indices, values.view(np.complex128 if header.value_fields == 2 else np.float64).ravel()


def _table(text: str, fields: int) -> NDArray[np.float64] | None:
    """A row for each entry line, or None if one of them is not `fields` numbers."""
    lines = _with_e_exponents(_BARE_EXPONENT.sub(r"\1e\2", text)).split("\n")
    if "," in text:
        lines = [without_separators(content(line), fields) for line in lines]
    try:
        # A first row of zeros fixes the width, and keeps loadtxt from warning of empty input.
        return np.loadtxt(["0 " * fields, *lines], comments="%", ndmin=2)[1:]
    except ValueError:
        return None


def _diagnose(line: str, header: Header) -> str:
    words = without_separators(line, header.fields).split()
    if any("," in word for word in words):
        return "a comma is ambiguous here: write decimal points, with spaces between the fields"
    if len(words) == header.fields:
        word = next((word for word in words if _table(word, 1) is None), line)
        return f"{quote(word)} is not a number"
    names = ["row", "column"][: header.index_fields]
    names += ([], ["value"], ["real part", "imaginary part"])[header.value_fields]
    if not header.index_fields:
        return f"the array format has one entry a line ({', '.join(names)}), column after column"
    return f"each {header.field} entry has {header.fields} fields ({', '.join(names)})"


def _check_indices(chunk: _Chunk, indices: list[NDArray[Any]], header: Header) -> None:
    for index, size, name in zip(indices, header.shape, ("row", "column"), strict=False):
        chunk.refuse(index < 1, f"{name} indices count from 1 (zero-based ones need 1 added)")
        chunk.refuse(index > size, f"the {name} index is past the size line's {size:,} {name}s")


def _check_values(
    chunk: _Chunk, indices: list[NDArray[Any]], values: NDArray[Any], header: Header
) -> None:
    for entry in np.flatnonzero(np.isinf(values)).tolist():
        if "inf" not in chunk.entry_lines[entry][1].lower():
            raise chunk.error(entry, "the value is too large for float64")
    if len(indices) == 2:
        chunk.refuse(*diagonal_faults(indices[0], indices[1], values, header.symmetry))


def diagonal_faults(
    rows: NDArray[Any], columns: NDArray[Any], values: NDArray[Any], symmetry: str
) -> tuple[NDArray[np.bool_], str]:
    """Which entries are on the diagonal with a value that the symmetry rules out, and the rule."""
    if symmetry == "skew-symmetric":
        return (rows == columns) & (values != 0), "a skew-symmetric matrix has a zero diagonal"
    if symmetry == "hermitian":
        return (rows == columns) & (values.imag != 0), "a hermitian matrix has a real diagonal"
    return np.zeros(0, dtype=bool), ""

"""The banner and the size line of a Matrix Market file."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import IO

from sparsepath.matrices.limits import check_size

LONGEST_LINE = 2**24
"""A file without line ends is refused here, before it fills the memory."""

_VALUE_FIELDS = {
    "real": 1,
    "double": 1,
    "float": 1,
    "integer": 1,
    "unsigned-integer": 1,
    "complex": 2,
    "pattern": 0,
}
_SYMMETRIES = ("general", "symmetric", "skew-symmetric", "hermitian")
_BANNER = "%%matrixmarket"
_EXAMPLE = "'%%MatrixMarket matrix coordinate real general'"
CUT_SHORT = "the file ends inside this line, so it may be cut short"

_FOREIGN_STARTS = {
    ("version https://git-lfs",): "this is a Git LFS pointer, so run 'git lfs pull'",
    ("<",): "this is a web page or XML, so download the file again",
    ("\x1f\ufffd",): "this is gzip data, so end its name with .gz",
    ("BZh",): "this is bzip2 data, so end its name with .bz2",
    ("\ufffd7zXZ",): "this is xz data, so end its name with .xz",
    ("PK\x03\x04",): "this is a zip archive, so end its name with .zip or .npz",
    ("MATLAB ",): "this is a MATLAB file, so end its name with .mat",
    ("\ufffd\ufffd%\0", "\ufffd\ufffd\0%", "%\0", "\0%"): "this is UTF-16, so save it as UTF-8",
}


class ForeignFormatError(ValueError):
    """Nothing shows that the file is in a format that has a reader."""


@dataclass(frozen=True)
class Header:
    """What a file says about its body."""

    field: str
    symmetry: str
    shape: tuple[int, int]
    index_fields: int
    """Indices on each line: 2, or 1 in a sparse vector, or 0 in the dense array format."""
    entries: int
    """The declared count. In the array format it is the whole matrix, whatever the symmetry."""
    size_line: int

    @property
    def value_fields(self) -> int:
        return _VALUE_FIELDS[self.field]

    @property
    def fields(self) -> int:
        return self.index_fields + self.value_fields


def read_header(text: IO[str]) -> Header:
    """Read up to and including the size line."""
    banner = None
    number = 0
    while line := read_line(text):
        number += 1
        try:
            if banner is None:
                banner = _parse_banner(line.strip(" \t\n")) if line.strip() else None
            elif content(line):
                return _parse_size(content(line), number, *banner)
        except ValueError as error:
            is_market = banner or _BANNER.startswith(line.lower()[: len(_BANNER)])
            hint = f"; {CUT_SHORT}" if is_market and not line.endswith("\n") else ""
            raise type(error)(f"line {number}: {error}{hint}") from None
    if banner is None:
        raise ValueError("the file is empty")
    raise ValueError("the file ends before its size line, so it may be truncated or cut short")


def read_line(text: IO[str]) -> str:
    """The rest of the current line, or an empty string at the end of the file."""
    line = text.readline(LONGEST_LINE)
    if len(line) == LONGEST_LINE:
        raise ForeignFormatError(f"a line is longer than the limit of {LONGEST_LINE:,} characters")
    return line


def content(line: str) -> str:
    """A line without its comment and its outer spaces."""
    return line.partition("%")[0].strip()


def without_separators(line: str, fields: int) -> str:
    """Commas are taken as separators only where there is one for every gap between fields."""
    return line.replace(",", " ") if line.count(",") == fields - 1 else line


def quote(text: str) -> str:
    """A piece of the file, short and printable enough for a message."""
    quoted = ascii(text[:70])
    return quoted if len(quoted) <= 70 else f"{quoted[:66]}...{quoted[0]}"


def _parse_banner(line: str) -> tuple[str, str, str, str]:
    words = content(line.lstrip("%")).lower().replace("matrix market", "matrixmarket").split()
    if words[:1] != ["matrixmarket"]:
        for starts, hint in _FOREIGN_STARTS.items():
            if line.startswith(starts):
                raise ValueError(f"no Matrix Market banner: {hint}")
        raise ForeignFormatError(
            f"no Matrix Market banner: expected one like {_EXAMPLE}, found {quote(line)}"
        )
    # As in NIST's reader, a remark may follow the five words, unless it names a symmetry.
    if len(words) < 4 or any(word in _SYMMETRIES for word in words[5:]):
        raise ValueError(f"the banner needs five words, as in {_EXAMPLE}, found {quote(line)}")
    return (
        _one_of(words[1], ("matrix", "vector"), "object"),
        _one_of(words[2], ("coordinate", "array"), "format"),
        _one_of(words[3], _VALUE_FIELDS, "field"),
        _one_of(words[4].replace("_", "-"), _SYMMETRIES, "symmetry") if words[4:] else "",
    )


def _one_of(word: str, choices: Iterable[str], role: str) -> str:
    if word not in choices:
        raise ValueError(f"the banner's {role} is {quote(word)}, not one of {', '.join(choices)}")
    return word


def _parse_size(
    line: str, number: int, kind: str, layout: str, field: str, symmetry: str
) -> Header:
    dimensions = ["rows", "columns"] if kind == "matrix" else ["length"]
    names = dimensions if layout == "array" else [*dimensions, "entries"]
    sizes = _whole_numbers(without_separators(line, len(names)))
    if len(sizes) != len(names):
        raise ValueError(
            f"the size line of a {kind} in {layout} format is '{' '.join(names)}' "
            f"in whole numbers, found {quote(line)}"
        )
    rows, columns = sizes[0], sizes[1] if kind == "matrix" else 1
    entries = rows * columns if layout == "array" else sizes[-1]
    check_size(rows, columns, entries)
    if layout == "array" and field == "pattern":
        raise ValueError("the banner's array format needs values, so its field cannot be pattern")
    if not symmetry and rows == columns:
        raise ValueError(
            f"the matrix is square and the banner names no symmetry: add one of "
            f"{', '.join(_SYMMETRIES)}"
        )
    if symmetry not in ("", "general") and rows != columns:
        raise ValueError(f"a {symmetry} matrix must be square, and the size is {rows} x {columns}")
    index_fields = 0 if layout == "array" else len(dimensions)
    return Header(field, symmetry or "general", (rows, columns), index_fields, entries, number)


def _whole_numbers(line: str) -> list[int]:
    """The counts on a line, which R writes as 1e+05, or none if it holds anything else."""
    try:
        numbers = [float(word) for word in line.split()]
    except ValueError:
        return []
    return [int(n) for n in numbers] if all(n >= 0 and n.is_integer() for n in numbers) else []

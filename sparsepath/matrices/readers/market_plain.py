"""The quick way through entry lines in ordinary decimal notation.

SciPy's parser is the fastest at hand, but it misreads or crashes on text that it does not expect.
So it gets only text that meets a strict grammar from end to end.
"""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsepath.matrices.readers.market_header import Header
from sparsepath.system.compiled import compiled

Entries = tuple[list[NDArray[Any]], NDArray[Any]]
"""An array for each index field, and the values."""

_INDEX_DIGITS = 9
_SPACE, _TAB, _NEWLINE, _PLUS, _MINUS, _POINT, _ZERO, _NINE, _LOWER_E, _UPPER_E = b" \t\n+-.09eE"


def parse_plain(encoded: bytes, lines: int, header: Header) -> Entries | None:
    """The entries, if each of the lines is one. The text ends with a newline."""
    from scipy.io import mmread

    text = np.frombuffer(encoded, np.uint8)
    if header.index_fields == 1 or not _is_plain(text, header.index_fields, header.fields):
        return None
    field = ("pattern", "real", "complex")[header.value_fields]
    if header.index_fields:
        head = f"coordinate {field} general\n{10**_INDEX_DIGITS} {10**_INDEX_DIGITS} {lines}"
    else:
        head = f"array {field} general\n{lines} 1"
    source = io.BytesIO(f"%%MatrixMarket matrix {head}\n".encode() + encoded)
    try:
        found = mmread(source, spmatrix=False)
    except ValueError:  # An index of 0, for which the other parser finds the line.
        return None
    if header.index_fields:
        return [found.row + 1, found.col + 1], found.data
    return [], found.ravel()


@compiled
def _is_plain(text: NDArray[np.uint8], index_fields: int, fields: int) -> bool:
    """Whether each line is short whole numbers, then decimals. Every scan stops at a newline."""

    # As functions of their own, these would count references to the text at every call.
    def past_digits(at: int) -> int:
        while _ZERO <= text[np.uint64(at)] <= _NINE:
            at += 1
        return at

    def past_blanks(at: int) -> int:
        while text[np.uint64(at)] == _SPACE or text[np.uint64(at)] == _TAB:
            at += 1
        return at

    def past_decimal(start: int) -> int:
        """Where a number such as -1.5e+3 ends, or `start` if there is none."""
        first = start + (text[start] == _MINUS)
        point = past_digits(first)
        stop = past_digits(point + 1) if text[point] == _POINT else point
        if point == first and stop <= point + 1:
            return start
        if text[stop] != _LOWER_E and text[stop] != _UPPER_E:
            return stop
        exponent = stop + 1 + (text[stop + 1] == _MINUS or text[stop + 1] == _PLUS)
        stop = past_digits(exponent)
        return stop if stop > exponent else start

    at = 0
    while at < len(text):
        at = past_blanks(at)
        for field in range(fields):
            stop = past_digits(at) if field < index_fields else past_decimal(at)
            if stop == at or (field < index_fields and stop - at > _INDEX_DIGITS):
                return False
            at = past_blanks(stop)
            if at == stop and field < fields - 1:
                return False
        if text[at] != _NEWLINE:
            return False
        at += 1
    return True

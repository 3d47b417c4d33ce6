"""What a lossless value encoding is: an encoder of slots, and the decoder that kernels run.

A part's *slots* come in chunks of shape (lines, lanes), where a line is one value for each lane.
Padding has all bits zero, and a stored +0.0 is held as -0.0, so a kernel tells the two apart
without a mask.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from sparsepath.strategies.base import MisfitError, PlanError, Stage, Strategy
from sparsepath.system.memory import Array

Index = Any
"""An integer of the generated code. It supports +, -, *, // and %."""
Lanes = Any
"""Whatever a back end uses for one number in each lane of a warp."""


class Slots(Protocol):
    """The functions that it is given may be called from several threads."""

    dtype: np.dtype
    count: int

    def each_chunk(self, work: Callable[[Array], Any]) -> list[Any]:
        """The results of a function on each chunk, in order."""

    def converted(self, convert: Callable[[Array], Array], spare: int = 0) -> Array:
        """Such results in one array, followed by `spare` zeros, without a second copy in memory.

        Each must be flat, with a length in proportion to its chunk's.
        """


class ValueOps(Protocol):
    """Emits code, for either device, that reads the named arrays of an encoding."""

    def line(self, name: str, line: Index) -> Lanes:
        """A line of floats, widened to the type of x."""

    def seven_bytes(self, name: str, shifts: str, line: Index) -> Lanes:
        """A line of doubles, each a sign bit above 55 bits. Unless those are all zero, the sign's
        entry of `shifts` is added to them."""

    def codes(self, name: str, line: Index, bits: int) -> Lanes:
        """A line of unsigned integers of this many bits, for `lookup`."""

    def lookup(self, name: str, codes: Lanes, bits: int) -> Lanes:
        """The entries of a table."""

    def broadcast(self, name: str, index: Index, mask: str, line: Index) -> Lanes:
        """One value for the lanes whose bit is set in a line of `mask`; the rest are padding."""


class PartialFitError(MisfitError):
    """Only some lines fit an encoding. Warps that hold any other line are then stored plain."""

    fitting_lines: Array


@dataclass(frozen=True)
class ValueEncoding(Strategy):
    stage = Stage.VALUES

    def apply(self, band: Any) -> Any:
        return replace(band, encoding=self)

    def encode(self, slots: Slots) -> dict[str, Array]:
        """The arrays that the kernel reads. Raises MisfitError rather than change a value.

        Their sizes must not depend on the values, so that new values can take their place.
        """
        raise PlanError(f"{self.name}: a value encoding must define encode")

    def decode(self, ops: ValueOps, line: Index, lanes: int) -> Lanes:
        """The values of one line, from the arrays that `encode` made."""
        raise PlanError(f"{self.name}: a value encoding must define decode")

    def misfit(self, cause: str, fitting_lines: Array | None = None) -> MisfitError:
        message = f"{self} does not fit this matrix: {cause}"
        if fitting_lines is None:
            return MisfitError(message)
        error = PartialFitError(message)
        error.fitting_lines = fitting_lines
        return error

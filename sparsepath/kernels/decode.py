"""The decoders of formulas and columns, and one step of a warp, written once for both devices.

They emit code through `LaneOps`. Each value encoding brings its own decoder.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from sparsepath.layout.fields import Fields, Periodic
from sparsepath.layout.parts import Part
from sparsepath.strategies.base import blamed_on
from sparsepath.strategies.encoding import Index, Lanes, ValueOps


class IndexOps(Protocol):
    def element(self, fields: Fields, name: str, index: Index) -> Index:
        """One integer of an array."""

    def choose(self, index: Index, edge: int, below: Index, otherwise: Index) -> Index:
        """`below if index < edge else otherwise`"""


class LaneOps(ValueOps, Protocol):
    """Operations on the arrays of one part. A line is one slot for each lane."""

    def columns(self, name: str, step: Index, base: Index) -> Lanes:
        """The column of each thread in a step."""

    def fetch(self, columns: Lanes, offset: int) -> Lanes:
        """x at the threads' columns plus `offset`, spread over lanes as the part's shape says."""

    def multiply_add(self, values: Lanes, x: Lanes, sums: Lanes) -> Lanes:
        """`sums + values * x`, but `sums` in lanes that are padding, whatever x holds."""


def read(ops: IndexOps, fields: Fields, name: str, index: Index) -> Index:
    """An entry of a table, from its formula if it has one."""
    formula = fields.formulas.get(name)
    if formula is None:
        return ops.element(fields, name, index)
    if isinstance(formula, Periodic):
        rounds, rest = index // formula.period, index % formula.period
        return rest * formula.slope + rounds * formula.drift + formula.first
    (_, first, slope), *later = formula.lines
    result = index * slope + first
    for edge, first, slope in later:
        result = ops.choose(index, edge, result, index * slope + first)
    return result


@dataclass(frozen=True)
class Steps:
    """Consecutive steps of a warp whose indices are in one array."""

    array: str
    first: Index
    stop: Index
    skipped: Index
    """How many earlier steps have their indices in the other array."""
    base: Index


def warp_steps(ops: IndexOps, part: Part, warp: Index) -> list[Steps]:
    fields = part.fields
    first, stop = (read(ops, fields, "warp_steps", warp + at) for at in (0, 1))
    if "near" not in fields:
        return [Steps("far", first, stop, 0, 0)]
    base = read(ops, fields, "warp_base", warp)
    if "far" not in fields:
        return [Steps("near", first, stop, 0, base)]
    far_first, far_stop = (read(ops, fields, "warp_far", warp + at) for at in (0, 1))
    middle = stop - (far_stop - far_first)
    return [
        Steps("near", first, middle, far_first, base),
        Steps("far", middle, stop, stop - far_stop, 0),
    ]


def multiply_step(
    ops: LaneOps,
    part: Part,
    steps: Steps,
    step: Index,
    sums: list[Lanes],
    mirror: Callable[[Lanes, int, list[Lanes]], None] | None = None,
) -> list[Lanes]:
    """Add one step to `sums`, which has an item for each row that a lane works on.

    `mirror` is given the columns, an offset from them, and the values of each of those rows.
    """
    shape = part.shape
    columns = ops.columns(steps.array, step - steps.skipped, steps.base)
    first_line = step * part.step_lines
    for across in range(shape.width):
        x = ops.fetch(columns, across * shape.span)
        lines = range(across * shape.height, (across + 1) * shape.height)
        values = [_values(ops, part, first_line + line) for line in lines]
        sums = [
            ops.multiply_add(value, x, total) for value, total in zip(values, sums, strict=True)
        ]
        if mirror:
            mirror(columns, across * shape.span, values)
    return sums


def _values(ops: LaneOps, part: Part, line: Index) -> Lanes:
    if part.encoding is None:
        return ops.line("values", line)
    with blamed_on(part.encoding):
        return part.encoding.decode(ops, line, part.lanes)

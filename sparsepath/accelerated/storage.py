"""What a matrix shares with its transposes: the contents, and the kernels for each product."""

import numpy as np

from sparsepath.accelerated.contents import Contents, members
from sparsepath.accelerated.side import Side
from sparsepath.accelerated.steps import Kind
from sparsepath.matrices.canonical import copied
from sparsepath.system.memory import Array

Sides = dict[tuple[bool, np.dtype, int, bool], Side]
"""By their `Kind`, and again with the dtype of x in the place of the result's."""


class Storage:
    def __init__(self, contents: Contents, sides: Sides) -> None:
        self.state = contents, sides
        """One attribute, so that no other thread and no interrupt sees half of a change."""

    @property
    def contents(self) -> Contents:
        return self.state[0]

    def side(self, transposed: bool, dtype: np.dtype, columns: int = 1, rows: bool = True) -> Side:
        """For x of this dtype and number of columns, which has contiguous `rows` or not."""
        contents, sides = self.state
        if transposed and (snapshot := contents.snapshot) and snapshot.is_symmetric:
            transposed = False
        if (side := sides.get((transposed, dtype, columns, rows))) is None:
            result = np.dtype(np.result_type(contents.arrays[0].dtype, dtype).char)
            kind = Kind(transposed, result, columns, rows)
            side = sides.setdefault(kind, Side(contents, kind))
            sides[kind._replace(dtype=dtype)] = side
        return side

    def hand_out(self, number: int) -> Array:
        """One of the arrays, to a caller who may write to it at any time while holding it."""
        if id(self) in (lender := self.contents).borrowers:
            self._stop_borrowing(lender)
        contents = self.contents
        array = contents.arrays[number]  # It is held before the visit is noted, so none is missed.
        contents.original = None
        contents.visit = object()
        for borrower in members(contents.borrowers):
            borrower._stop_borrowing(contents)
        return array

    def lent(self) -> Storage | None:
        """A copy that shares the arrays and the kernels until either is asked for an array."""
        contents, sides = self.state
        visit, borrower = contents.visit, Storage(contents, sides)
        contents.borrowers[id(borrower)] = borrower
        return borrower if contents.is_private() and visit is contents.visit else None

    def _stop_borrowing(self, lender: Contents) -> None:
        arrays = tuple(copied(array, lender.options.threads) for array in lender.arrays)
        if self.contents is lender:
            self.state = Contents(arrays, lender.shape, lender.options), {}
        lender.borrowers.pop(id(self), None)

    def replaced(self, arrays: tuple[Array, ...], shape: tuple[int, ...]) -> Storage:
        """For a matrix that is assigned an array. Its transposes keep the old one, as in SciPy."""
        old, sides = self.contents, self.state[1].copy()
        new = Contents(arrays, shape, old.options)
        if arrays[0].dtype != old.arrays[0].dtype:
            return Storage(new, {})
        moved = {side: side.moved_to(new) for side in set(sides.values())}
        return Storage(new, {kind: moved[side] for kind, side in sides.items()})

"""Plain CSR on the pool. It reads a matrix's own arrays, so nothing is built or refreshed."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from sparsepath.kernels.cpu import csr_source
from sparsepath.kernels.cpu.csr_source import Cover, Types
from sparsepath.kernels.cpu.phases import Phase, Program, Routine, tile_cost
from sparsepath.system.device import Device
from sparsepath.system.memory import Array, allocate

ROW_COST = 4
"""The cycles that a row takes beside its nonzeros, which take one each."""
CACHED_SHARE = 1 / 4
"""A matrix above this share of the last cache is pushed out of it by the rest of a job."""
PACKED_BYTES = 128
"""X is packed in panels with rows of this size, or of a multiple that a core's cache holds."""
MOST_COPIED_BY_NUMPY = 8192
"""NumPy puts this many numbers in C order before a kernel that packs them could be called."""

BlockRun = Callable[[Array, Array, complex, complex], None]


class CsrProduct:
    """Products with a CSR matrix, whose rows need not be sorted. Kernels are compiled on first use.

    Its three arrays must be valid and contiguous, with one type for indptr and indices. `dtype` is
    that of x and y, and may be wider than the matrix's.
    """

    def __init__(
        self,
        matrix: sp.csr_array,
        device: Device,
        dtype: DTypeLike | None = None,
        conjugate: bool = False,
    ) -> None:
        self.matrix, self.device = matrix, device
        self.dtype = matrix.dtype if dtype is None else np.dtype(dtype)
        is_large = (
            matrix.data.nbytes + matrix.indices.nbytes > CACHED_SHARE * device.last_cache_bytes
        )
        dtypes = self.dtype, matrix.dtype, matrix.indices.dtype
        self._types = Types(*dtypes, conjugate, is_large, matrix.nnz == matrix.shape[0])
        self._block_runs: dict[tuple[int, bool | None], BlockRun] = {}

    @functools.cached_property
    def run(self) -> Callable[[Any, Any, Any, Any], bool]:
        """`run(x, y, alpha, beta)` for one contiguous vector, as a layout's kernel takes it."""
        rows, columns = self.matrix.shape
        phase = self._phase(csr_source.vector_source(self._types, self.device), 1)
        return Program([phase], self.device, self.dtype, columns, rows).compile()

    def matmat(self, x: Array, y: Array, alpha: complex = 1.0, beta: complex = 0.0) -> None:
        """Y = alpha A X + beta Y, for blocks of `dtype` with any strides that do not overlap.

        The caller has checked their shapes. Only a complex dtype takes a complex alpha or beta.
        """
        count, size = x.shape[1], x.itemsize
        if not y.size:
            return
        if x.strides[1] != size and x.size <= MOST_COPIED_BY_NUMPY:
            x = np.ascontiguousarray(x)
        if x.strides[1] == size or count == 1:
            self._multiplier(count, y.strides[1] != size)(x, y, alpha, beta)
            return
        panels = self._panels(count)
        scratch = allocate(len(x) * len(panels[0]), x.dtype)
        for panel in panels:
            columns, width = slice(panel.start, panel.stop), len(panel)
            packed = scratch[: len(x) * width].reshape(len(x), width)
            self._packer(width)(x[:, columns], packed, 1.0, 0.0)
            self._multiplier(width, y.strides[1] != size)(packed, y[:, columns], alpha, beta)

    def compile(self, count: int, has_contiguous_rows: bool) -> None:
        """What `matmat` would compile on first use, for such an X and a Y in C order."""
        if has_contiguous_rows or self.matrix.shape[1] * count <= MOST_COPIED_BY_NUMPY:
            self._multiplier(count, False)
            return
        for panel in self._panels(count):
            self._packer(len(panel))
            self._multiplier(len(panel), False)

    def _panels(self, count: int) -> list[range]:
        fitting = self.device.core_cache_bytes // 2 // (PACKED_BYTES * max(1, self.matrix.shape[1]))
        most = max(1, fitting) * PACKED_BYTES // self.dtype.itemsize
        most = count if count < 2 * most else most
        return [range(at, min(at + most, count)) for at in range(0, count, most)]

    def _multiplier(self, count: int, strided_y: bool) -> BlockRun:
        if (count, strided_y) not in self._block_runs:
            cover = Cover.of(count, self._types, self.device)
            source = csr_source.block_source(self._types, self.device, cover, strided_y)
            registers = -(-count * self.dtype.itemsize // self.device.vector_bytes)
            self._block_runs[count, strided_y] = self._on_blocks(self._phase(source, 1 + registers))
        return self._block_runs[count, strided_y]

    def _packer(self, count: int) -> BlockRun:
        if (count, None) not in self._block_runs:
            lanes, rows = Cover.of(count, self._types, self.device).lanes, self.matrix.shape[1]
            source = csr_source.packing_source(self.dtype, self.device, lanes)
            routine = Routine(source, [], is_general=True)
            edges = (self._fractions(rows * count) * rows).astype(np.int64)
            phase = Phase.over_rows(routine, edges, np.diff(edges) * count, self.device.threads)
            self._block_runs[count, None] = self._on_blocks(phase)
        return self._block_runs[count, None]

    def _on_blocks(self, phase: Phase) -> BlockRun:
        dtype, unused = self.dtype, np.empty(1, self.dtype)
        run = Program([phase], self.device, dtype, 16 // dtype.itemsize, 1).compile()

        def on_blocks(x: Array, y: Array, alpha: complex, beta: complex) -> None:
            x, y = x.view(), y.view()  # No other thread can reshape these while they are read.
            if not run(np.array((id(x), id(y)), np.int64).view(dtype), unused, alpha, beta):
                raise TypeError(f"alpha and beta do not fit {dtype}")

        return on_blocks

    def _phase(self, source: str, weight: int) -> Phase:
        """Tiles end at even shares of both the rows and the nonzeros, so none is long in either."""
        indptr, rows = self.matrix.indptr, self.matrix.shape[0]
        fractions = self._fractions(weight * (int(indptr[-1]) + ROW_COST * rows) / 2)
        by_nonzeros = np.searchsorted(indptr, (fractions[1:-1] * indptr[-1]).astype(indptr.dtype))
        edges = np.array(sorted({*(fractions * rows).astype(int).tolist(), *by_nonzeros.tolist()}))
        costs = weight * np.diff(indptr[edges] + ROW_COST * edges)
        routine = Routine(source, [indptr, self.matrix.indices, self.matrix.data], is_general=True)
        return Phase.over_rows(routine, edges, costs, self.device.threads)

    def _fractions(self, cost: float) -> Array:
        """Even steps from 0 to 1, one for each tile that this much work should have."""
        return np.linspace(0, 1, 2 + int(cost / tile_cost(2 * cost, self.device.threads)))

"""Products with a block of vectors: which kernel takes which block."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparsepath.kernels.backend import Backend
from sparsepath.layout.parts import Variant
from sparsepath.product.single import Product
from sparsepath.system.threads import copy_into

MOST_SEPARATE_COLUMNS = 3
"""Up to here, a block in Fortran order is multiplied faster a column at a time than packed."""
SMALL_LAYOUT = 1 / 4
"""A layout under this share of the CSR arrays is so cheap to read again that it always is."""
NONZEROS_PER_CALL = 500
"""A smaller matrix for each column of the block is not worth a call for each."""


@dataclass(frozen=True)
class BlockRun:
    multiply: Callable[[Any, Any, complex, complex], None]
    """multiply(x, y, alpha, beta) on two-dimensional arrays of one dtype, with any strides."""
    order: str = "C"
    """The order in which it writes y fastest."""


def block_run(
    product: Product, backend: Backend, variant: Variant, in_column_order: bool
) -> BlockRun:
    """A plan that was chosen for one vector is seldom right for many, so on the CPU most blocks
    go to plain CSR, whose lanes run along a row of x."""
    count, matrix = variant.vectors, product.matrix
    if (
        count == 1
        or backend.xp is not np
        or (count in (2, product.vectors) and not in_column_order)
    ):
        return BlockRun(_on_layout(product, backend, variant))
    csr_bytes = matrix.data.nbytes + matrix.indices.nbytes
    is_small = product.resident.layout.nbytes < SMALL_LAYOUT * csr_bytes
    is_worth_calls = matrix.nnz >= NONZEROS_PER_CALL * count
    if in_column_order and is_worth_calls and (count <= MOST_SEPARATE_COLUMNS or is_small):
        one = _on_layout(product, backend, Variant(variant.dtype, 1, variant.conjugate))

        def by_columns(x: Any, y: Any, alpha: complex, beta: complex) -> None:
            for at in range(count):
                one(x[:, at], y[:, at], alpha, beta)

        return BlockRun(by_columns, "F")
    from sparsepath.kernels.cpu.csr import CsrProduct

    return BlockRun(CsrProduct(matrix, backend.device, variant.dtype, variant.conjugate).matmat)


def _on_layout(product: Product, backend: Backend, variant: Variant) -> Callable[..., None]:
    """Kernels take flat arrays, and a real matrix takes a complex column as two real ones."""
    xp, dtype = backend.xp, variant.dtype
    if variant.is_complex and product.matrix.dtype.kind != "c":
        variant = Variant(variant.real, variant.row_reals)
    run = product.kernel(variant)
    threads = backend.device.threads if xp is np else 1  # A CUDA stream belongs to one thread.

    def flat(block: Any) -> Any:
        return (
            block.reshape(-1) if dtype == variant.dtype else block.reshape(-1).view(variant.dtype)
        )

    def multiply(x: Any, y: Any, alpha: complex, beta: complex) -> None:
        if x.flags.c_contiguous and y.flags.c_contiguous and run(flat(x), flat(y), alpha, beta):
            return
        packed_x, packed_y = xp.empty(x.shape, dtype), xp.empty(y.shape, dtype)
        copy_into(packed_x, x, threads)
        if beta:
            copy_into(packed_y, y, threads)
        run(flat(packed_x), flat(packed_y), alpha, beta)
        copy_into(y, packed_y, threads)

    return multiply

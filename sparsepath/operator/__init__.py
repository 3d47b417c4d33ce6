"""The operator that `tune` and `build` return, and how it is pickled."""

import copyreg
from typing import Any

from sparsepath.operator.base import Operator, to_scipy
from sparsepath.product.pair import Pair, View
from sparsepath.product.stored import pair_from_state, state_of

__all__ = ["Operator", "operator_for", "restore", "to_scipy"]


def operator_for(pair: Pair, view: int = View.PLAIN) -> Operator:
    """Pickles of 0.1.0 name this function."""
    kind = Operator
    if pair.backend.device.kind == "cuda":
        from sparsepath.operator import cuda

        kind = cuda.CudaOperator
    copyreg.pickle(kind, _reduce)
    return kind(pair)._viewed(View(view))


def restore(state: dict[str, Any] | Operator, view: int = 0) -> Operator:
    """The one name in a pickle. A view of an operator is stored as that operator and its number."""
    plain = state if isinstance(state, Operator) else operator_for(pair_from_state(state))
    return plain._viewed(View(view))


def _reduce(op: Operator) -> tuple[Any, ...]:
    return restore, (op._plain, int(op._view)) if op._view else (state_of(op._pair),)

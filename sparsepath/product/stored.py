"""An operator as plain arrays and JSON. Its code is generated again, wherever it is loaded."""

import json
from typing import Any

import scipy.sparse as sp

from sparsepath.graph import Plan
from sparsepath.kernels.backend import Backend
from sparsepath.kernels.devices import backend_for
from sparsepath.matrices.canonical import canonical
from sparsepath.product.pair import Pair
from sparsepath.product.single import Product
from sparsepath.system.threads import default_threads
from sparsepath.tuner.records import Result

PICKLE_VERSION = 2


def state_of(pair: Pair) -> dict[str, Any]:
    matrix, device = pair.product.matrix, pair.backend.device
    plans = [[p.plan.to_dict(), p.result and p.result.to_dict()] for p in pair.products()]
    return {
        "version": PICKLE_VERSION,
        "shape": tuple(map(int, matrix.shape)),
        "arrays": (matrix.data, matrix.indices, matrix.indptr),
        "plans": json.dumps(plans),
        "may_round": pair.may_round,
        "device": device.kind,
        "threads": device.threads,
    }


def pair_from_state(state: dict[str, Any]) -> Pair:
    if state["version"] != PICKLE_VERSION:
        raise ValueError(
            f"the operator was pickled in format {state['version']}, and this sparsepath reads "
            f"up to {PICKLE_VERSION}"
        )
    plans = [
        (Plan.from_dict(plan), result and Result.from_dict(result))
        for plan, result in json.loads(state["plans"])
    ]
    matrix = sp.csr_array(state["arrays"], shape=state["shape"])
    return rebuilt_pair(matrix, plans, state["may_round"], state["device"], state["threads"])


def rebuilt_pair(
    matrix: sp.csr_array,
    plans: list[tuple[Plan, Result | None]],
    may_round: bool,
    device: str,
    threads: int,
) -> Pair:
    """`plans` has the matrix's plan and result, and then the transpose's if it has its own."""

    def rebuilt(matrix: sp.csr_array, backend: Backend) -> Product:
        plan, result = plans.pop(0)
        return Product.build(matrix, plan, backend, result)

    # Unpickled arrays may be read-only or shared, so they are copied.
    matrix, backend = canonical(matrix), backend_for(device, min(threads, default_threads()))
    pair = Pair(rebuilt(matrix, backend), backend, may_round)
    if plans:
        pair.add_transpose(rebuilt)
    return pair

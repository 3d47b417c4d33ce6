"""One product, beside the best peer for each matrix."""

import functools

import numpy as np

import sparsepath
from benchmarks.method import check, race, random_like
from sparsepath.kernels.devices import backend_for
from sparsepath.matrices.features import Features
from sparsepath.tuner.options import Options
from sparsepath.tuner.tuning import find_kernel


def measure(name, matrix, device, budget):
    op = sparsepath.tune(matrix, device=device, budget=budget, cache=False)
    features, backend = Features.of(matrix), backend_for(device)
    x = backend.xp.asarray(random_like(matrix, matrix.shape[1]))
    y = backend.xp.empty(matrix.shape[0], matrix.dtype)
    check("sparsepath", matrix, backend.to_host(x), backend.to_host(op.matvec(x, out=y)))
    ours, traffic = {"ours": lambda: op.matvec(x, out=y)}, op.nbytes + x.nbytes + y.nbytes
    if device == "cpu":
        from benchmarks import cpu_peers

        calls, setup = cpu_peers.peers(matrix, x, y)
        read, passes = cpu_peers.plain_read(traffic)
        times, others = race(calls | ours | {"read": read}), {}
        limit = times.pop("read") / passes
    else:
        from benchmarks import cuda_peers

        calls, setup = cuda_peers.peers(backend.gpu, matrix, x, y)
        source, copy = (backend.xp.zeros(traffic // 16 + 1, np.float64) for _ in range(2))
        read = {"read": lambda: backend.xp.copyto(copy, source)}
        times = race(calls | ours | read, timer=backend.timer)
        limit, others = times.pop("read"), cuda_peers.through_python(backend.xp, op, matrix, x)
    seconds = times.pop("ours")
    best = min(times, key=times.get)
    usual = times["SciPy"] if device == "cpu" else min(times["CSR 1"], times["CSR 2"])
    return {
        "matrix": name,
        "nnz": matrix.nnz,
        "few_values": (features.distinct_values or np.inf) <= 300,
        "seconds": seconds,
        "peers": times,
        "others": others,
        "best_peer": best,
        "over_best": times[best] / seconds,
        "over_usual": usual / seconds,
        "bytes_per_nonzero": op.nbytes / matrix.nnz,
        "over_csr_bytes": op.nbytes / features.csr_bytes,
        "share_of_limit": limit / seconds,
        "peer_setup_seconds": setup.get(best, 0.0),
        "search_seconds": op.result.search_seconds,
        "trials": op.result.trials,
        "plan": str(op.plan),
    }


def compare_searches(name, matrix, device, long_budget):
    """The speed that each way of searching reaches, as a share of the long search's."""
    searches = {
        "long": Options(long_budget),
        "default": Options(seed=1),
        "budget=0": Options(0),
        "Optuna alone": Options(method="optuna"),
        "random": Options(method="random"),
    }
    backend, calls = backend_for(device), {}
    x = backend.xp.asarray(random_like(matrix, matrix.shape[1]))
    y = backend.xp.empty(matrix.shape[0], matrix.dtype)
    for label, options in searches.items():
        candidate, _ = find_kernel(matrix, backend, options)
        calls[label] = functools.partial(candidate.run, x, y, 1.0, 0.0)
    times = race(calls, timer=backend.timer)
    return {"matrix": name} | {label: times["long"] / times[label] for label in searches}

"""One product, beside the best peer for each matrix."""

import functools
from dataclasses import replace

import numpy as np

import sparsepath
from benchmarks.method import check, race, random_like
from sparsepath.kernels.cpu import host
from sparsepath.kernels.devices import backend_for
from sparsepath.matrices.features import Features

TOLERANCES = (1e-14, 1e-7)
NEWER_FEATURES = ("avx512", "avx10", "avxvnni", "gfni")


def measure(name, matrix, device, budget, log=None):
    op = sparsepath.tune(matrix, device=device, budget=budget, cache=False, log=log)
    features, backend = Features.of(matrix), backend_for(device)
    x = backend.xp.asarray(random_like(matrix, matrix.shape[1]))
    y = backend.xp.empty(matrix.shape[0], matrix.dtype)
    check("sparsepath", matrix, backend.to_host(x), backend.to_host(op.matvec(x, out=y)))
    ours = {"ours": lambda: op.matvec(x, out=y)}
    if device == "cpu":
        from benchmarks import cpu_peers

        calls, _ = cpu_peers.peers(matrix, x, y, avx2=backend.device.vector_bytes == 32)
        times = race(calls | ours, rounds=5)
        libraries = min(times[peer] for peer in calls if cpu_peers.is_library(peer))
        others = {"the libraries": libraries, "SciPy": times["SciPy"]}
    else:
        from benchmarks import cuda_peers

        calls, _ = cuda_peers.peers(backend.gpu, matrix, x, y)
        times = race(calls | ours, rounds=5, timer=backend.timer)
        best = min(calls, key=times.get)
        others = {"CSR": min(times.get(peer, np.inf) for peer in ("CSR 1", "CSR 2"))}
        ratios = cuda_peers.in_programs(backend, op, matrix, x, ours["ours"], calls[best])
        others |= {name: ratio * times["ours"] for name, ratio in ratios.items()}
    seconds = times.pop("ours")
    best = min(times, key=times.get)
    return {
        "matrix": name,
        "nnz": matrix.nnz,
        "few_values": (features.distinct_values or np.inf) <= 300,
        "seconds": seconds,
        "peers": times,
        "best_peer": best,
        "over": {
            name: other / seconds
            for name, other in ({"the best peer": times[best]} | others).items()
        },
        "bytes_per_nonzero": op.nbytes / matrix.nnz,
        "trials": op.result.trials,
        "plan": str(op.plan),
    }


def with_tolerance(name, matrix, budget):
    """The speed of each tolerance's plan over the exact plan's."""
    x, y, calls = random_like(matrix, matrix.shape[1]), np.empty(matrix.shape[0]), {}
    for tolerance in (0, *TOLERANCES):
        op = sparsepath.tune(matrix, budget=budget, tolerance=tolerance, cache=False)
        check(name, op.tocsr(), x, op @ x)
        calls[tolerance] = functools.partial(op.matvec, x, out=y)
    times = race(calls)
    return {"matrix": name, "nnz": matrix.nnz} | {f"{t:g}": times[0] / times[t] for t in TOLERANCES}


def use_avx2():
    """Generate the code that a CPU without AVX-512 would get."""
    native = host._host()
    features = frozenset(name for name in native.features if not name.startswith(NEWER_FEATURES))
    older = replace(native, architecture="znver3", features=features, vector_bytes=32)
    host._host = lambda: older

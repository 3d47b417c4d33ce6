"""Compares ways of searching, by the speed that each reaches as a share of a long search's.

    python -m benchmarks.search MATRICES [NAME ...] [--long 60] [--device cuda]

All but `budget=0` and the long search get the default budget, and the same estimate, check, timing
and final. The winners are then timed afresh, in turns.
"""

import argparse
import functools
import statistics
from collections import Counter
from pathlib import Path

import optuna

from benchmarks.method import race, random_like
from benchmarks.sets import from_folder
from sparsepath.kernels.devices import backend_for
from sparsepath.tuner.options import Options
from sparsepath.tuner.study import quiet_optuna
from sparsepath.tuner.tuning import find_kernel


def named_matrices(folder, names):
    """The real-valued matrices of a folder, or those of these names, as (name, matrix)."""
    return ((name, matrix) for name, matrix in from_folder(folder) if not names or name in names)


def searches(long_budget):
    with quiet_optuna():
        tpe = optuna.samplers.TPESampler(seed=1, multivariate=True, group=True)
    return {
        "long": Options(long_budget),
        "default": Options(seed=1),
        "budget=0": Options(0),
        "TPE alone": Options(seed=1, method="optuna", sampler=tpe),
        "random": Options(seed=1, method="optuna", sampler=optuna.samplers.RandomSampler(1)),
    }


def compare(matrix, backend, long_budget):
    """Each search's share of the long one's speed, the default's trials, and its winning trial."""
    x = backend.xp.asarray(random_like(matrix, matrix.shape[1]))
    y = backend.xp.empty(matrix.shape[0], matrix.dtype)
    found, trials = {}, {}
    for label, options in searches(long_budget).items():
        progress = trials.setdefault(label, []).append
        found[label], _ = find_kernel(matrix, backend, options, progress=progress)
    calls = {label: functools.partial(found[label].run, x, y, 1.0, 0.0) for label in found}
    times = race(calls, timer=backend.timer)
    winner = next(trial for trial in trials["default"] if trial.plan == found["default"].plan)
    shares = {label: times["long"] / times[label] for label in times if label != "long"}
    return shares, [trial for trial in trials["default"] if trial.seconds], winner


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("matrices", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--long", type=float, default=60)
    arguments = parser.parse_args()
    backend, labels = backend_for(arguments.device), list(searches(0))[1:]
    rows, origins, winners = [], Counter(), Counter()

    def show(*cells):
        print("|", " | ".join(map(str, cells)), "|", flush=True)

    show("Matrix", *labels, "Timed trials", "Optuna's", "Winner from")
    show(*["---"] * (len(labels) + 4))
    for name, matrix in named_matrices(arguments.matrices, arguments.names):
        shares, trials, winner = compare(matrix, backend, arguments.long)
        rows.append(shares)
        origins += (own := Counter(trial.origin for trial in trials))
        winners[winner.origin] += 1
        cells = (f"{shares[label]:.1%}" for label in labels)
        show(name, *cells, len(trials), f"{own['optuna'] / len(trials):.0%}", winner.origin)
    means = (f"{statistics.geometric_mean(row[label] for row in rows):.1%}" for label in labels)
    won = ", ".join(f"{origin} {count}" for origin, count in winners.most_common())
    show("All", *means, origins.total(), f"{origins['optuna'] / origins.total():.0%}", won)


if __name__ == "__main__":
    main()

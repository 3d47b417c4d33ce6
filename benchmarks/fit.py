"""Fits a back end's cost constants to the trials in logs, and prints them for its cost.py.

    python -m benchmarks.fit MATRICES LOGS [NAME ...]

A matrix of the folder that has no log in LOGS is searched first.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

import sparsepath
from benchmarks.search import named_matrices
from sparsepath.kernels.cost import cost_model
from sparsepath.kernels.devices import backend_for
from sparsepath.tuner.estimate import Estimator
from sparsepath.tuner.space import Space

NOISE = 0.05
"""Errors in the logarithm of a time count as squares up to this, and linearly beyond."""
PRIOR_WEIGHT = 0.03
"""The pull towards the present constants, which keeps those that the logs say nothing about."""
MOST_TRIALS = 60
SLOWEST = 2.0
"""Trials slower than this many times the best are left out: any estimate sees that they lose."""


def observations(estimate, run):
    """The work of some of a run's trials, and the logarithms of their times."""
    trials = [trial for trial in run.trials if trial.seconds]
    best = min(trial.seconds for trial in trials)
    trials = [trial for trial in trials if trial.seconds < SLOWEST * best]
    trials = trials[:: -(-len(trials) // MOST_TRIALS)]
    return [estimate.work(t.plan)[0] for t in trials], np.log([t.seconds for t in trials])


def errors(model, constants, works, times):
    """Only ratios within one run matter, so its mean error is taken out."""
    error = np.log([model.cost(work, constants) for work in works]) - times
    return error - error.mean()


def fit(model, everything):
    names, start = list(model.CONSTANTS), np.log(list(model.CONSTANTS.values()))

    def residuals(logs):
        constants = dict(zip(names, np.exp(logs).tolist(), strict=True))
        misses = [errors(model, constants, *run) for runs in everything for run in runs]
        return np.concatenate([*misses, np.sqrt(PRIOR_WEIGHT) * (logs - start)])

    found = least_squares(residuals, start, loss="soft_l1", f_scale=NOISE, max_nfev=20)
    return dict(zip(names, np.exp(found.x).tolist(), strict=True))


def describe(label, model, constants_of, everything):
    """A row of the table. `constants_of` gives the constants for a matrix's number."""
    misses, shares = [], []
    for at, runs in enumerate(everything):
        for works, times in runs:
            misses.append(error := errors(model, constants_of(at), works, times))
            shares.append(times.min() - times[np.argmin(error + times)])
    return f"| {label} | {abs(np.concatenate(misses)).mean():.1%} | {np.exp(np.mean(shares)):.1%} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("matrices", type=Path)
    parser.add_argument("logs", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--budget", type=float, default=10)
    arguments = parser.parse_args()
    device, everything = backend_for(arguments.device).device, []
    for name, matrix in named_matrices(arguments.matrices, arguments.names):
        log = arguments.logs / f"{name}.jsonl"
        if not log.exists():
            sparsepath.tune(matrix, arguments.device, budget=arguments.budget, log=log, cache=False)
        estimate, runs = Estimator(Space(matrix, device)), sparsepath.read_log(log).forward_runs
        everything.append([observations(estimate, run) for run in runs])

    model = cost_model(device)
    fitted, halves = fit(model, everything), [fit(model, everything[at::2]) for at in (1, 0)]
    print("| Constants | Mean error | Speed of the trial estimated best |\n|---|---|---|")
    print(describe("present", model, lambda at: model.CONSTANTS, everything))
    print(describe("fitted", model, lambda at: fitted, everything))
    print(describe("fitted to the other half", model, lambda at: halves[at % 2], everything))
    print("\n| Constant | Present | Fitted |\n|---|---|---|")
    for name, value in fitted.items():
        print(f"| {name} | {model.CONSTANTS[name]:g} | {value:.3g} |")


if __name__ == "__main__":
    main()

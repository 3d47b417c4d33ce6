"""How contenders are checked and timed."""

import statistics
import time

import numpy as np

BURST, PAUSE = 0.02, 0.025


def host_timer(call):
    def seconds_each(calls):
        start = time.perf_counter()
        for _ in range(calls):
            call()
        return (time.perf_counter() - start) / calls

    return seconds_each


def race(calls, rounds=7, timer=host_timer):
    """Median seconds of each call. They take turns in warm bursts of 20 ms, with pauses between."""
    timers = {name: timer(call) for name, call in calls.items()}
    counts = {}
    for name, each in timers.items():
        each(1)
        counts[name] = 2 * max(1, min(round(BURST / 2 / each(4)), 10_000))
        time.sleep(PAUSE)
    samples = {name: [] for name in calls}
    for _ in range(rounds):
        for name, each in timers.items():
            each(max(2, counts[name] // 4))
            samples[name].append(each(counts[name]))
            time.sleep(PAUSE)
    return {name: statistics.median(seconds) for name, seconds in samples.items()}


def timed(call):
    start = time.perf_counter()
    result = call()
    return result, time.perf_counter() - start


def random_like(matrix, *shape, order="C"):
    rng = np.random.default_rng(1)
    x = rng.standard_normal(shape)
    if matrix.dtype.kind == "c":
        x = x + 1j * rng.standard_normal(shape)
    return x.astype(matrix.dtype, order=order)


def checker(matrix, x):
    """A function that raises unless a contender's y is the product."""
    limit = 2 * np.finfo(matrix.dtype).eps * (np.diff(matrix.indptr).max() + 4)
    expected, allowed = matrix @ x, limit * (abs(matrix) @ abs(x))

    def compare(name, y):
        if not (abs(y - expected) <= allowed).all():
            raise AssertionError(f"{name} gave a wrong result")

    return compare


def check(name, matrix, x, y):
    checker(matrix, x)(name, y)

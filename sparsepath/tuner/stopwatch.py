"""Timing calls in turns, so that all meet the same load."""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence

from sparsepath.kernels.backend import Timer

SAMPLE_SECONDS = 4e-4
"""Long enough for the clock and a launch's overhead not to count."""
SAMPLES_A_TURN = 3
MOST_CALLS = 1024
WARM_UP_CALLS, WARM_UP_SECONDS = 12, 2e-3
"""Caches and branch predictors take a dozen calls to learn a matrix that they can hold."""


class Stopwatch:
    """Times one call. Its first two launches tell how many make a sample."""

    def __init__(self, timer: Timer) -> None:
        self._timer = timer
        self.seconds = self.glance()
        """The latest measurement."""

    def glance(self) -> float:
        """The faster of two launches, since an interruption may strike one."""
        return max(min(self._timer(1), self._timer(1)), 1e-9)

    def turn(self) -> float:
        """The fastest of a few warm samples, since noise only slows. A long product takes one."""
        is_long = self.seconds > WARM_UP_SECONDS
        if not is_long:
            affordable = min(WARM_UP_CALLS * self.seconds, WARM_UP_SECONDS)
            self.seconds = self._sample(max(affordable, SAMPLE_SECONDS))
        samples = [self._sample(SAMPLE_SECONDS) for _ in range(1 if is_long else SAMPLES_A_TURN)]
        self.seconds = min(samples)
        return self.seconds

    def _sample(self, seconds: float) -> float:
        calls = 2 * math.ceil(seconds / self.seconds / 2)  # Even, because sweeps may alternate.
        return max(self._timer(min(calls, MOST_CALLS)), 1e-9)


def turn_seconds(product: float) -> float:
    """About how long a turn takes."""
    return max(2 * product, min(WARM_UP_CALLS * product, WARM_UP_SECONDS) + 4 * SAMPLE_SECONDS)


def beside(watch: Stopwatch, leader: Stopwatch, rounds: int) -> Iterator[tuple[int, list[float]]]:
    """After each round, its number and the ratios so far of the watch's time to the leader's.

    Round 0 has only single launches. It is left out for short products, where cold caches count.
    """
    if watch.seconds > WARM_UP_SECONDS:
        yield 0, [watch.seconds / leader.glance()]
    ratios = []
    for number in range(1, rounds + 1):
        for each in (leader, watch) if number % 2 else (watch, leader):  # Drift favours neither.
            each.turn()
        ratios.append(watch.seconds / leader.seconds)
        yield number, ratios


def race(watches: Sequence[Stopwatch], rounds: int, is_late: Callable[[], bool]) -> list[float]:
    """The median time of each. If it is late from the start, the first launches must do."""
    times = []
    for number in range(rounds):
        if is_late() and (number or max(watch.seconds for watch in watches) > WARM_UP_SECONDS):
            break
        times.append([watch.turn() for watch in watches])
    times = times or [[watch.seconds for watch in watches]]
    # Each is set against the first's time in the same round, which cancels a change of load.
    first = statistics.median(row[0] for row in times)
    return [
        first * statistics.median(row[at] / row[0] for row in times) for at in range(len(watches))
    ]

"""The account that keeps a job from losing more than a small share of its time to set-up."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator

SHARE = 0.08
"""What may be lost of the time that SciPy would have taken. A ninth would make a job 0.9x, and
the rest of that is left for what is not booked: the bookkeeping, and caches that a step cools."""
GRACE = 0.018
"""The seconds that any process may lose besides, because nobody notices them."""
LENT_SHARE = 0.5
"""Of the products that a solver foresees, the share of their time that may be spent ahead."""
MOST_BESIDE = 8
"""The job's time between products counts up to this many times theirs. The rest may be idle."""


class Ledger:
    """Seconds used, saved over SciPy, and spent on set-up. A race can only lose a small entry."""

    def __init__(self, clock: Callable[[], float] = time.perf_counter) -> None:
        self.clock = clock
        self.used = self.saved = self.spent = 0.0
        self.prepared: set[Hashable] = set()
        """The kinds of kernel whose imports and first compilation this process has paid for."""
        self.forgone: dict[Hashable, float] = defaultdict(float)
        """For other kinds, the seconds that they would have saved so far, on all matrices."""
        self.foreseen = 0.0
        """The seconds of products that a running solver expects beyond as many again as so far."""
        self._last = clock()

    def record(self, seconds: float, saved: float = 0.0) -> None:
        """Book work that has just ended, and the job's other work since the last entry."""
        now = self.clock()
        self.used += max(0.0, min(now - self._last, (1 + MOST_BESIDE) * seconds))
        self.saved += saved
        self._last = now

    @property
    def balance(self) -> float:
        """What can be spent, so that a job which then stops has lost no more than its share."""
        loan = LENT_SHARE * max(0.0, self.foreseen)
        return GRACE + SHARE * (self.used + self.saved) + self.saved + loan - self.spent

    def affords(self, seconds: float) -> bool:
        return seconds <= self.balance

    @contextlib.contextmanager
    def paying(self) -> Iterator[None]:
        """Book what the work inside really takes, also if it fails."""
        started = self.clock()
        try:
            yield
        finally:
            seconds = self.clock() - started
            self.spent += seconds
            self._last += seconds


PROCESS = Ledger()
"""All matrices share one ledger, since the promise is about the whole job."""

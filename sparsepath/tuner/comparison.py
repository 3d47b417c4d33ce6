"""Timing a candidate beside the leader, so that a change of load cannot rank the trials."""

import statistics
from typing import NamedTuple

import optuna

from sparsepath.tuner.bench import Bench, Candidate
from sparsepath.tuner.ranking import Ranking
from sparsepath.tuner.stopwatch import Stopwatch, beside
from sparsepath.tuner.study import ROUNDS

CONFIRMING_ROUNDS = 4
ANCHOR_MARGIN = 1.5
"""A plan this many times slower than the leader feels load differently, and is a poor anchor."""


class Entrant(NamedTuple):
    candidate: Candidate
    watch: Stopwatch
    seconds: float
    """As its trial records."""


class Comparison:
    """A candidate's time is another plan's recorded time, multiplied by the ratio between the two.

    That plan is the leader. But of many equal plans some beat it by luck, and from leader to leader
    the luck would add up. So a winner is timed afresh beside the *anchor*, which is the first plan.
    """

    def __init__(self, bench: Bench, share: float) -> None:
        self._bench, self._share = bench, share
        self.leader: Entrant | None = None
        self._anchor: Entrant | None = None
        self._latest: Entrant | None = None

    def time(self, candidate: Candidate, ticket: optuna.Trial) -> tuple[list[float], bool]:
        """The times of its rounds, for the whole matrix, and whether the pruner stopped it."""
        watch, pruned = self._bench.stopwatch(candidate), False
        if self.leader is None or self._anchor is None:
            samples = [watch.turn() / self._share for _ in range(ROUNDS)]
        else:
            for number, ratios in beside(watch, self.leader.watch, ROUNDS):
                ticket.report(statistics.median(ratios), number)
                if pruned := ticket.should_prune():
                    break
            if not pruned:
                *_, (_, ratios) = beside(watch, self._anchor.watch, CONFIRMING_ROUNDS)
            other = self.leader if pruned else self._anchor
            samples = [ratio * other.seconds for ratio in ratios]
        self._latest = Entrant(candidate, watch, statistics.median(samples))
        return samples, pruned

    def adopt(self, candidate: Candidate, ranking: Ranking) -> None:
        """A leader whose trial is on record."""
        watch = self._bench.stopwatch(candidate)
        self._latest = Entrant(candidate, watch, ranking.seconds(candidate.plan))
        self.follow(ranking)

    def follow(self, ranking: Ranking) -> None:
        """Keep the ranking's leader, if it is at hand, and let the latest loser's layout go."""
        entrants = filter(None, (self.leader, self._latest))
        self.leader = next((e for e in entrants if e.candidate.plan in ranking.ranked[:1]), None)
        self._latest = None
        if self.leader and (
            self._anchor is None or self._anchor.seconds > ANCHOR_MARGIN * self.leader.seconds
        ):
            self._anchor = self.leader

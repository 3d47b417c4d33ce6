"""What a search knows so far: its trials in order, and what estimates say of the untried."""

import bisect
import math
from collections.abc import Iterable

from sparsepath.graph import Plan
from sparsepath.tuner.estimate import Estimator
from sparsepath.tuner.predict import predict
from sparsepath.tuner.records import Trial
from sparsepath.tuner.space import Space

LARGEST_LAYOUT = 1.5
"""As a multiple of the CSR arrays."""
LEADERS = 3


class Standings:
    def __init__(self, space: Space, estimate: Estimator, earlier: Iterable[Trial] = ()) -> None:
        self.space, self._estimate = space, estimate
        self._most_bytes = LARGEST_LAYOUT * space.features.csr_bytes + 512
        self.trials: dict[Plan, Trial] = {}
        self.ranked: list[Trial] = []
        """Those that passed, fastest first, but those with too large a layout last."""
        latest = {trial.plan: trial for trial in earlier}
        for trial in latest.values():
            if space.admits(trial.plan):
                self.add(trial)

    def add(self, trial: Trial) -> None:
        self.trials[trial.plan] = trial
        if trial.seconds is not None:
            bisect.insort(self.ranked, trial, key=lambda t: (self._is_large(t), t.seconds or 0.0))

    @property
    def leaders(self) -> list[Plan]:
        return [trial.plan for trial in self.ranked[:LEADERS]]

    @property
    def eligible(self) -> list[Plan]:
        """The plans that may win, in order."""
        fair = [trial for trial in self.ranked if not self._is_large(trial)]
        return [trial.plan for trial in fair or self.ranked]

    @property
    def best_seconds(self) -> float:
        return next((trial.seconds or 0.0 for trial in self.ranked), math.inf)

    def predicted(self) -> list[Plan]:
        """The most promising plans that have not failed. Those of a fair size come first."""
        plans = sorted(predict(self.space, self._estimate), key=self._too_large)
        return [plan for plan in plans if plan not in self.trials or self.trials[plan].seconds]

    def _too_large(self, plan: Plan) -> bool:
        return self._estimate(plan).bytes > self._most_bytes

    def _is_large(self, trial: Trial) -> bool:
        return (trial.bytes_per_nonzero or 0) * self.space.features.nnz > self._most_bytes

    @property
    def is_fair_leading(self) -> bool:
        """Whether a plan of a fair size has passed. What is required may rule all of them out."""
        return bool(self.ranked) and not self._is_large(self.ranked[0])

    def _slowdown(self, plan: Plan) -> float:
        slowest_leader = max(self._estimate(leader).cost for leader in self.leaders)
        return (self._estimate(plan).cost + 1) / (slowest_leader + 1)

    def is_hopeless(self, plan: Plan, margin: float) -> bool:
        """Whether it is estimated to be idle in part, too large, or `margin` times too slow."""
        if margin == math.inf or not self.ranked:
            return False
        if self._estimate(plan).idle.difference(self.space.require):
            return True
        return (self.is_fair_leading and self._too_large(plan)) or self._slowdown(plan) > margin

    def believed_seconds(self, plan: Plan) -> float:
        """TPE learns nothing from failed trials, so plans that were not timed get a poor time."""
        if plan in self.trials and (seconds := self.trials[plan].seconds):
            return seconds
        return self.best_seconds * max(2.0, self._slowdown(plan)) if self.ranked else 1.0

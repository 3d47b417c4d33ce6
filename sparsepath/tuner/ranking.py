"""What a search knows so far: its trials in order, and what estimates say of the untried."""

import math
from collections.abc import Iterable

from sparsepath.graph import Plan
from sparsepath.tuner.estimate import Estimator
from sparsepath.tuner.records import Trial

LEADERS = 3
FINAL_MARGIN = 1.25
"""A plan that takes this many times the leader's time has lost for good."""


def unjudged(plan: Plan) -> frozenset[str]:
    """The plan's strategies whose gain neither an estimate nor a sample can be trusted to see."""
    nodes = (node for path in (plan.trunk, *plan.bands) for node in path)
    return frozenset(node.name for node in nodes if node.sample_misjudges or not node.is_built_in())


class Ranking:
    def __init__(self, estimate: Estimator, earlier: Iterable[Trial] = ()) -> None:
        self.estimate = estimate
        self.trials = {trial.plan: trial for trial in earlier if estimate.space.admits(trial.plan)}
        """The latest trial of each plan."""
        self.ranked: list[Plan] = []
        """The plans that passed, fastest first, but those with too large a layout last."""
        self._sort()

    def add(self, trial: Trial) -> None:
        self.trials[trial.plan] = trial
        self._sort()

    def _sort(self) -> None:
        passed = [trial for trial in self.trials.values() if trial.seconds]
        passed.sort(key=lambda trial: (self._is_large(trial), trial.seconds))
        self.ranked = [trial.plan for trial in passed]

    def seconds(self, plan: Plan) -> float:
        return (self.trials[plan].seconds if plan in self.trials else None) or math.inf

    @property
    def leaders(self) -> list[Plan]:
        return self.ranked[:LEADERS]

    @property
    def is_fair_leading(self) -> bool:
        """Whether a plan of a fair size has passed. What is required may rule all of them out."""
        return bool(self.ranked) and not self._is_large(self.trials[self.ranked[0]])

    def finalists(self) -> list[Plan]:
        """The fastest of each kind that a sample may misjudge, then those near the leader."""
        fair = [plan for plan in self.ranked if not self._is_large(self.trials[plan])]
        kinds: dict[frozenset[str], Plan] = {}
        for plan in fair or self.ranked:
            kinds.setdefault(unjudged(plan), plan)
        limit = FINAL_MARGIN * min(map(self.seconds, kinds.values()), default=0.0)
        near = (plan for plan in fair or self.ranked if self.seconds(plan) < limit)
        plain = filter(None, [kinds.get(frozenset())])
        return list(dict.fromkeys([*self.ranked[:1], *plain, *kinds.values(), *near]))

    def is_hopeless(self, plan: Plan, margin: float) -> bool:
        """Whether it is estimated to be too large, or `margin` times slower than the leaders."""
        if margin == math.inf or not self.ranked:
            return False
        estimate = self.estimate(plan)
        if self.is_fair_leading and estimate.bytes > self.estimate.most_bytes:
            return True
        slowest_leader = max(self.estimate(leader).cost for leader in self.leaders)
        is_judged = unjudged(plan) <= unjudged(self.ranked[0]) or estimate.cost == math.inf
        return is_judged and estimate.cost > margin * slowest_leader

    def _is_large(self, trial: Trial) -> bool:
        size = (trial.bytes_per_nonzero or 0) * self.estimate.space.features.nnz
        return size > self.estimate.most_bytes

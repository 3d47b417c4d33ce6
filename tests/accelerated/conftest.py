import collections

import pytest

from sparsepath.accelerated import ledger, side, steps


class Clock:
    """Time that passes only when a test says so."""

    def __init__(self):
        self.now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock(monkeypatch):
    """A fresh ledger for the process, on an injected clock."""
    clock = Clock()
    monkeypatch.setattr(ledger.PROCESS, "__dict__", vars(ledger.Ledger(clock)))
    return clock


@pytest.fixture
def eager(monkeypatch):
    """Each product climbs a step, up to the plan. Counts the products that each step has run."""
    monkeypatch.setattr(ledger.PROCESS, "__dict__", vars(ledger.Ledger()) | {"saved": 1e9})
    monkeypatch.setattr(side, "GAINS", dict.fromkeys(side.GAINS, 1e12))
    monkeypatch.setattr(side, "SEARCH_SHARE", 1e-99)
    monkeypatch.setattr(side, "REVIEW_SECONDS", 1e-12)
    monkeypatch.setattr(steps, "TRIAL_WINDOWS", -1)
    monkeypatch.setattr("sparsepath.accelerated.matrix.LEAST_DERIVED_NONZEROS", 0)
    counts, multiply = collections.Counter(), side.Side.multiply

    def counted(self, x):
        y = multiply(self, x)
        counts[self.step.level] += 1
        return y

    monkeypatch.setattr(side.Side, "multiply", counted)
    return counts

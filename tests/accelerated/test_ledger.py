"""The climb on an injected clock, where each product and each step takes a stated time."""

import collections
import math
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import sparsepath
from sparsepath.accelerated import ledger, loading, planned, side, steps
from sparsepath.accelerated.ledger import PROCESS
from sparsepath.accelerated.steps import CSR, PLAN, SCIPY


@pytest.fixture
def job(clock, monkeypatch):
    """A matrix in a process that has loaded nothing, with the costs that the climb expects."""
    job = SimpleNamespace(product=1e-3, shares={SCIPY: 1, CSR: 0.4, PLAN: 0.2}, cold=0.0)

    class Timed(steps.Step):
        search_seconds = math.inf

        def __init__(self, level, snapshot=None, seconds=0.0):
            super().__init__(1, np.dtype(float))
            self.level, self.snapshot = level, snapshot
            clock.now += seconds
            job.built[level] += 1

        def multiply(self, x):
            clock.now += job.product * job.shares[self.level]
            job.ran[self.level] += 1

    def first(level):
        once = loading.STARTING[level] + loading.KERNEL_SECONDS + job.cold * (level == PLAN)
        return once * (not job.built[level])

    def plan(snapshot, *_):
        return Timed(PLAN, snapshot, first(PLAN) + side.PLANNING * job.product)

    def load(module):
        clock.now += next(
            imports.pop(module) for imports in job.missing.values() if module in imports
        )

    def start():
        vars(PROCESS).update(vars(ledger.Ledger(clock)))
        job.missing = {level: dict(imports) for level, imports in loading.IMPORTS.items()}
        job.built, job.ran, job.started = collections.Counter(), collections.Counter(), clock.now
        return sparsepath.accelerate(sp.eye_array(3))

    def run(A, products, beside=0.0, each=lambda: None):
        for _ in range(products):
            A @ np.ones(3)
            clock.now += beside * job.product
            each()

    monkeypatch.setattr(side, "ScipyStep", lambda *_: Timed(SCIPY))
    monkeypatch.setattr(side, "CsrStep", lambda *given: Timed(CSR, given[-1], first(CSR)))
    monkeypatch.setattr(planned.PlanStep, "build", plan)
    monkeypatch.setattr(loading, "_missing", lambda level: dict(job.missing[level]))
    monkeypatch.setattr(loading, "_cold_seconds", lambda level: job.cold * (level == PLAN))
    monkeypatch.setattr(loading, "importlib", SimpleNamespace(import_module=load))
    job.start, job.run, job.seconds = start, run, lambda: clock.now - job.started
    return job


@settings(max_examples=25)
@given(st.floats(-3, -0.5), st.sampled_from([0, 0.5, 3, 30]), st.sampled_from([0.0, 4.0]))
def test_a_job_that_stops_at_any_moment_has_lost_little(job, exponent, beside, cold):
    job.product, job.cold = 10**exponent, cold

    def check():
        with_scipy = job.ran.total() * job.product * (1 + beside)
        assert job.seconds() <= with_scipy / 0.9 + 0.02

    job.run(job.start(), max(500, int(10 / job.product)), beside, check)
    assert job.built[CSR] == 1 and job.built[PLAN] <= 1


def test_a_short_job_loads_nothing_and_a_long_one_reaches_a_plan(job):
    A = job.start()
    job.run(A, 150)
    assert PROCESS.spent == 0 and set(job.ran) == {SCIPY}
    job.run(A, 850)
    assert job.seconds() < 0.8 and not job.built[PLAN]
    job.run(A, 19_000)
    assert job.seconds() < 20 / 3 and job.ran[PLAN] > 15_000


def test_the_first_compilation_after_installing_puts_the_plan_off(job):
    job.cold = 4.0
    A = job.start()
    job.run(A, 7_000)
    assert not job.built[PLAN]
    job.run(A, 5_000)
    assert job.built[PLAN] == 1


def test_a_copy_that_overdraws_the_ledger_is_repaid_by_plain_csr(job):
    job.product, A = 0.01, job.start()
    PROCESS.spent += 0.15
    job.run(A, 50)
    assert job.ran[CSR] > 35 and PROCESS.balance > 0


def test_a_matrix_that_has_left_a_faster_format_climbs_at_once(job):
    A = job.start()
    A._storage.side(False, A.dtype).step.users_share = steps.FASTER_FORMAT_SHARE
    job.run(A, 150)
    assert job.ran[SCIPY] < 80


def test_idle_time_pays_for_nothing(job, clock):
    A = job.start()
    job.run(A, 20, beside=1e6)
    assert PROCESS.balance < 0.04 and not job.built[CSR]


def test_many_short_lived_matrices_pay_for_the_loading_together(job):
    job.start()
    for _ in range(100):
        job.run(sparsepath.accelerate(sp.eye_array(3)), 30)
    assert job.ran[CSR] > 2000 and not job.built[PLAN]


def test_no_plan_is_built_for_a_matrix_whose_arrays_are_read_between_products(job):
    A = job.start()
    job.run(A, 10_000, each=lambda: A.data)
    assert job.ran[CSR] > 9000 and not job.built[PLAN]


def test_a_plan_survives_arrays_that_are_read_between_solves(job):
    A = job.start()
    for _ in range(100):
        A.toarray()
        job.run(A, 200)
    assert job.built[PLAN] == 1 and job.ran[PLAN] > 13_000


def test_a_step_that_proves_slower_is_given_up(job):
    job.shares[PLAN] = 0.5
    job.run(job.start(), 10_000)
    assert job.built[PLAN] == 1 and 0 < job.ran[PLAN] < 200


def test_a_step_that_costs_more_than_expected_is_a_debt(clock):
    with pytest.raises(KeyboardInterrupt), PROCESS.paying():
        clock.now += 1.0
        raise KeyboardInterrupt
    assert not PROCESS.affords(0.0)
    clock.now += 1.0
    PROCESS.record(1.0, saved=1.0)
    assert PROCESS.balance == pytest.approx(ledger.GRACE + 2 * ledger.SHARE)

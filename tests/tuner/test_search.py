import itertools
import time
from dataclasses import dataclass, replace

import numpy as np
import pytest
import scipy.sparse as sp

import sparsepath
from sparsepath import strategies as s
from sparsepath.graph import presets
from sparsepath.kernels.cpu import host
from sparsepath.kernels.cpu.backend import CpuBackend
from sparsepath.matrices import gallery
from sparsepath.tuner.estimate import Estimator
from sparsepath.tuner.sampling import sample_rows
from sparsepath.tuner.verify import Reference, WrongResultError
from tests.cases import AWKWARD, DTYPES, assert_product, awkward_matrix, random_matrix


def search(matrix, **options):
    trials = []
    op = sparsepath.tune(matrix, progress=trials.append, cache=False, **options)
    x = np.cos(np.arange(matrix.shape[1]))
    assert_product(matrix, x, op @ x)
    return op, trials


def test_patches_that_find_nothing_are_known_to_be_idle():
    patches = s.DiagonalSteps(8, 0.5), s.DenseBlocks(3, 3, 0.75)
    plan = sparsepath.Plan.of(s.Input(), s.Compress(), *patches, s.ThreadRow())
    estimate = Estimator(sp.eye_array(500, format="csr"), host.host_device())
    assert estimate(plan).idle == {"dense_blocks"}


def test_every_trial_is_distinct_and_replays():
    matrix, x = gallery.power_law(2000, weighted=True), np.ones(2000)
    op, trials = search(matrix, trials=40)
    assert len({trial.plan for trial in trials}) == op.result.trials == 40
    assert {"predicted", "csr_scalar", "neighbour"} <= {trial.origin for trial in trials}
    assert op.plan in [trial.plan for trial in trials]
    for trial in trials:
        assert trial.status == "ok"
        assert set(trial.phases) == {"layout", "compile", "check", "time"}
        assert_product(matrix, x, sparsepath.build(matrix, trial.plan.to_dict()) @ x)


@pytest.mark.parametrize(("kind", "dtype"), list(zip(AWKWARD, itertools.cycle(DTYPES))))
def test_awkward_matrices(kind, dtype):
    matrix = awkward_matrix(kind, np.random.default_rng(0), dtype)
    assert {trial.status for trial in search(matrix, trials=12)[1]} == {"ok"}


@pytest.mark.parametrize("kind", AWKWARD)
def test_budget_zero_builds_the_prediction(device, kind):
    matrix = awkward_matrix(kind, np.random.default_rng(0), distinct=3)
    op, trials = search(matrix, device=device.name, budget=0)
    assert (trials, op.result.trials, op.result.source) == ([], 0, "prediction")


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: gallery.stencil(40), {"diagonal_steps", "step_values"}),
        (lambda: gallery.mesh(3000, 3), {"dense_blocks"}),
        (lambda: gallery.power_law(20_000), {"constant_values", "sort_threads"}),
    ],
)
def test_the_prediction_sees_structure(make, expected):
    assert expected <= sparsepath.tune(make(), budget=0).plan.names


@pytest.mark.parametrize("name", s.REGISTRY)
def test_any_strategy_can_be_required(name):
    _, trials = search(gallery.power_law(300), trials=3, require=[name])
    assert [(name in trial.plan.names, trial.status) for trial in trials] == [(True, "ok")] * 3


def test_exclude():
    excluded = {"thread_row", "thread_split", "narrow_columns"}
    _, trials = search(random_matrix(), trials=8, exclude=excluded)
    assert all(trial.plan.names.isdisjoint(excluded) for trial in trials)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"require": ["block_split", "warp_split"]}, "no path"),
        ({"require": "sort_rows", "exclude": "sort_rows"}, "no path"),
        ({"exclude": ["compress"]}, "no path"),
        ({"require": ["fast"]}, "unknown strategy"),
        ({"require": ["constant_values"], "trials": 3}, "does not fit"),
        ({"budget": -1}, "budget"),
        ({"budget": float("nan")}, "budget"),
        ({"trials": 1.5}, "trials"),
        ({"vectors": 0}, "vectors"),
        ({"tolerance": -1e-9}, "tolerance"),
        ({"tolerance": float("nan")}, "tolerance"),
        ({"threads": 0}, "threads"),
        ({"device": "tpu"}, "device"),
        ({"dtype": "int32"}, "dtype"),
    ],
)
def test_impossible_options(options, message):
    with pytest.raises(ValueError, match=message):
        sparsepath.tune(random_matrix(), **options)


@pytest.fixture
def scripted_times(monkeypatch):
    """A clock that moves only when something is timed, at the speed that a test sets."""
    now = [0.0]

    def script(seconds_of):
        def timer(backend, call):
            program = getattr(getattr(call, "func", None), "__self__", None)
            each = seconds_of(plans.get(id(program)))

            def seconds_each(calls):
                now[0] += calls * each
                return each

            return seconds_each

        def load(backend, layout):
            resident = original(backend, layout)
            run = resident.compile(sparsepath.layout.parts.Variant(layout.dtype))
            plans[id(run.__self__)], resident.compile = layout.plan, lambda variant: run
            return resident

        plans, original = {}, CpuBackend.load
        monkeypatch.setattr(CpuBackend, "timer", timer)
        monkeypatch.setattr(CpuBackend, "load", load)
        monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    return script


def test_the_budget_holds_to_within_one_trial_and_the_fastest_wins(scripted_times):
    csr = presets()["csr_scalar"]
    scripted_times(lambda plan: {csr: 1e-3, None: 4e-3}.get(plan, 2e-3))
    op, trials = search(random_matrix(), budget=2)
    assert op.plan == csr
    assert 1.5 < op.result.search_seconds < 2 + 0.3
    assert (op.result.speedup, op.result.baseline) == (4, "SciPy")
    assert op.result.break_even == np.ceil(op.result.search_seconds / 3e-3)
    assert {len(trial.samples) for trial in trials[2:]} == {3}  # Clear losers stop early.


def test_a_loss_to_the_baseline_is_reported(scripted_times):
    scripted_times(lambda plan: 2e-3 if plan else 1e-3)
    result = search(random_matrix(), trials=2)[0].result
    assert (result.speedup, result.break_even) == (0.5, None)


def test_a_matrix_beyond_the_cache_is_screened_on_a_sample(monkeypatch):
    small_cache = replace(host._host(), last_cache_bytes=2**18)
    monkeypatch.setattr(host, "_host", lambda: small_cache)
    _, trials = search(gallery.stencil(40, distinct=True), trials=3)
    assert all(0.1 < trial.share < 0.3 for trial in trials)


@pytest.fixture
def registered():
    names = []

    def register(strategy):
        names.append(s.register(strategy).name)

    yield register
    for name in names:
        s.unregister(name)


@pytest.mark.parametrize(
    ("transform", "status"),
    [
        (lambda trunk: replace(trunk, order=trunk.order[::-1]), "ok"),
        (lambda trunk: replace(trunk, matrix=trunk.matrix[::-1]), "wrong_result"),
        (lambda trunk: 1 / 0, "error"),
        (lambda trunk: np.empty(2**50), "out_of_memory"),
    ],
)
def test_a_users_strategy_is_searched_and_a_failure_never_wins(registered, transform, status):
    @dataclass(frozen=True)
    class Mine(s.Strategy):
        name, stage = "mine", s.Stage.ORDER

        def apply(self, trunk):
            return transform(trunk)

    registered(Mine)
    assert sparsepath.graph.strategy_graph().has_edge("mine", "compress")
    op, trials = search(random_matrix(), trials=20)
    assert {trial.status for trial in trials if "mine" in trial.plan.names} == {status}
    assert status == "ok" or "mine" not in op.plan.names


def test_the_check_catches_a_small_error_an_unwritten_row_and_a_lost_nan():
    matrix = random_matrix()
    matrix.data[0] = np.nan
    reference = Reference(matrix, seed=0)
    right = matrix @ reference.x
    reference.check(right)
    for row, value in ((5, right[5] + 1e-12), (6, np.nan), (0, 1.0)):
        with pytest.raises(WrongResultError, match=f"row {row} "):
            reference.check(np.where(np.arange(90) == row, value, right))


def test_transpose_gets_a_search_of_its_own(tmp_path):
    matrix, x = random_matrix(), np.ones(90)
    op = sparsepath.tune(matrix, trials=2, transpose=True, log=tmp_path / "log")
    assert (op.result.trials, op.T.result.trials) == (2, 2)
    assert_product(matrix.T, x, op.T @ x)
    assert sparsepath.read_log(tmp_path / "log").result == op.result


@pytest.mark.parametrize(
    "make",
    [
        lambda: gallery.mesh(5000),
        lambda: sp.csr_array(np.ones((3, 50_000))),
        lambda: sp.eye_array(10**6, 50, format="csr"),
    ],
)
def test_a_sample_is_small_whatever_the_shape(make):
    sample = sample_rows(matrix := make(), 5000, runs=4, align=64)
    assert max(sample.nnz, sample.shape[0]) <= 10_000
    assert sample.shape[1] == matrix.shape[1]

import itertools
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp

import sparsepath
from sparsepath import strategies as s
from sparsepath.graph import presets
from sparsepath.kernels.cpu import host
from sparsepath.kernels.cpu.backend import CpuBackend
from sparsepath.matrices import gallery
from sparsepath.matrices.canonical import canonical
from sparsepath.tuner.estimate import Estimator
from sparsepath.tuner.predict import predict, predicted_plan
from sparsepath.tuner.sampling import sample_rows
from sparsepath.tuner.space import Space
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
    estimate = Estimator(Space(sp.eye_array(500, format="csr"), host.host_device()))
    assert plan.names - estimate(plan).plan.names == {"dense_blocks"}


def test_every_trial_is_distinct_and_replays():
    matrix, x = gallery.power_law(2000, weighted=True), np.ones(2000)
    op, trials = search(matrix, trials=40)
    assert len({trial.plan for trial in trials}) == op.result.trials == 40
    assert {"predicted", "csr_scalar", "neighbour", "optuna"} <= {trial.origin for trial in trials}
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
    # With AVX-512, a dictionary in registers is as good as one value a step.
    narrower = replace(host.host_device(), features=frozenset({"avx2"}), vector_bytes=32)
    assert expected <= predicted_plan(canonical(make()), narrower).names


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


def test_a_matrix_beyond_the_cache_is_screened_on_a_sample(monkeypatch):
    small_cache = replace(host._host(), last_cache_bytes=2**18)
    monkeypatch.setattr(host, "_host", lambda: small_cache)
    _, trials = search(gallery.stencil(40, distinct=True), trials=3)
    assert all(0.1 < trial.share < 0.3 for trial in trials)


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
    sample, _ = sample_rows(matrix := make(), 5000, runs=4, align=64)
    assert max(sample.nnz, sample.shape[0]) <= 10_000
    assert sample.shape[1] == matrix.shape[1]


def test_what_is_required_is_in_every_band():
    _, trials = search(gallery.power_law(3000), trials=12, require=["thread_row"])
    assert all(s.ThreadRow() in path for trial in trials for path in trial.plan.bands)
    space = Space(random_matrix(), host.host_device(), require=["thread_row"])
    assert not space.admits(presets()["csr_adaptive"])


@pytest.mark.parametrize("sort", [(), (s.SortRows(),)])
@pytest.mark.parametrize("tail", [(), (s.DenseBlocks(3, 3),)])
def test_the_estimate_counts_the_bytes_that_are_built(sort, tail):
    matrix, half = canonical(gallery.mesh(4000, 3, symmetric=True)), s.SymmetricHalf(256, 2)
    nodes = s.Input(), *sort, s.Compress(), half, *tail, s.ThreadRow(), s.SortThreads()
    plan, space = sparsepath.Plan.of(*nodes), Space(matrix, host.host_device(), ["symmetric_half"])
    estimate = Estimator(space)
    assert estimate(plan).bytes == pytest.approx(sparsepath.build(matrix, plan).nbytes, rel=0.1)
    assert ((0, half) in estimate.work(plan)[1]) == bool(sort)


def test_a_prediction_and_a_cache_hit_time_nothing_and_import_no_search():
    sparsepath.tune(gallery.mesh(50), budget=0.01)
    script = """
import sys, sparsepath
from sparsepath.kernels.cpu.backend import CpuBackend
from sparsepath.matrices import gallery
timer, CpuBackend.timer = CpuBackend.timer, None
hit = sparsepath.tune(gallery.mesh(50), budget=0.01)
predicted = sparsepath.tune(gallery.mesh(60), budget=0)
CpuBackend.timer = timer
print(hit.result.source, predicted.result.source, {"optuna", "networkx"} & set(sys.modules))
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output == "cache prediction set()\n"


def test_a_block_of_vectors_is_searched_for(monkeypatch):
    shapes, baseline = [], CpuBackend.baseline

    def watched(backend, matrix, x):
        shapes.append((x.shape, x.flags.c_contiguous))
        return baseline(backend, matrix, x)

    monkeypatch.setattr(CpuBackend, "baseline", watched)
    op, trials = search(matrix := random_matrix(), trials=3, vectors=4)
    assert {trial.status for trial in trials} == {"ok"}
    assert shapes == [((70, 4), True)]
    assert op.result.gflops == pytest.approx(8 * matrix.nnz / op.result.seconds / 1e9)


@pytest.mark.parametrize("shape", [(3_000_000, 500), (500, 3_000_000)])
def test_empty_rows_and_columns_cost_little_memory(shape):
    rng = np.random.default_rng(0)
    places = [rng.integers(size, size=1000) for size in shape]
    matrix = sp.csr_array((rng.random(1000), places), shape=shape)
    search(matrix, trials=3)  # It checks the product, and compiles what is traced below.
    tracemalloc.start()
    sparsepath.tune(matrix, trials=3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 28 * max(shape)


@pytest.mark.parametrize("options", [{"budget": 0}, {"trials": 2}, {"budget": 0.01}])
def test_the_plan_says_which_product_it_is_for(options):
    for _ in range(2):  # The second may come from the cache.
        op = sparsepath.tune(random_matrix(), vectors=3, tolerance=1e-15, **options)
        assert op.plan.trunk[0] == op.result.plan.trunk[0] == s.Input("float64", 1e-15, 3)


def shuffled_stencil(points):
    order = np.random.default_rng(0).permutation(42**3)
    return canonical(gallery.stencil(42, points, distinct=True)[order][:, order])


def test_a_scattered_mesh_is_renumbered_once_and_judged_in_its_new_order():
    vectors = {"vector_bytes": 64, "features": frozenset({"avx2", "avx512f"})}
    device = replace(host.host_device(2), last_cache_bytes=2**20, core_cache_bytes=2**16, **vectors)
    space = Space(shuffled_stencil(27), device)
    best, *others = predict(estimate := Estimator(space))
    (plain,) = (plan for plan in others if "renumber" not in plan.names)
    assert "renumber" in best.names
    assert estimate(best).bytes < estimate(plain).bytes
    assert estimate(space.moved(plain, (s.Renumber(),))).bytes < estimate(plain).bytes
    assert space.renumbered() is space.renumbered()


@pytest.mark.parametrize(("points", "is_renumbered"), [(27, True), (7, False)])
def test_within_the_last_cache_only_long_rows_are_renumbered_untimed(points, is_renumbered):
    device = replace(host.host_device(2), last_cache_bytes=2**25, core_cache_bytes=2**16)
    assert ("renumber" in predicted_plan(shuffled_stencil(points), device).names) == is_renumbered


@pytest.mark.parametrize(("rows", "in_panels"), [(50, True), (100_000, False)])
def test_scattered_columns_get_panels_on_long_rows_and_a_lookahead_on_short_ones(rows, in_panels):
    device = replace(host.host_device(2), last_cache_bytes=2**22, core_cache_bytes=2**20)
    shape = rows, 600_000
    matrix = canonical(sp.random_array(shape, density=0.5 / rows, rng=0))
    plan = predicted_plan(matrix, device)
    assert ("column_panels" in plan.names) == in_panels
    assert in_panels or plan.find(s.CpuExecution).lookahead
    x = np.arange(shape[1], dtype=float)
    assert_product(matrix, x, sparsepath.build(matrix, plan) @ x)


def test_a_prediction_keeps_all_the_threads_of_a_large_machine():
    device = replace(host.host_device(), threads=16)
    plan = predicted_plan(canonical(gallery.mesh(20_000)), device)
    assert plan.find(s.CpuExecution).threads_on(device) == 16

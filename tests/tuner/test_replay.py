"""The search on replayed timings: a clock that moves only when a product is timed."""

import signal
import threading
import weakref
import zlib
from collections import Counter

import numpy as np
import optuna
import pytest

import sparsepath
from sparsepath.graph import presets
from sparsepath.kernels.cpu.backend import CpuBackend
from sparsepath.kernels.devices import backend_for
from sparsepath.matrices import gallery
from sparsepath.matrices.canonical import canonical
from sparsepath.tuner.options import Options
from sparsepath.tuner.records import Result
from sparsepath.tuner.search import Search
from sparsepath.tuner.space import Space
from sparsepath.tuner.study import to_study
from sparsepath.tuner.tuning import SlicedSearch
from tests.cases import assert_product, random_matrix

CSR = presets()["csr_scalar"]


class Replay:
    """`seconds` of a plan, or of None for the baseline, times the `load` at that moment."""

    def __init__(self, seconds, load=lambda now: 1.0):
        self.seconds, self.load = seconds, load
        self.now, self.launches, self.trials = 0.0, Counter(), []

    def timer(self, plan, call):
        def seconds_each(calls):
            each = self.seconds(plan) * self.load(self.now)
            self.now += calls * each
            self.launches[plan] += calls
            return each

        return seconds_each

    def run(self, matrix=None, backend=None, **options):
        backend = backend or backend_for("cpu")
        space = Space(canonical(random_matrix() if matrix is None else matrix), backend.device)
        options, clock = Options(**{"budget": None} | options), lambda: self.now
        search = Search(space, backend, options, clock, None, self.trials.append, timer=self.timer)
        while not search.is_over():
            search.step()
        return search.result(search.final(), clock)


def scattered(plan):
    """A time from 10 to 20 microseconds that depends on the plan alone."""
    return 1e-5 * (1 + zlib.crc32(str(plan).encode()) / 2**32)


def test_the_budget_holds_and_the_fastest_wins():
    replay = Replay(lambda plan: {CSR: 1e-3, None: 4e-3}.get(plan, 1.5e-3))
    result = replay.run(budget=0.4)
    assert result.plan == CSR
    assert 0.3 < result.search_seconds < 0.45
    assert (result.speedup, result.baseline) == (4, "SciPy")
    assert result.break_even == np.ceil(result.search_seconds / 3e-3)
    assert {len(trial.samples) for trial in replay.trials[2:]} == {1}  # Clear losers stop early.


@pytest.mark.parametrize(
    "load", [lambda now: 1 if now < 0.005 else 2, lambda now: 1 + 5 * now, lambda now: 2 - 2 * now]
)
def test_drifting_load_does_not_rank_the_trials(load):
    replay = Replay(scattered, load)
    result = replay.run(trials=15)
    assert result.plan == min((trial.plan for trial in replay.trials), key=scattered)
    errors = [trial.seconds / scattered(trial.plan) for trial in replay.trials]
    assert max(errors) < 1.03 * min(errors)


def test_lucky_wins_among_equal_plans_do_not_add_up():
    rng = np.random.default_rng(0)
    replay = Replay(lambda plan: 1e-5 * rng.uniform(0.9, 1.1))
    replay.run(trials=40)
    assert min(trial.seconds for trial in replay.trials) > 0.9 * replay.trials[0].seconds


def test_a_clear_loser_costs_two_launches():
    replay = Replay(lambda plan: 0.1 if plan == CSR else 1e-5)
    replay.run(trials=2)
    assert replay.launches[CSR] <= 2


def test_a_loss_to_the_baseline_is_reported():
    result = Replay(lambda plan: 2e-3 if plan else 1e-3).run(trials=2)
    assert (result.speedup, result.break_even) == (0.5, None)


@pytest.mark.parametrize("error", [MemoryError, RuntimeError])
def test_the_baseline_is_optional(monkeypatch, error):
    def refuse(*arguments):
        raise error

    monkeypatch.setattr(CpuBackend, "baseline", refuse)
    result = Replay(scattered).run(trials=2)
    assert result.speedup is None
    assert Result.from_dict(result.to_dict()) == result


class Watched(optuna.samplers.TPESampler):
    def __init__(self):
        super().__init__(n_startup_trials=0, seed=0, multivariate=False)
        self.sampled = set()

    def sample_independent(self, study, trial, name, distribution):
        self.study = study
        self.sampled.add(trial.number)
        return super().sample_independent(study, trial, name, distribution)


def test_one_study_owns_every_trial_and_its_sampler_proposes_its_share():
    replay, sampler = Replay(scattered), Watched()
    replay.run(gallery.mesh(1500), trials=30, sampler=sampler)
    timed = [trial for trial in sampler.study.trials if trial.intermediate_values or trial.value]
    assert len(timed) == len(replay.trials)
    proposed = [trial.number in sampler.sampled for trial in timed]
    assert proposed == [trial.origin == "optuna" for trial in replay.trials]
    assert sum(proposed) >= 0.4 * len(timed)
    exported = to_study(replay.trials, None, None).trials[0].params
    assert {name for trial in timed for name in trial.params} <= exported.keys()


@pytest.mark.parametrize("sampler", [optuna.samplers.RandomSampler, optuna.samplers.NSGAIISampler])
@pytest.mark.parametrize("method", ["guided", "optuna"])
def test_any_sampler_serves(sampler, method):
    replay = Replay(scattered)
    replay.run(trials=6, sampler=sampler(seed=0), method=method)
    assert {trial.status for trial in replay.trials} == {"ok"}
    assert replay.trials[-1].origin == "optuna"


def test_several_builders_build_in_threads(monkeypatch):
    backend, threads, load = backend_for("cpu"), set(), CpuBackend.load

    def watched(backend, layout):
        threads.add(threading.current_thread())
        return load(backend, layout)

    monkeypatch.setattr(CpuBackend, "load", watched)
    backend.builders = 4
    replay = Replay(scattered)
    result = replay.run(backend=backend, trials=8)
    assert len({trial.plan for trial in replay.trials}) == 8 == len(threads)
    assert result.plan == min((trial.plan for trial in replay.trials), key=scattered)


def test_a_search_in_slices_replaces_a_slow_plan_and_fills_the_cache(monkeypatch):
    def timer(backend, call):
        return lambda calls: 5e-5 if runs.get(getattr(call, "func", None)) == CSR else 1e-5

    def compile(resident, variant):
        runs[run := original(resident, variant)] = resident.layout.plan
        return run

    matrix, backend, runs = canonical(random_matrix()), backend_for("cpu"), {}
    original = sparsepath.kernels.cpu.backend.CpuResident.compile
    monkeypatch.setattr(sparsepath.kernels.cpu.backend.CpuResident, "compile", compile)
    monkeypatch.setattr(CpuBackend, "timer", timer)
    search, found = SlicedSearch(matrix, backend, Options(None, trials=4), CSR), []
    while not search.done:
        found += filter(None, [search.advance(0)])
    (winner,) = found
    winner.run(x := np.arange(70.0), y := np.empty(90), 1.0, 0.0)
    assert_product(matrix, x, y)
    cached = sparsepath.tune(matrix, budget=0)
    assert (cached.plan, cached.result.source) == (winner.plan, "cache")


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_in_a_finaliser_ends_the_search():
    def interrupt(trial):
        trials.append(trial)
        weakref.finalize(np.zeros(1), signal.raise_signal, signal.SIGINT)

    trials = []
    with pytest.raises(KeyboardInterrupt):
        sparsepath.tune(random_matrix(), trials=5, progress=interrupt)
    assert len(trials) == 1
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sparsepath
from sparsepath.kernels.cpu.host import host_device
from sparsepath.tuner.cache import CacheEntry
from sparsepath.tuner.options import Options
from sparsepath.tuner.space import Space
from tests.cases import assert_product, random_matrix

BUDGET = 0.05


def source(matrix=None, **options):
    matrix = random_matrix() if matrix is None else matrix
    op, x = sparsepath.tune(matrix, **{"budget": BUDGET} | options), np.ones(70, "float32")
    assert_product(matrix.astype(op.dtype), x, op @ x)
    return op.result.source


def test_a_hit_skips_the_search_also_with_new_values_or_a_smaller_budget(device):
    first = sparsepath.tune(random_matrix(), device.name, budget=BUDGET)
    again = sparsepath.tune(3 * random_matrix(), device.name, budget=BUDGET / 2)
    assert (again.plan, again.result.source, again.result.trials) == (first.plan, "cache", 0)
    np.testing.assert_allclose(again @ np.ones(70), 3 * (first @ np.ones(70)))


@pytest.mark.parametrize(
    "change",
    [
        {"budget": 2 * BUDGET},
        {"matrix": random_matrix(seed=1)},
        {"dtype": "float32"},
        {"threads": 5},
        {"vectors": 2},
        {"tolerance": 1e-300},
        {"matrix": random_matrix() != 0},
        {"require": ["sort_rows"]},
        {"exclude": ["sort_rows"]},
        {"trials": 2},
        {"log": "log"},
        {"cache": False},
    ],
)
def test_what_is_not_a_hit(monkeypatch, tmp_path, change):
    monkeypatch.chdir(tmp_path)
    assert [source(), source(**change), source()] == ["search", "search", "cache"]


def test_another_version_is_not_a_hit(monkeypatch):
    source()
    monkeypatch.setattr("sparsepath.tuner.cache.__version__", "99")
    assert source() == "search"


def test_a_plan_that_does_not_fit_the_values_is_not_a_hit():
    source(random_matrix() != 0, exclude=["step_values"], budget=1e-9)
    assert source(exclude=["step_values"], budget=1e-9) == "search"


def test_nothing_is_stored_without_a_timed_search(cache_folder):
    assert [source(cache=False), source(budget=0)] == ["search", "prediction"]
    assert not cache_folder.exists()


@pytest.mark.parametrize("damage", [b"", b"[]", b"\xff", b'{"budget": 9, "result": {"plan": 1}}'])
def test_a_damaged_entry_costs_one_search(cache_folder, damage):
    source()
    (entry,) = cache_folder.iterdir()
    entry.write_bytes(damage)
    assert [source(), source()] == ["search", "cache"]


def test_a_cache_that_cannot_be_written_costs_a_search(cache_folder):
    cache_folder.write_text("a file in the folder's place")
    assert [source(), source()] == ["search", "search"]


def test_readers_never_see_half_an_entry(cache_folder):
    result = sparsepath.tune(random_matrix(), budget=BUDGET).result
    entry = CacheEntry(Space(random_matrix(), host_device()), Options())

    def write_and_read(budget):
        entry.store(budget, result)
        return entry.load(0)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(write_and_read, range(200))) == [result] * 200
    (file,) = cache_folder.iterdir()
    assert json.loads(file.read_text())["result"] == result.to_dict()

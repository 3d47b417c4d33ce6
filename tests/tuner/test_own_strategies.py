"""A strategy from outside the package works like ours, and is never trusted."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

import sparsepath
from sparsepath import strategies as s
from sparsepath.tuner.verify import WrongResultError
from tests.cases import assert_product, random_matrix
from tests.tuner.test_search import search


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


@dataclass(frozen=True)
class ByteValues(s.ValueEncoding):
    name = "byte_values"

    @classmethod
    def openings(cls, context):
        return [(cls(),)]

    def encode(self, slots):
        values = np.concatenate(slots.each_chunk(np.ndarray.flatten))
        table, codes = np.unique(values.view("u8"), return_inverse=True)
        return {"table": np.resize(table, 256).view(slots.dtype), "bytes": codes.astype(np.uint8)}

    def decode(self, ops, line, lanes):
        return ops.lookup("table", ops.codes("bytes", line, 8), 8)


def few_values():
    matrix = random_matrix()
    matrix.data = np.round(matrix.data) + 0.1
    return matrix


def plan_with(encoding):
    return sparsepath.Plan.of(s.Input(), s.Compress(), s.ThreadRow(), encoding)


def test_an_encoding_brings_its_own_decoder(registered, device):
    registered(ByteValues)
    matrix, x = few_values(), np.arange(70.0)
    assert_product(matrix, x, sparsepath.build(matrix, plan_with(ByteValues()), device.name) @ x)


def test_an_encoding_without_a_decoder_is_refused(registered):
    class Undecoded(ByteValues):
        decode = s.ValueEncoding.decode

    registered(Undecoded)
    with pytest.raises(sparsepath.PlanError, match="must define decode"):
        sparsepath.build(few_values(), plan_with(Undecoded()))


class Wrong(ByteValues):
    def encode(self, slots):
        arrays = super().encode(slots)
        return arrays | {"table": 2 * arrays["table"]}


def test_a_wrong_result_is_caught_where_nothing_is_searched(registered):
    registered(Wrong)
    with pytest.raises(WrongResultError):
        sparsepath.build(few_values(), plan_with(Wrong()))
    with pytest.raises(WrongResultError):
        sparsepath.tune(few_values(), budget=0, require=["byte_values"])


def test_an_opening_move_takes_part_in_the_prediction(registered):
    @dataclass(frozen=True)
    class Single(s.ValueEncoding):
        name = "single"
        encode, decode, bits = s.NarrowValues.encode, s.NarrowValues.decode, 32
        openings = classmethod(lambda cls, context: [(cls(),)])

    registered(Single)
    matrix = random_matrix(20_000, 70).astype("float32").astype("float64")
    assert "single" in sparsepath.tune(matrix, budget=0, exclude=["narrow_values"]).plan.names


def test_the_cache_does_not_hide_a_new_strategy(registered):
    def source():
        return sparsepath.tune(few_values(), budget=0.05).result.source

    assert [source(), source()] == ["search", "cache"]
    registered(ByteValues)
    assert [source(), source()] == ["search", "cache"]


def test_an_error_names_the_strategy_and_its_line(registered):
    class Broken(ByteValues):
        def apply(self, band):
            return np.ones(2) + np.ones(3)

    registered(Broken)
    message = r"byte_values raised ValueError at .*test_own_strategies.py, line \d+: operands"
    with pytest.raises(sparsepath.PlanError, match=message):
        sparsepath.build(few_values(), plan_with(Broken()))

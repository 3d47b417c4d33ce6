"""Any legal plan gives the right product of any matrix, on every device and instruction set."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sparsepath
from sparsepath.graph import presets
from sparsepath.kernels.cpu import host, jit, program, runtime
from sparsepath.layout.lowering import lower
from sparsepath.layout.partitioner import Partitioner
from sparsepath.layout.parts import Variant
from sparsepath.matrices.canonical import canonical
from tests.cases import AWKWARD, assert_product, awkward_matrix, built, problems, random_values
from tests.guarded import guarded, guarded_copy

BASELINE = frozenset({"64bit", "sse", "sse2"})
AVX2 = BASELINE | {"sse3", "ssse3", "sse4.1", "sse4.2", "avx", "avx2", "fma"}
WIDTHS = st.sampled_from([1, 1, 1, 1, 1, 2, 3, 4, 7, 11, 70])


def vectors(rng, matrix, count):
    shape = (matrix.shape[1], count) if count > 1 else matrix.shape[1]
    x = random_values(rng, shape, matrix.dtype)
    if x.size and rng.random() < 0.6:  # Padding reads the first column more than any other.
        x.flat[[0, rng.integers(x.size), -1]] = rng.choice([np.nan, np.inf, -np.inf], 3)
    return x


def check_on(device, problem, count):
    matrix, plan, rng = problem
    op, x = built(matrix, plan, count, device), vectors(rng, matrix, count)
    y = op @ x
    assert_product(matrix, x, y)
    np.testing.assert_array_equal(op @ x, y)


@settings(max_examples=400)
@given(problems(), WIDTHS)
def test_cpu(problem, count):
    check_on("cpu", problem, count)


@settings(max_examples=150)
@given(problems(), WIDTHS)
def test_cuda(cupy, problem, count):
    check_on("cuda", problem, count)


@pytest.mark.parametrize(("name", "features"), [("x86-64", BASELINE), ("haswell", AVX2)])
@settings(max_examples=120)
@given(problems(), WIDTHS)
def test_older_instruction_sets(monkeypatch, name, features, problem, count):
    native = host._host()
    if not features <= native.features:
        pytest.skip(f"this machine cannot run {name} code")
    width = host.vector_bytes(features)
    older = replace(native, architecture=name, features=features, vector_bytes=width)
    with monkeypatch.context() as patch:
        patch.setattr(host, "_host", lambda: older)
        check_on("cpu", problem, count)


@settings(max_examples=25)
@given(problems())
def test_aarch64_code_compiles(problem):
    matrix, plan, _ = problem
    arm = sparsepath.strategies.Device(
        "cpu",
        "arm",
        2,
        16,
        2**20,
        2**24,
        "generic",
        "aarch64-unknown-linux-gnu",
        frozenset({"neon"}),
    )
    layout = lower(plan, Partitioner(canonical(matrix), arm))
    phases = program.layout_program(layout, Variant(matrix.dtype)).phases
    sources = [routine.source for phase in phases for routine in phase.routines]
    for source in [*sources, runtime.runtime_source(arm.triple)]:
        assert "\tret" in jit.assembly(source, arm)


@settings(max_examples=150)
@given(problems(), st.booleans(), WIDTHS)
def test_cpu_kernels_stay_inside_their_arrays(monkeypatch, problem, at_end, count):
    matrix, plan, rng = problem
    for module in ("fields", "interleave", "slots"):
        monkeypatch.setattr(
            f"sparsepath.layout.{module}.allocate", lambda *kind: guarded(*kind, at_end)
        )
    x = guarded_copy(vectors(rng, matrix, count), at_end)
    y, op = (
        guarded((matrix.shape[0], *x.shape[1:]), matrix.dtype, at_end),
        built(matrix, plan, count),
    )
    assert_product(matrix, x, (op.matmat if count > 1 else op.matvec)(x, out=y))


@settings(max_examples=30)
@given(problems())
def test_64_bit_offsets(monkeypatch, device, problem):
    monkeypatch.setattr("sparsepath.matrices.canonical.MAX_OFFSET_32", 3)
    assert canonical(problem[0]).indptr.dtype == (np.int64 if problem[0].nnz > 3 else np.int32)
    check_on(device.name, problem, 1)


@pytest.mark.parametrize("preset", presets())
def test_presets_on_every_awkward_matrix(device, preset):
    rng = np.random.default_rng(0)
    for kind in AWKWARD if device.name == "cpu" else AWKWARD[::3]:
        check_on(device.name, (awkward_matrix(kind, rng), presets()[preset], rng), 1)


@settings(max_examples=60)
@given(problems())
def test_layouts_built_by_several_threads(monkeypatch, problem):
    monkeypatch.setattr("sparsepath.system.threads.LEAST_WORK", 16)
    monkeypatch.setattr("sparsepath.layout.slots.CHUNK", 128)
    matrix, plan, rng = problem
    op, x = sparsepath.build(matrix, plan, threads=3), vectors(rng, matrix, 1)
    op.update_values(2 * matrix)
    assert_product(2 * matrix, x, op @ x)

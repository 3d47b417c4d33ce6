"""Awkward matrices and legal plans, and a reference that shares no code with the product."""

import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse as sp
from hypothesis import strategies as st

from sparsepath import Plan, build
from sparsepath import strategies as s
from sparsepath.graph import strategy_graph
from sparsepath.matrices.canonical import canonical

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "examples" / "poisson.mtx"
SPARSEPATH = [sys.executable, "-m", "sparsepath"]
DTYPES = ["float64", "float32", "complex128", "complex64"]


def random_values(rng, shape, dtype):
    values = rng.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.standard_normal(shape)
    return values.astype(dtype)


def random_matrix(rows=90, columns=70, dtype="float64", seed=0, density=0.1):
    rng = np.random.default_rng(seed)
    matrix = sp.csr_array(rng.random((rows, columns)) < density).astype(dtype)
    matrix.data = random_values(rng, matrix.nnz, dtype)
    return matrix


def awkward_patterns(rng):
    ragged = rng.random((150, 333)) < 0.15 * rng.random((150, 1)) * (rng.random((150, 1)) < 0.7)
    huge_row = rng.random((40, 2500)) < 0.001
    huge_row[rng.integers(40)] = True
    banded = sum(np.eye(200, 190, k, dtype=bool) for k in (-40, -1, 0, 1, 2, 33)) > 0
    blocks = np.kron(rng.random((30, 30)) < 0.15, np.ones((3, 3), bool))[1:]
    return {
        "ragged": ragged,
        "banded": banded | (rng.random(banded.shape) < 0.003),
        "blocks": blocks,
        "huge row": huge_row,
        "dense": np.ones((37, 35), bool),
        "tall": rng.random((4500, 3)) < 0.2,
        "one row": rng.random((1, 300)) < 0.5,
        "one column": rng.random((70, 1)) < 0.5,
        "one entry": np.ones((1, 1), bool),
        "all zero": np.zeros((5, 4), bool),
        "2x0": np.zeros((2, 0), bool),
        "0x3": np.zeros((0, 3), bool),
        "0x0": np.zeros((0, 0), bool),
    }


AWKWARD = list(awkward_patterns(np.random.default_rng(0)))


def awkward_matrix(kind, rng, dtype="float64", distinct=None):
    """With `distinct`, values are drawn from that many small integers, zero among them."""
    matrix = sp.csr_array(awkward_patterns(rng)[kind]).astype(dtype)
    if distinct is None:
        matrix.data = random_values(rng, matrix.nnz, dtype)
        matrix.data[::7] = 0
    else:
        factor = 1 - 2j if matrix.dtype.kind == "c" else 1
        matrix.data[:] = (2 - rng.integers(distinct, size=matrix.nnz)) * factor
    return matrix


COUNTS = st.sampled_from([1, 2, 3, 5, 8, 32, 100, 5000])
FILLS = st.sampled_from([0.1, 0.3, 0.6, 1.0])
SPANS = st.sampled_from([2, 4, 8, 16, 32])
NODES = {
    "cpu_execution": st.builds(
        s.CpuExecution,
        st.booleans(),
        st.sampled_from(["loads", "packed", "instruction"]),
        st.sampled_from([0, 512]),
        st.sampled_from([0, 0, 64]),
        st.sampled_from([None, 2]),
    ),
    "cuda_execution": st.builds(
        s.CudaExecution,
        st.sampled_from([1, 2, 4]),
        st.sampled_from([1, 2, 4]),
        st.booleans(),
        st.sampled_from([16, 64]),
    ),
    "sort_rows": st.builds(s.SortRows, st.integers(1, 4), st.none() | COUNTS),
    "band_rows": st.builds(s.BandRows, st.integers(1, 4), st.sampled_from([4, 30]), st.just(8)),
    "column_panels": st.builds(s.ColumnPanels, st.sampled_from([1, 7, 64]), st.integers(1, 3)),
    "pad_rows": st.builds(s.PadRows, COUNTS, st.integers(0, 3)),
    "block_rows": st.builds(s.BlockRows, COUNTS),
    "block_nnz": st.builds(s.BlockNnz, COUNTS),
    "block_split": st.builds(s.BlockSplit, st.sampled_from([5, 32, 100])),
    "symmetric_half": st.builds(s.SymmetricHalf, COUNTS, st.integers(1, 3), st.booleans()),
    "diagonal_steps": st.builds(s.DiagonalSteps, SPANS, FILLS),
    "shared_columns": st.builds(s.SharedColumns, SPANS, FILLS),
    "dense_blocks": st.builds(s.DenseBlocks, st.integers(2, 4), st.integers(1, 8), FILLS),
    "row_runs": st.builds(s.RowRuns, SPANS, FILLS),
    "warp_rows": st.builds(s.WarpRows, COUNTS),
    "warp_split": st.builds(s.WarpSplit, COUNTS),
    "thread_split": st.builds(s.ThreadSplit, COUNTS),
    "thread_nnz": st.builds(s.ThreadNnz, COUNTS),
    "fill_warps": st.builds(s.FillWarps, st.sampled_from([1, 2, 5, 32])),
    "warp_lanes": st.builds(s.WarpLanes, st.sampled_from([1, 2, 4, 8, 16, 32, 64])),
    "narrow_columns": st.builds(s.NarrowColumns, st.sampled_from([8, 16])),
    "dictionary_values": st.builds(s.DictionaryValues, st.sampled_from([4, 8, 16])),
    "narrow_values": st.builds(s.NarrowValues, st.sampled_from([16, 32])),
}


@st.composite
def plans(draw, dtype, distinct):
    """A walk through the graph, with only those value encodings that the values fit."""
    graph = strategy_graph()
    if distinct is None:
        graph.remove_nodes_from(["dictionary_values", "narrow_values"])
    if distinct is None or np.finfo(dtype).bits != 64:
        graph.remove_node("short_exponents")
    if distinct != 1:
        graph.remove_node("constant_values")

    def walk(name):
        path = []
        while not (path and name == "compress"):
            successors = sorted(graph[name], key=lambda node: graph.nodes[node]["stage"])
            # Near successors are likelier, or most walks would pass over most stages.
            options = successors[:3] * 3 + successors + [None] * graph.nodes[name]["final"]
            if (name := draw(st.sampled_from(options))) is None:
                break
            path.append(draw(NODES.get(name, st.builds(graph.nodes[name]["strategy"]))))
        return path

    trunk = (s.Input(dtype), *walk("input"))
    bands = max((len(node.edges) for node in trunk if isinstance(node, s.BandRows)), default=1)
    return Plan(trunk, [walk("compress") for _ in range(bands)])


@st.composite
def problems(draw):
    """A matrix, a plan that fits it, and a generator for vectors."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    dtype, distinct = draw(st.sampled_from(DTYPES)), draw(st.sampled_from([None, 1, 9]))
    kind = draw(st.sampled_from(AWKWARD[:4] * 3 + AWKWARD))
    matrix, plan = awkward_matrix(kind, rng, dtype, distinct), draw(plans(dtype, distinct))
    if "renumber" in plan.names and draw(st.integers(0, 5)):  # It leaves other shapes alone.
        matrix = matrix[: min(matrix.shape), : min(matrix.shape)]
    return matrix, plan, rng


TOLERANCES = st.sampled_from([1e-16, 1e-14, 1e-10, 1e-7, 1e-3, 0.3])


@st.composite
def nearly_regular_matrices(draw):
    """Matrices that may be symmetric or have few values but for noise, with rows of any scale."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    dtype, distinct = draw(st.sampled_from(DTYPES)), draw(st.sampled_from([None, 1, 9]))
    matrix = awkward_matrix(draw(st.sampled_from(AWKWARD[:3] * 3 + AWKWARD)), rng, dtype, distinct)
    if mirror := draw(st.sampled_from([None, lambda half: half.T, lambda half: half.conj().T])):
        size = min(matrix.shape)
        half = matrix[:size, :size]
        scales = sp.diags_array(10.0 ** rng.integers(draw(st.sampled_from([1, 6])), size=size))
        matrix = scales @ (half + mirror(half)) @ scales
    matrix = canonical(matrix, dtype)
    matrix.data *= 1 + draw(TOLERANCES) * rng.uniform(-0.3, 0.3, matrix.nnz)
    if matrix.nnz and draw(st.integers(0, 4)) == 4:
        matrix.data[rng.integers(matrix.nnz)] = rng.choice([np.nan, np.inf, 1e-44, 3e38])
    return matrix


def assert_within(matrix, near, tolerance):
    """Each row of `near` is within the tolerance, and one that is not finite has not moved."""
    given, taken = (each.toarray().astype(np.clongdouble) for each in (matrix, near))
    finite = np.isfinite(given).all(axis=1)
    np.testing.assert_array_equal(given[~finite], taken[~finite])
    moved, size = abs(taken[finite] - given[finite]).sum(axis=1), abs(given[finite]).sum(axis=1)
    assert (moved <= tolerance * size).all()


def built(matrix, plan, vectors, device="cpu"):
    """The plan's operator, as if it had been chosen for blocks of this many vectors."""
    start = replace(plan.trunk[0], vectors=vectors if vectors > 1 else None)
    return build(matrix, replace(plan, trunk=(start, *plan.trunk[1:])), device=device)


def assert_product(matrix, x, y):
    """Each row is within the documented bound of the product in extended precision.

    Rows are not finite exactly where the matrix or x brings a NaN or an infinity to them.
    """
    entries = sp.coo_array(matrix)
    x = np.asarray(x)
    assert y.shape == (matrix.shape[0], *x.shape[1:])
    wide = np.clongdouble if "c" in matrix.dtype.kind + x.dtype.kind else np.longdouble
    spread = (-1, *[1] * (x.ndim - 1))
    with np.errstate(invalid="ignore"):
        terms = entries.data.astype(wide).reshape(spread) * x[entries.col].astype(wide)
        exact, scale = np.zeros(y.shape, wide), np.zeros(y.shape, np.longdouble)
        np.add.at(exact, entries.row, terms)
        np.add.at(scale, entries.row, abs(terms))
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(np.isfinite(y), finite)
    if wide is np.longdouble:
        np.testing.assert_array_equal(y[~finite], exact[~finite])
    lengths = np.bincount(entries.row, minlength=matrix.shape[0]).reshape(spread)
    bound = (lengths + 4) * np.finfo(y.dtype).eps * scale
    assert (abs(y[finite] - exact[finite]) <= bound[finite]).all()


def write_matrices(folder, *names):
    """A small, different Matrix Market file under each name."""
    for seed, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("wb") as file:
            scipy.io.mmwrite(file, random_matrix(seed=seed))


def wait_until(condition):
    for _ in range(2400):
        if result := condition():
            return result
        time.sleep(0.05)
    raise TimeoutError(condition)


def trials_in(path):
    return path.read_text().count('"kind": "trial"') if path.exists() else 0

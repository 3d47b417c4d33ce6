"""What the lowering makes of plans: reductions, formulas and fewer bytes."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import sparsepath
from sparsepath import Plan
from sparsepath import strategies as s
from sparsepath.kernels.cpu.host import host_device
from sparsepath.kernels.cpu.program import layout_program
from sparsepath.kernels.cuda.device import describe
from sparsepath.kernels.cuda.generator import generate
from sparsepath.kernels.decode import read
from sparsepath.layout.fields import Fields
from sparsepath.layout.lowering import lower
from sparsepath.layout.partitioner import Partitioner
from sparsepath.layout.parts import Reduction, Variant
from sparsepath.matrices import gallery
from sparsepath.matrices.canonical import canonical
from tests.cases import assert_product, random_matrix

DEVICES = [replace(host_device(), vector_bytes=64), describe("sm_90")]


def plan_of(*nodes):
    threads = () if any(node.stage == s.Stage.THREAD for node in nodes) else (s.ThreadRow(),)
    everything = (s.Input(), s.Compress(), *threads, *nodes)
    return Plan.of(*sorted(everything, key=lambda node: node.stage))


def layout_of(matrix, *nodes, device=DEVICES[0]):
    return lower(plan_of(*nodes), Partitioner(canonical(matrix), device))


@pytest.mark.parametrize("device", DEVICES, ids=lambda device: device.kind)
def test_each_core_strategy_changes_the_kernel_and_its_arrays(device):
    matrix, variant = gallery.power_law(1003, weighted=True), Variant(np.dtype("float64"))
    nodes = [
        *(s.ThreadRow(), s.SortRows(), s.BandRows(8, 8), s.PadRows(2048, 3), s.BlockRows(43)),
        *(s.BlockNnz(300), s.BlockSplit(16), s.WarpRows(3), s.WarpSplit(16), s.ThreadSplit(4)),
        s.ThreadNnz(8),
    ]
    sources, arrays = set(), set()
    for node in nodes:
        layout = layout_of(matrix, node, device=device)
        stored = (array.tobytes() for array in layout.arrays().values())
        arrays.add((*stored, *(band.blocks for band in layout.bands)))
        if device.kind == "cpu":
            sources.add(
                "".join(r.source for r in layout_program(layout, variant).phases[0].routines)
            )
        else:
            sources.add(generate(layout, variant).source.partition('extern "C"')[2])
    assert len(sources) == len(arrays) == len(nodes)


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ((s.ThreadRow(),), (Reduction.THREAD, False, False, False)),
        ((s.WarpRows(1), s.ThreadSplit(32)), (Reduction.WARP, True, False, False)),
        ((s.WarpSplit(32), s.ThreadSplit(8)), (Reduction.WARP, True, True, False)),
        ((s.BlockSplit(32), s.ThreadSplit(8)), (Reduction.WARP, True, False, True)),
        ((s.ThreadNnz(7),), (Reduction.SEGMENTED, True, True, False)),
    ],
)
def test_the_reduction_follows_from_the_partition(device, nodes, expected):
    matrix = random_matrix(40, 64, density=1)
    layout = layout_of(matrix, *nodes, device=DEVICES[1])
    (part,) = layout.parts()
    found = part.reduction, part.lanes_share_rows, part.warps_share_rows, layout.partials > 0
    assert found == expected
    x = np.arange(64.0)
    assert_product(matrix, x, sparsepath.build(matrix, layout.plan, device.name) @ x)


class Evaluate:
    def element(self, fields, name, index):
        return int(fields.arrays[name][index])

    def choose(self, index, edge, below, otherwise):
        return below if index < edge else otherwise


def stored(values):
    fields = Fields("test")
    fields.add_table("table", np.array(values))
    assert [read(Evaluate(), fields, "table", at) for at in range(len(values))] == list(values)
    return fields.arrays.get("table")


@pytest.mark.parametrize(
    "values",
    [[7] * 50, range(5, 500, 3), [2] * 20 + [9] * 30, [*range(0, 90, 8), 91], [0, 1, 2] * 20],
)
def test_regular_metadata_becomes_a_formula(values):
    assert stored(values) is None


@given(st.lists(st.integers(0, 3) | st.integers(0, 2**40), min_size=1))
def test_any_table_reads_back_from_the_narrowest_type(values):
    array = stored(values)
    sizes = ((1, 2**8), (2, 2**16), (4, 2**31), (8, 2**63))
    assert array is None or array.itemsize == next(size for size, top in sizes if max(values) < top)


def test_a_regular_matrix_stores_only_columns_and_values():
    matrix = sp.diags_array([1.0, 2.0], offsets=[0, 5], shape=(1024, 1029))
    assert set(layout_of(matrix).arrays()) == {"band0_part0_far", "band0_part0_values"}


@pytest.mark.parametrize(
    ("make", "nodes", "most_bytes"),
    [
        (lambda: gallery.stencil(30), (s.DiagonalSteps(), s.StepValues()), 1),
        (lambda: gallery.stencil(30), (s.DiagonalSteps(), s.DictionaryValues(4)), 1),
        (lambda: gallery.stencil(30), (s.NarrowColumns(), s.NarrowValues(16)), 4.5),
        (lambda: gallery.stencil(30, distinct=True), (s.DiagonalSteps(),), 8.6),
        (lambda: gallery.mesh(500, 3), (s.DenseBlocks(3, 3), s.NarrowColumns()), 9.3),
        (lambda: gallery.mesh(3000) != 0, (s.SortThreads(), s.ConstantValues()), 4.7),
    ],
)
def test_encodings_move_fewer_bytes(make, nodes, most_bytes):
    matrix = make()
    assert layout_of(matrix, *nodes).nbytes <= most_bytes * matrix.nnz


def test_one_far_column_and_one_odd_value_cost_only_their_own_warp(device):
    matrix = sp.diags_array([1.0, 2.0], offsets=[0, 1], shape=(3000, 200_000)).tolil()
    matrix[7, 199_999], matrix[2000, 2000] = 2, 5
    nodes = s.NarrowColumns(16), s.StepValues()
    assert layout_of(matrix, *nodes).nbytes < 4 * matrix.nnz
    x = np.arange(200_000.0)
    assert_product(matrix, x, sparsepath.build(matrix, plan_of(*nodes), device.name) @ x)


@pytest.mark.parametrize(
    ("node", "values"),
    [
        (s.ConstantValues(), [1.0] * 30 + [1.0 + 2e-16]),
        (s.ConstantValues(), [1 + 1j, 1 + 2j]),
        (s.DictionaryValues(4), range(1, 17)),
        (s.ShortExponents(), [1.0, 128.0]),
        (s.ShortExponents(), [-1.0, 1e-3j * -1]),
        (s.NarrowValues(32), [1.0, 0.1]),
        (s.NarrowValues(32), [1.0, 1e300]),
        (s.NarrowValues(16), [1.0, 257.0]),
    ],
)
def test_an_encoding_that_does_not_fit_says_so_and_never_rounds(node, values):
    with pytest.raises(sparsepath.MisfitError, match=f"{node.name}.* does not fit"):
        sparsepath.build(sp.diags_array(np.array(values) * 1.0), plan_of(node))


@pytest.mark.parametrize("node", [s.DictionaryValues(4), s.NarrowValues(32), s.StepValues()])
def test_encodings_keep_special_values(device, node):
    matrix = sp.csr_array(np.ones((6, 2)))
    matrix.data[::2] = [np.nan, np.inf, -np.inf, 0.0, -0.0, 2.0**-140]
    matrix.data[1::2] = 0
    op = sparsepath.build(matrix, plan_of(node), device.name)
    for x in ([2.0, 1.0], [np.inf, 1.0]):
        np.testing.assert_array_equal(op @ x, matrix @ x)


@pytest.mark.parametrize("scale", [1.0, 2.0**-1022, 2.0**1017, 5e-324])
def test_seven_bytes_hold_every_bit(device, scale):
    rng = np.random.default_rng(0)
    values = np.r_[0, rng.uniform(1, 127.9, 150) * scale, -rng.uniform(1e-9, 6e-8, 150)]
    matrix = sp.csr_array((values, np.arange(301), np.arange(302)))
    op = sparsepath.build(matrix, plan_of(s.ShortExponents()), device.name)
    assert op.nbytes < 12 * matrix.nnz
    np.testing.assert_array_equal(op @ np.ones(301), matrix.data)


def test_a_layout_too_large_for_memory_is_refused_before_it_is_allocated():
    matrix = sp.csr_array(np.ones((1, 1)))
    with pytest.raises(MemoryError, match="GiB"):
        sparsepath.build(matrix, plan_of(s.PadRows(2**16, 2**31 - 1)))

"""What each strategy does to a list of row lengths."""

import numpy as np
import pytest
import scipy.sparse as sp

from sparsepath import strategies as s
from sparsepath.kernels.cpu.host import host_device
from sparsepath.matrices.canonical import canonical


def trunk_of(lengths):
    dense = np.arange(max(lengths)) < np.array(lengths)[:, None]
    return s.Trunk.of(canonical(sp.csr_array(dense)), host_device())


def band_of(rows, *nodes):
    trunk = trunk_of(rows) if np.ndim(rows) == 1 else s.Trunk.of(canonical(rows), host_device())
    band = s.Compress().apply(trunk)[0]
    for node in nodes:
        band = node.apply(band)
    return band


def by_row(rows, sizes, count):
    return [sizes[rows == row].tolist() for row in range(count)]


@pytest.mark.parametrize(
    ("node", "order"),
    [
        (s.SortRows(1), [1, 4, 5, 3, 0, 2]),
        (s.SortRows(3), [1, 3, 4, 5, 0, 2]),
        (s.SortRows(1, window=3), [1, 0, 2, 4, 5, 3]),
    ],
)
def test_sort_rows(node, order):
    assert node.apply(trunk_of([2, 5, 0, 3, 5, 4])).order.tolist() == order


def test_band_rows_cuts_where_the_class_changes_and_joins_the_runs_of_a_class():
    node = s.BandRows(2, 10, 2)
    trunk = node.apply(trunk_of([12, 10, 9, 5, 4, 1, 0, 3]))
    assert node.edges == (0, 2, 4, 8, 10)
    assert [0, *np.flatnonzero(np.diff(trunk.classes)) + 1, 8] == [0, 2, 3, 5, 7, 8]
    bands = s.Compress().apply(s.BandRows(4, 4).apply(trunk_of([1, 9, 2, 8])))
    assert {at: band.rows.tolist() for at, band in bands.items()} == {0: [0, 2], 1: [1, 3]}
    assert bands[1].indptr.tolist() == [0, 9, 17]


def test_pad_rows():
    assert band_of([3, 1, 2, 4, 2], s.PadRows(4, 1)).lengths.tolist() == [3, 1, 2, 4, 2, 1, 1, 1]


@pytest.mark.parametrize(
    ("lengths", "node", "rows"),
    [
        ([1, 2, 0, 0, 3], s.BlockRows(2), [2, 2, 1]),
        ([2, 3, 0, 6, 1, 0], s.BlockNnz(5), [2, 2, 2]),
        ([2, 3, 6, 0, 0], s.BlockNnz(5), [2, 3]),
        ([1] * 5000, s.BlockRows(10**6), [4096, 904]),
    ],
)
def test_blocks(lengths, node, rows):
    assert np.diff(band_of(lengths, node).blocks).tolist() == rows


def test_block_split():
    band = band_of([10, 9, 8, 1, 0], s.BlockSplit(4))
    assert by_row(band.rows, band.lengths, 5) == [[4, 4, 2], [4, 5], [4, 4], [1], []]
    assert set(np.diff(band.blocks)) == {1}


def test_column_panels():
    dense = np.zeros((5, 20))
    for row, columns in enumerate([[0, 1, 12, 13], [4, 15], [2, 3, 16, 17], [], [10, 11]]):
        dense[row, columns] = 1
    band = band_of(sp.csr_array(dense), s.ColumnPanels(10, least=2))
    pieces = [piece.tolist() for piece in np.split(band.columns, band.indptr[1:-1])]
    assert pieces == [[4, 15], [], [0, 1], [2, 3], [12, 13], [16, 17], [10, 11]]
    assert band.rows.tolist() == [1, 3, 0, 2, 0, 2, 4] and band.in_panels == 10


def test_warp_rows():
    band = band_of([1] * 7, s.BlockRows(5), s.WarpRows(2))
    assert np.diff(band.runs.groups).tolist() == [2, 2, 1, 2]


def test_warp_split():
    runs = band_of([70, 64, 0, 5], s.WarpSplit(32)).runs
    assert by_row(runs.target, runs.count, 4) == [[32, 32, 6], [32, 32], [], [5]]
    assert set(np.diff(runs.groups)) == {1}


def test_thread_row_and_thread_split():
    assert band_of([5, 2, 0, 1], s.ThreadRow()).runs.count.tolist() == [5, 2, 0, 1]
    runs = band_of([5, 2, 0, 1], s.ThreadSplit(2)).runs
    assert by_row(runs.target, runs.count, 4) == [[2, 2, 1], [2], [], [1]]


def test_thread_nnz():
    band = band_of([3, 0, 1, 5], s.ThreadNnz(4))
    assert band.runs.count.tolist() == [4, 4, 1]
    assert band.rows[band.runs.target].tolist() == [0, 3, 3]


def test_sort_threads_stays_inside_blocks():
    band = band_of([1, 3, 2, 1, 5], s.BlockRows(3), s.ThreadRow(), s.SortThreads())
    assert band.runs.target.tolist() == [1, 2, 0, 4, 3]


@pytest.mark.parametrize(
    ("node", "cells", "bases"),
    [
        (s.DiagonalSteps(4, 1.0), [(0, 2), (1, 3), (2, 4), (3, 5)], [2]),
        (s.SharedColumns(4, 0.75), [(0, 6), (1, 6), (3, 6)], [6]),
        (s.DenseBlocks(2, 2, 1.0), [(2, 3), (2, 4), (3, 3), (3, 4)], [3]),
        (s.RowRuns(4, 0.75), [(1, 5), (1, 6), (1, 8)], [5]),
    ],
)
def test_patches_take_what_they_fit_and_leave_the_odd_entry(node, cells, bases):
    dense = np.zeros((4, 12))
    dense[tuple(zip(*cells, (0, 11), strict=True))] = 1
    band = band_of(sp.csr_array(dense), node)
    (stream,) = band.patches
    assert stream.columns.tolist() == bases
    assert (stream.sources >= 0).sum() == len(cells)
    assert band.columns.tolist() == [11]


def test_dense_blocks_realign_after_a_node_with_fewer_unknowns():
    matrix = sp.block_diag([sp.coo_array(np.ones((n, n))) for n in (3, 2, 3, 3, 3)])
    assert len(band_of(matrix, s.DenseBlocks(3, 3, 1.0)).columns) == 4


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: s.BandRows(2, 10, 1), "rate must be a number above 1"),
        (lambda: s.BandRows(2, 10**9, 1.0001), "classes"),
        (lambda: s.BandRows(8, 4), "highest"),
        (lambda: s.BlockRows(0), "block_rows: rows"),
        (lambda: s.ThreadSplit(2.5), "whole number"),
        (lambda: s.ThreadSplit(True), "whole number"),
        (lambda: s.DiagonalSteps(3), "one of 2, 4"),
        (lambda: s.Input("int8"), "dtype"),
    ],
)
def test_bad_parameters_are_named(make, words):
    with pytest.raises(s.PlanError, match=words):
        make()

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from sparsepath.matrices.canonical import canonical, offset_type, value_type

FORMATS = ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"]
ENTRIES = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 5), st.integers(-9, 9)), max_size=20)


@settings(derandomize=True, deadline=None, database=None)
@given(ENTRIES, st.sampled_from(["raw", *FORMATS]))
def test_any_format_gives_sorted_sums(entries, layout):
    sums = {}
    for row, column, value in entries:
        sums[row, column] = sums.get((row, column), 0) + value
    by_row = sorted(entries, key=lambda entry: entry[0])
    rows, columns, values = np.array(by_row, dtype=int).reshape(-1, 3).T
    if layout == "raw":
        matrix = sp.csr_matrix((values, columns, np.searchsorted(rows, range(5))), shape=(4, 6))
    else:
        matrix = sp.coo_array((values, (rows, columns)), shape=(4, 6)).asformat(layout)

    result = canonical(matrix)
    assert isinstance(result, sp.csr_array) and result.dtype == np.float64
    places = zip(np.repeat(range(4), np.diff(result.indptr)), result.indices, strict=True)
    found, expected = list(zip(places, result.data, strict=True)), sorted(sums.items())
    if layout in ("bsr", "dia", "lil", "dok"):  # These add or drop zeros as they are built.
        found, expected = ([item for item in items if item[1]] for items in (found, expected))
    assert found == expected


def test_the_input_is_neither_changed_nor_shared():
    for indices in [0, 1], [1, 0]:
        matrix = sp.csr_array(([1.0, 2.0], indices, [0, 2]))
        result = canonical(matrix)
        assert matrix.indices.tolist() == indices and matrix.data.tolist() == [1, 2]
        for name in "data", "indices", "indptr":
            assert not np.shares_memory(getattr(matrix, name), getattr(result, name))


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia"])
def test_later_writes_to_the_input_do_not_reach_the_copy(layout):
    matrix = sp.eye_array(3, format=layout)
    result = canonical(matrix)
    matrix.data[:] = 7
    np.testing.assert_array_equal(result.toarray(), np.eye(3))


def test_stale_flags_are_ignored():
    matrix = sp.csr_array([[1.0, 2.0, 3.0]])
    assert matrix.has_canonical_format
    matrix.indices[:] = [2, 0, 2]
    result = canonical(matrix)
    assert result.indices.tolist() == [0, 2] and result.data.tolist() == [2, 4]


@pytest.mark.parametrize(("value", "total"), [(np.int8(100), 200), (np.True_, 2)])
def test_duplicates_are_summed_in_the_wide_type(value, total):
    values = np.array([value, value])
    assert canonical(sp.coo_array((values, ([0, 0], [0, 0])))).data.tolist() == [total]
    assert canonical(sp.csc_array((values, [0, 0], [0, 2]))).data.tolist() == [total]


@pytest.mark.parametrize("layout", ["csr", "csc", "bsr", "coo"])
@pytest.mark.parametrize("index", [-1, 3])
def test_indices_out_of_range_are_refused(layout, index):
    matrix = sp.eye_array(3, format=layout)
    (matrix.col if layout == "coo" else matrix.indices)[1] = index
    with pytest.raises(ValueError, match="outside the range"):
        canonical(matrix)


@pytest.mark.parametrize("indptr", [[1, 1, 2, 3], [0, 2, 1, 3], [0, 1, 2, 4], [0, 1, 3]])
def test_a_bad_indptr_is_refused(indptr):
    matrix = sp.eye_array(3, format="csr")
    matrix.indptr = np.array(indptr)
    with pytest.raises(ValueError, match="indptr"):
        canonical(matrix)


def test_other_objects_are_refused():
    with pytest.raises(TypeError, match="ndarray"):
        canonical(np.eye(2))
    with pytest.raises(ValueError, match="two-dimensional"):
        canonical(sp.coo_array(np.ones(3)))


def test_precision_is_lowered_only_on_request_and_never_to_infinity():
    assert canonical(sp.eye_array(2), "float32").dtype == np.float32
    with pytest.raises(ValueError, match="too large for float32"):
        canonical(sp.eye_array(2) * 1e300, "float32")


def test_types():
    assert [value_type(t) for t in ("?", "i8", "f2", "f4", "c8")] == ["f8", "f8", "f4", "f4", "c8"]
    assert [offset_type(n) for n in (2**31 - 1, 2**31)] == [np.int32, np.int64]
    with pytest.raises(ValueError, match="imaginary"):
        value_type("c16", "f8")
    with pytest.raises(ValueError, match="not supported"):
        value_type("f8", "i4")

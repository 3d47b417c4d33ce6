import re

import h5py
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.io import savemat

from sparsepath.matrices.readers.reading import read_matrix

DENSE = np.array([[1.0, 0, 4, 0], [0, 2, 0, 0]])
SPARSE = sp.csc_array(DENSE)
CSR = {
    "format": "csr",
    "shape": [2, 4],
    "data": [1.0, 4, 2],
    "indices": [0, 2, 1],
    "indptr": [0, 2, 3],
}


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "dia", "bsr"])
@pytest.mark.parametrize(
    ("stored", "read"), [("f4", "f4"), ("f8", "f8"), ("i1", "f8"), ("?", "f8"), ("c16", "c16")]
)
def test_npz(tmp_path, layout, stored, read):
    sp.save_npz(tmp_path / "a.npz", SPARSE.astype(stored).asformat(layout))
    expected = DENSE.astype(stored).astype(read)
    np.testing.assert_array_equal(read_matrix(tmp_path / "a.npz").toarray(), expected, strict=True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"indices": [0, 4, 1]}, "column index"),
        ({"indices": [0, 2**32 + 2, 1]}, "column index"),
        ({"indices": [0, -1, 1]}, "column index"),
        ({"indices": [0, 2.5, 1]}, "'indices' cannot be float64"),
        ({"indptr": [0, 9, 3]}, "indptr"),
        ({"indptr": [0, 1, 2]}, "indptr"),
        ({"shape": [2**40, 4]}, "limit"),
        ({"shape": [2, 4, 1]}, "two-dimensional"),
        ({"fill_value": 1.0}, "fill_value is 1"),
        ({"fill_value": np.nan}, "fill_value is nan"),
        ({"compressed_axes": [1]}, "compressed_axes"),
        ({"format": "lil"}, "format"),
        ({"data": np.array([1, 4, None])}, "pickled"),
        ({"data": ["1", "4", "2"]}, "'data' cannot be"),
        ({"format": "coo"}, "no array named 'row'"),
        ({"format": "coo", "row": [0, 0, 2**32], "col": [0, 2, 1]}, "index"),
        ({"format": "dia", "data": np.ones((1, 4)), "offsets": [2**32]}, "offset"),
        ({"format": "bsr", "data": np.ones((3, 1, 3))}, "do not tile"),
    ],
)
def test_bad_npz(tmp_path, changes, message):
    np.savez(tmp_path / "a.npz", **CSR | changes)
    with pytest.raises(ValueError, match=rf"a\.npz: .*{message}"):
        read_matrix(tmp_path / "a.npz")


def save_v4(path, variables):
    savemat(path, variables, format="4")


def save_v7(path, variables):
    savemat(path, variables, do_compression=True)


def save_v73(path, variables):
    """HDF5 behind MATLAB's header, with the groups and attributes that MATLAB writes."""

    def add(parent, name, value):
        if isinstance(value, dict):
            group = parent.create_group(name)
            for item in value.items():
                add(group, *item)
        elif sp.issparse(value):
            group = parent.create_group(name)
            group.attrs["MATLAB_sparse"] = np.uint64(value.shape[0])
            group["jc"] = value.indptr.astype(np.uint64)
            if value.nnz:
                pair = [("real", "f8"), ("imag", "f8")]
                group["data"] = value.data.view(pair) if value.dtype.kind == "c" else value.data
                group["ir"] = value.indices.astype(np.uint64)
        elif np.asarray(value).dtype == object:
            for at, item in enumerate(value):
                add(file.require_group("#refs#"), f"{name}{at}", item)
            items = [[file[f"#refs#/{name}{at}"].ref] for at in range(len(value))]
            parent.create_dataset(name, data=items, dtype=h5py.ref_dtype)
            parent[name].attrs["MATLAB_class"] = b"cell"
        else:
            parent[name] = value

    with h5py.File(path, "w", userblock_size=512) as file:
        for item in variables.items():
            add(file, *item)
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


@pytest.mark.parametrize("save", [save_v7, save_v73])
@pytest.mark.parametrize("dense", [DENSE, DENSE * (1 + 2j), DENSE * 0, DENSE[:1, :1]])
def test_suitesparse_mat(tmp_path, save, dense):
    problem = {"id": 7, "Zeros": SPARSE, "A": sp.csc_array(dense), "aux": {"coord": DENSE}}
    save(tmp_path / "a.mat", {"Problem": problem, "other": SPARSE})
    np.testing.assert_array_equal(read_matrix(tmp_path / "a.mat").toarray(), dense, strict=True)


@pytest.mark.parametrize("save", [save_v4, save_v7, save_v73])
def test_a_plain_mat_needs_one_sparse_variable(tmp_path, save):
    path = tmp_path / "a.mat"
    save(path, {"b": np.ones(2), "K": SPARSE})
    np.testing.assert_array_equal(read_matrix(path).toarray(), DENSE)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ValueError, match="truncated"):
        read_matrix(path)
    save(path, {"K": SPARSE, "M": SPARSE})
    with pytest.raises(ValueError, match=r"several sparse variables \(K, M\)"):
        read_matrix(path)
    save(path, {"b": np.ones(2)})
    with pytest.raises(ValueError, match="no sparse"):
        read_matrix(path)


@pytest.mark.parametrize("save", [save_v7, save_v73])
def test_mat_indices_are_checked(tmp_path, save):
    broken = SPARSE.copy()
    broken.indices[0] = 99
    save(tmp_path / "a.mat", {"A": broken})
    with pytest.raises(ValueError, match="row index"):
        read_matrix(tmp_path / "a.mat")


@pytest.mark.parametrize("save", [save_v7, save_v73])
def test_matrices_are_found_in_structs_and_cells(tmp_path, save):
    path = tmp_path / "a.mat"
    save(path, {"model": {"b": DENSE, "inner": {"S": SPARSE}}})
    np.testing.assert_array_equal(read_matrix(path).toarray(), DENSE)
    cell = np.empty(2, object)
    cell[0], cell[1] = DENSE, 3 * SPARSE
    save(path, {"model": {"S": SPARSE, "T": 2 * SPARSE}, "levels": cell})
    for factor, name in enumerate(["model.S", "model.T", "levels{2}"], start=1):
        np.testing.assert_array_equal(read_matrix(path, variable=name).toarray(), factor * DENSE)
        for wrong in (None, "levels{1}"):
            with pytest.raises(ValueError, match=re.escape(name)):
                read_matrix(path, variable=wrong)


def test_an_array_of_structs(tmp_path):
    structs = np.empty(2, [("A", object)])
    structs["A"][0], structs["A"][1] = SPARSE, 2 * SPARSE
    save_v7(tmp_path / "a.mat", {"level": structs})
    found = read_matrix(tmp_path / "a.mat", variable="level(2).A")
    np.testing.assert_array_equal(found.toarray(), 2 * DENSE)


def test_a_fill_value_of_zero_and_arrays_without_meaning_change_nothing(tmp_path):
    np.savez(tmp_path / "a.npz", **CSR)
    np.savez(tmp_path / "b.npz", **CSR, fill_value=0.0, compressed_axes=[0], labels=[1, 2])
    assert (read_matrix(tmp_path / "a.npz") != read_matrix(tmp_path / "b.npz")).nnz == 0
    with pytest.raises(ValueError, match=r"only a \.mat file"):
        read_matrix(tmp_path / "a.npz", variable="A")


def test_an_npz_of_another_layout_gets_a_list_of_its_arrays(tmp_path):
    np.savez(tmp_path / "a.npz", adj_data=[1.0], labels=[0])
    with pytest.raises(ValueError, match="adj_data, labels"):
        read_matrix(tmp_path / "a.npz")

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparsepath.matrices.readers import market_body, market_header
from sparsepath.matrices.readers.reading import read_matrix

CASES = Path(__file__).parent / "cases"
EXPECTED = json.loads((CASES / "expected.json").read_text())
REAL = "coordinate real general"

quick = settings(derandomize=True, deadline=None, database=None, max_examples=150)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("market") / "a.mtx"

    def read(text, chunk=market_body.CHUNK_CHARACTERS):
        path.write_bytes(f"%%MatrixMarket matrix {text}".encode("latin-1"))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(market_body, "CHUNK_CHARACTERS", chunk)
            return read_matrix(path)

    return read


@pytest.mark.parametrize("name", EXPECTED)
def test_files_as_people_write_them(name):
    expected, path = EXPECTED[name], CASES / name
    try:
        matrix = read_matrix(path)
    except ValueError as error:
        named, _, cause = str(error).partition(": ")
        assert named == str(path) and "\n" not in cause
        assert any(word in cause.lower() for word in expected["message_has_one_of"])
        return
    if "dense_re" in expected:
        dense = np.array(expected["dense_re"]) + 1j * np.array(expected["dense_im"])
    else:
        dense = np.array(expected["dense"], dtype=float)
    np.testing.assert_array_equal(matrix.toarray(), dense, strict=True)


@pytest.mark.parametrize(
    ("text", "dense"),
    [
        (f"{REAL}\r1 2 1\r1 2 3\r", [[0, 3]]),
        (f"{REAL} from caf\xe9.f90\n1 2 1\n1 2 3\n", [[0, 3]]),
        (f"{REAL}\n1 2 1\n1 2 3 ", [[0, 3]]),
        (f"{REAL}\n% caf\xe9 \x85 \x00 \xff\n1 2 1 % size\n1 2 3 % d\xe9j\xe0, vu\n", [[0, 3]]),
        (f"{REAL}\n1 2e+00 1\n1e+00 2.0 3\n", [[0, 3]]),
        (f"{REAL}\n1,2,1\n1, 2, 3\n", [[0, 3]]),
        (f"{REAL}\n1 2 2\n001 002 0.15-100\n1 1 -0.2+101\n", [[-0.2e101, 0.15e-100]]),
        (f"{REAL}\n1 2 2\n1 1 1e-400\n1 2 5e-324\n", [[0, 5e-324]]),
        (f"{REAL}\n0 0 0\n", np.zeros((0, 0))),
        (
            "coordinate integer general\n1 2 2\n1 1 3e+05\n1 2 100000000000000000000\n",
            [[3e5, 1e20]],
        ),
        ("coordinate pattern general\n1 1 2\n1 1\n1 1\n", [[2]]),
        ("coordinate real symmetric\n2 2 2\n1 2 3\n1 2 4\n", [[0, 7], [7, 0]]),
        ("coordinate real symmetric\n3 3 2\n1 2 3\n3 1 4\n", [[0, 3, 4], [3, 0, 0], [4, 0, 0]]),
        ("coordinate real skew-symmetric\n2 2 2\n1 1 0\n1 2 3\n", [[0, 3], [-3, 0]]),
        ("coordinate complex general\n1 1 1\n1 1 1 inf\n", [[complex(1, np.inf)]]),
        ("array real symmetric\n2 2\n1\n2\n2\n3\n", [[1, 2], [2, 3]]),
        ("array real skew-symmetric\n1 1\n", [[0]]),
        ("array real general\n0 3\n", np.zeros((0, 3))),
    ],
)
def test_unambiguous_forms_are_read(read, text, dense):
    np.testing.assert_array_equal(read(text).toarray(), dense)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("coordinate real\n2 2 0\n", "line 2: .*no symmetry"),
        ("coordinate quaternion general\n2 2 0\n", "line 1: .*field"),
        (f"{REAL} symmetric\n2 2 0\n", "line 1: the banner needs five words"),
        ("array pattern general\n1 1\n", "pattern"),
        (f"{REAL}\n% only a comment\n", "size line"),
        (f"{REAL}\n-2 2 0\n", "line 2: the size line"),
        (f"{REAL}\n3000000000 2 0\n", "line 2: .*limit"),
        (f"{REAL}\n2 2 99999999999999999999\n", "line 2: .*limit"),
        (f"{REAL}\n2 2 1000000000000\n1 1 1\n", "1,000,000,000,000 entries .* truncated"),
        (f"{REAL}\n2 2 1\n1 1.5 1\n", "line 3: an index must be a whole number"),
        (f"{REAL}\n2 2 1\nnan 1 1\n", "line 3: an index must be a whole number"),
        (f"{REAL}\n2 2 1\n4294967297 1 1\n", "line 3: the row index is past"),
        (f"{REAL}\n2 2 1\n1 -1 1\n", "line 3: column indices count from 1"),
        (f"{REAL}\n2 2 1\n1 1 1,500\n", "line 3: a comma"),
        (f"{REAL}\n2 2 1\n1,1,1,5\n", "line 3: a comma"),
        (f"{REAL}\n2 2 1\n1 1 1e400\n", "line 3: .*too large"),
        (f"{REAL}\n2 2 1\n1 1 -1e99999999999999999999\n", "line 3: .*too large"),
        (f"{REAL}\n2 2 1\n1 1 1 2\n", "line 3: each real entry has 3 fields"),
        (f"{REAL}\n2 2 2\n1 1\n1 2 2 2\n", "line 3: each real entry has 3 fields"),
        (f"{REAL}\n2 2 1\n1 1 1\0\0\0\n", "line 3: .* is not a number"),
        ("coordinate complex general\n2 2 1\n1 1 1\n", "line 3: .*imaginary part"),
        ("coordinate complex hermitian\n2 2 1\n1 1 1 2\n", "line 3: .*real diagonal"),
        ("coordinate real symmetric\n2 2 2\n1 2 3\n2 1 4\n", r"\(2, 1\) .* both triangles"),
        ("coordinate real symmetric\n3 3 3\n1 2 3\n2 1 3\n3 1 1\n", "both triangles"),
        ("coordinate real skew-symmetric\n2 2 2\n1 2 3\n2 1 3\n", "both triangles"),
        ("array real symmetric\n2 2\n1\n2\n", "3 entries and the file has 2"),
        ("array real symmetric\n2 2\n1\n2\n0\n3\n", "both triangles"),
        ("array real skew-symmetric\n2 2\n1\n2\n0\n", "zero diagonal"),
        ("array real general\n100000 100000\n1\n", "truncated"),
    ],
)
def test_faults_are_named(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_a_sparse_vector_is_one_column(tmp_path):
    path = tmp_path / "b.mtx"
    path.write_text("%%MatrixMarket vector coordinate real general\n3 1\n2 1.5\n")
    assert read_matrix(path).toarray().tolist() == [[0], [1.5], [0]]


def test_stored_zeros_stay_in_coordinate_files_only(read):
    assert read("coordinate real symmetric\n2 2 3\n1 1 0\n2 1 1\n2 1 -1\n").nnz == 3
    assert read("array real general\n2 1\n0\n1\n").nnz == 1


def test_an_endless_line_is_refused(read, monkeypatch):
    monkeypatch.setattr(market_header, "LONGEST_LINE", 100)
    with pytest.raises(ValueError, match="longer than"):
        read(f"{REAL}\n1 1 1\n" + "1" * 500, chunk=10)


@quick
@given(st.text("0123456789.eE+-", min_size=1, max_size=5), st.sampled_from(["\n", " ", "\n\n"]))
def test_a_value_is_read_as_python_reads_it_or_refused(read, word, ending):
    text = f"{REAL}\n1 1 1\n1 1 {word}{ending}"
    try:
        value = float(word)
    except ValueError:
        value = np.inf
    if np.isfinite(value):
        assert read(text).data.tobytes() == np.float64(value).tobytes()
    else:
        with pytest.raises(ValueError, match="line 3"):
            read(text)


SPELLINGS = [
    repr,
    "{:+.16e}".format,
    "{:26.17E}".format,
    lambda value: f"{value:.16E}".replace("E", "D"),
]
MIRRORS = {"symmetric": np.positive, "skew-symmetric": np.negative, "hermitian": np.conj}


@quick
@given(
    seed=st.integers(0, 2**32),
    layout=st.sampled_from(["coordinate", "array"]),
    field=st.sampled_from(["real", "complex"]),
    symmetry=st.sampled_from(["general", *MIRRORS]),
    listing=st.sampled_from(["lower", "upper", "both"]),
    spell=st.sampled_from(SPELLINGS),
    ending=st.sampled_from(["\n", "\r\n", " \n", "\n\n", "\n% note\n"]),
    chunk=st.sampled_from([1, 100, 10_000]),
)
def test_any_matrix_comes_back_exactly(
    read, seed, layout, field, symmetry, listing, spell, ending, chunk
):
    rng = np.random.default_rng(seed)
    rows, columns = rng.integers(1, 6, 2) if symmetry == "general" else [rng.integers(1, 6)] * 2
    parts = rng.standard_normal((2, rows, columns)) * 10.0 ** rng.integers(-200, 200)
    dense = parts[0] + 1j * parts[1] if field == "complex" else parts[0]
    dense[rng.random(dense.shape) < 0.4] = 0
    places = [(i, j) for j in range(columns) for i in range(rows)]
    if symmetry != "general":
        dense = dense + MIRRORS[symmetry](dense.T)
        if listing != "both":
            places = [(i, j) for i, j in places if i >= j + (symmetry == "skew-symmetric")]
    if layout == "coordinate":
        places = [p[::-1] if listing == "upper" and symmetry != "general" else p for p in places]
        places = [(i, j) for i, j in rng.permutation(places).reshape(-1, 2) if dense[i, j]]

    lines = [f"{rows} {columns}" + (f" {len(places)}" if layout == "coordinate" else "")]
    for i, j in places:
        numbers = [dense[i, j].real, dense[i, j].imag][: 1 + (field == "complex")]
        indices = [str(i + 1), str(j + 1)] if layout == "coordinate" else []
        lines.append("\t".join(indices + [spell(float(number)) for number in numbers]))
    matrix = read(ending.join([f"{layout} {field} {symmetry}", *lines]), chunk)
    np.testing.assert_array_equal(matrix.toarray(), dense, strict=True)
    assert matrix.nnz == np.count_nonzero(dense)


@quick
@given(
    st.lists(st.sampled_from(["1 1 1", "2 1 -2.5", "", "% note"]), max_size=12),
    st.sampled_from(["1 1 x", "1 1", "0 1 1", "1 3 1", "1 1 1,5", "1 1 1e999"]),
    st.sampled_from([1, 20, 10_000]),
)
def test_the_line_number_is_right_in_any_chunk(read, before, faulty, chunk):
    with pytest.raises(ValueError, match=f": line {len(before) + 3}: .*found '{faulty}'$"):
        read("\n".join([REAL, "2 2 50", *before, faulty, "2 2 1"]), chunk)

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile

import numpy as np
import pytest
import scipy.sparse as sp

from sparsepath.matrices.readers.reading import has_matrix_suffix, matrix_name, read_matrix

DENSE = [[1.5, 0, 40], [0, -2.25, 0]]
TEXT = b"%%MatrixMarket matrix coordinate real general\n2 3 3\n1 1 1.5\n2 2 -2.25\n1 3 40\n"
OTHER = b"%%MatrixMarket matrix array real general\n1 1\n7\n"


def tar(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def tgz(members):
    return gzip.compress(tar(members), mtime=0)


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def npz():
    buffer = io.BytesIO()
    sp.save_npz(buffer, sp.csr_array(DENSE))
    return buffer.getvalue()


PACKED = {
    "a.mtx.gz": gzip.compress(TEXT, mtime=0),
    "a.MTX.BZ2": bz2.compress(TEXT),
    "a.mtx.xz": lzma.compress(TEXT),
    "a.tar.gz": tgz({"a/a.mtx": TEXT}),
    "a.mtx.zip": zipped({"a.mtx": TEXT}),
    "a.npz": npz(),
}
ARCHIVES = pytest.mark.parametrize(
    ("name", "pack"), [("got.tgz", tgz), ("got.tar", tar), ("got.zip", zipped)]
)


@pytest.fixture
def read(tmp_path):
    def read(name, content):
        (tmp_path / name).write_bytes(content)
        return read_matrix(tmp_path / name).toarray().tolist()

    return read


@pytest.mark.parametrize("name", PACKED)
def test_packed_files(read, name):
    assert read(name, PACKED[name]) == DENSE


@pytest.mark.parametrize("name", PACKED)
def test_damage_is_harmless_or_reported_in_one_line(read, name):
    whole = PACKED[name]
    for place in range(0, len(whole), len(whole) // 100 + 1):
        flipped = whole[:place] + bytes([whole[place] ^ 0x11]) + whole[place + 1 :]
        try:
            assert read(name, flipped) == DENSE
        except ValueError as error:
            assert f"{name}: " in str(error) and "\n" not in str(error)
        with pytest.raises(ValueError, match=f"{name}: .*(truncated|empty)"):
            read(name, whole[:place])


@pytest.mark.parametrize("name", PACKED)
def test_packed_data_under_a_plain_name_gets_the_right_suffix(read, name):
    suffix = name.lower().rpartition(".")[2]
    with pytest.raises(ValueError, match=rf"end its name with .*\.{suffix}"):
        read("a.mtx", PACKED[name])


@ARCHIVES
@pytest.mark.parametrize(
    "members",
    [
        {"m/m_b.mtx": OTHER, "m/m.mtx": TEXT, "m/m_coord.mtx": OTHER, "m/notes.txt": b"?"},
        {"./m_b/m_b.mtx": TEXT, "./m_b/m.mtx": OTHER},
        {"m\\m.mtx": TEXT, "m\\rhs.mtx": OTHER},
        {"m_b.mtx": OTHER, "m.mtx": TEXT},
        {"rhs.mtx": OTHER, "got.mtx": TEXT},
        {"__MACOSX/x.mtx": b"\0", "._m.mtx": b"\0", "m.mtx": TEXT},
        {"deep/down/m.mtx.gz": PACKED["a.mtx.gz"]},
    ],
)
def test_an_archive_gives_its_main_matrix(read, name, pack, members):
    assert read(name, pack(members)) == DENSE


@ARCHIVES
@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"a.mtx": TEXT, "b.mtx": OTHER}, r"several matrices \(a.mtx, b.mtx\)"),
        ({"a/a.mtx": TEXT, "b/b.mtx": OTHER}, "several matrices"),
        ({"a/a.rb": b"?"}, "no .mtx file"),
        ({"a/a.mtx": TEXT.replace(b"40", b"NA")}, "a/a.mtx: line 5"),
    ],
)
def test_an_archive_without_one_good_matrix_is_refused(read, name, pack, members, message):
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        read(name, pack(members))


def test_a_tar_archive_is_read_up_to_its_checksum(read):
    stored = gzip.compress(tar({"a/a.mtx": TEXT}), compresslevel=0)
    with pytest.raises(ValueError, match="corrupt"):
        read("a.tgz", stored.replace(b"-2.25", b"-2.26"))


def test_a_missing_file_is_an_os_error(tmp_path):
    with pytest.raises(FileNotFoundError):
        read_matrix(tmp_path / "absent.mtx.gz")


def test_the_result_is_canonical(tmp_path):
    (tmp_path / "matrix.txt").write_bytes(TEXT)
    matrix = read_matrix(str(tmp_path / "matrix.txt"))
    assert isinstance(matrix, sp.csr_array) and matrix.indices.dtype == np.int32
    assert matrix.indices.tolist() == [0, 2, 1]


@pytest.mark.parametrize(
    "suffix", [".mtx", ".MTX.GZ", ".mm", ".mtx.zip", ".tar.gz", ".tgz", ".npz", ".mat"]
)
def test_matrix_suffixes(suffix):
    assert has_matrix_suffix(f"data/flow_1.5{suffix}")
    assert matrix_name(f"data/flow_1.5{suffix}") == "flow_1.5"


@pytest.mark.parametrize("name", ["INDEX.tsv", "notes.txt.gz", "mtx", "a.mtx.bak"])
def test_other_suffixes(name):
    assert not has_matrix_suffix(name)
    assert matrix_name(name) == name


@pytest.mark.parametrize(
    ("name", "content"),
    [("edges.txt", b"# from to\n0 1\n"), ("a.rua", b"Title\n 3 1 1 1\n"), ("a.npy", b"\x93NUMPY")],
)
def test_another_format_is_told_the_suffixes(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=r"reads \.mtx, .*\.npz, \.mat") as error:
        read_matrix(tmp_path / name)
    assert "cut short" not in str(error.value)


def test_a_file_cut_anywhere_before_its_last_number_is_called_cut_short(tmp_path):
    text = b"%%MatrixMarket matrix coordinate real general\n% note\n20 20 2\n11 7 -1.5e+3\n12 17 4"
    for length in range(1, len(text)):
        (tmp_path / "a.mtx").write_bytes(text[:length])
        with pytest.raises(ValueError, match="cut short"):
            read_matrix(tmp_path / "a.mtx")

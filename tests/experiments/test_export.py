import ctypes
import subprocess
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings

import sparsepath
from sparsepath import strategies as s
from sparsepath.experiments.export import export
from sparsepath.graph import presets
from sparsepath.kernels.cpu.host import host_device
from sparsepath.matrices import gallery
from tests.cases import EXAMPLE, problems, write_matrices
from tests.emulation.cupy import COMPILER, emulated_source


def symmetric_mesh(rows):
    matrix = gallery.mesh(rows)
    order = np.random.default_rng(0).permutation(matrix.shape[0])
    return (matrix + matrix.T)[order][:, order].sorted_indices()


START, COMPRESS = s.Input(), s.Compress()
PLANS = {
    "bands": (gallery.huge_rows, presets()["csr_adaptive"]),
    "split rows": (
        gallery.huge_rows,
        sparsepath.Plan.of(
            START, s.AlternateSweeps(), COMPRESS, s.BlockSplit(64), s.ThreadSplit(8)
        ),
    ),
    "column panels": (
        gallery.huge_rows,
        sparsepath.Plan.of(START, COMPRESS, s.ColumnPanels(256, 2), s.ThreadSplit(8)),
    ),
    "half storage": (
        symmetric_mesh,
        sparsepath.Plan.of(START, COMPRESS, s.SymmetricHalf(), s.ThreadRow()),
    ),
    "reordering, split rows": (
        gallery.huge_rows,
        sparsepath.Plan.of(START, s.Renumber(), COMPRESS, s.BlockSplit(64), s.ThreadSplit(8)),
    ),
    "reordering, half storage": (
        symmetric_mesh,
        sparsepath.Plan.of(START, s.Renumber(), COMPRESS, s.SymmetricHalf(), s.ThreadRow()),
    ),
}


def make_and_run(folder):
    done = subprocess.run(
        "make -s CFLAGS='-O1 -Wall -Werror' && ./spmv", shell=True, cwd=folder, capture_output=True
    )
    return (done.stderr + done.stdout).decode()


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def test_the_cpu_program_checks_its_result_and_its_files(command, tmp_path):
    assert command("export", EXAMPLE, "--output=out").status == 0
    assert "llvm.fmuladd" in (tmp_path / "out/band0.ll").read_text()
    assert sparsepath.Plan.load("out/plan.json") == sparsepath.tune(EXAMPLE, budget=0).plan
    assert make_and_run("out").startswith("correct")
    (tmp_path / "out/x.bin").write_bytes(bytes((tmp_path / "out/x.bin").stat().st_size))
    assert make_and_run("out").startswith("WRONG")
    (tmp_path / "out/band0_array0.bin").write_bytes(b"cut")
    assert "band0_array0.bin: the file must have" in make_and_run("out")


@pytest.mark.parametrize("kind", PLANS)
def test_a_caller_of_the_header_gets_alpha_a_x_plus_beta_y(tmp_path, kind):
    generator, plan = PLANS[kind]
    matrix = sp.csr_array(generator(20_000))
    export(matrix, plan, host_device(threads=3), tmp_path)
    assert make_and_run(tmp_path).startswith("correct")
    link = "cc -shared -fopenmp -Wl,-z,text spmv.o libspmv.a -o spmv.so"
    subprocess.run(link, shell=True, cwd=tmp_path, check=True)
    library = ctypes.CDLL(tmp_path / "spmv.so")
    library.spmv_load.restype = pointer = ctypes.c_void_p
    library.spmv.argtypes = pointer, ctypes.c_double, pointer, ctypes.c_double, pointer
    loaded = library.spmv_load(bytes(tmp_path))
    x, y = (np.random.default_rng(0).random(size) for size in matrix.shape[::-1])
    for alpha, beta in (2, -3), (0, 1), (-1, 0):
        expected = alpha * (matrix @ x) + beta * y
        library.spmv(loaded, alpha, x.ctypes.data, beta, y.ctypes.data)
        np.testing.assert_allclose(y, expected, atol=1e-9)


@settings(max_examples=10)
@given(problems())
def test_any_plan_and_dtype_runs_from_c(tmp_path_factory, problem):
    matrix, plan, _ = problem
    folder = tmp_path_factory.mktemp("export")
    export(matrix, plan, host_device(threads=2), folder)
    assert make_and_run(folder).startswith("correct")


def test_an_export_multiplies_by_the_matrix_that_the_plans_tolerance_gives(command, tmp_path):
    write_matrices(tmp_path, "a.mtx")
    plan = sparsepath.Plan.of(s.Input(tolerance=1e-7), COMPRESS, s.ThreadRow(), s.NarrowValues(32))
    plan.save("rounded.json")
    assert command("export", "a.mtx", "--plan=rounded.json", "--output=out").status == 0
    assert make_and_run("out").startswith("correct")
    x, expected = np.fromfile("out/x.bin"), np.fromfile("out/expected.bin")
    np.testing.assert_allclose(sparsepath.build("a.mtx", plan) @ x, expected, rtol=0, atol=1e-13)


def test_an_export_replaces_only_what_an_export_wrote(command, tmp_path):
    write_matrices(tmp_path, "a.mtx", "b.mtx")
    presets()["csr5"].save("plan.json")
    before = snapshot(".")
    assert "different plan" in command("export", "a.mtx", "--output=.").err
    assert snapshot(".") == before
    for file in ("a.mtx", "a.mtx", "b.mtx"):
        assert command("export", file, "--output=.", "--plan=plan.json").status == 0
    assert make_and_run(".").startswith("correct")
    for name in ("main.c", "Makefile", "x.bin"):
        exported = (tmp_path / name).read_bytes()
        (tmp_path / name).write_text("my own")
        before = snapshot(".")
        assert name in command("export", "a.mtx", "--output=.", "--plan=plan.json").err
        assert snapshot(".") == before
        (tmp_path / name).write_bytes(exported)


@pytest.mark.parametrize("plan", [[], ["--plan=csr5.json"]])
def test_the_exported_cuda_program_checks_its_result(command, tmp_path, plan):
    write_matrices(tmp_path, "a.mtx")
    presets("complex64")["csr5"].save("csr5.json")
    assert command("export", "a.mtx", "--device=cuda", "--output=out", *plan).status == 0
    (tmp_path / "kernel.cpp").write_text(emulated_source((tmp_path / "out/kernel.cu").read_text()))
    subprocess.run([*COMPILER, "kernel.cpp", "out/main.cpp", "-o", "spmv"], check=True)
    assert subprocess.check_output(["./spmv", "out"], text=True).startswith("correct")
    (tmp_path / "out/x.bin").write_bytes(bytes((tmp_path / "out/x.bin").stat().st_size))
    assert subprocess.run(["./spmv", "out"], capture_output=True).stdout.startswith(b"WRONG")

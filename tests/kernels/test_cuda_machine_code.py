"""What NVRTC makes of the generated sources. No GPU is needed."""

import ctypes
import importlib.metadata
import re
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparsepath import Plan
from sparsepath import strategies as s
from sparsepath.kernels.cuda.device import describe
from sparsepath.kernels.cuda.generator import generate
from sparsepath.layout.lowering import lower
from sparsepath.layout.partitioner import Partitioner
from sparsepath.layout.parts import Variant
from sparsepath.matrices import gallery
from sparsepath.matrices.canonical import canonical
from sparsepath.tuner.predict import predicted_plan
from tests.cases import problems


def installed(package, prefix):
    try:
        files = importlib.metadata.files(package)
    except importlib.metadata.PackageNotFoundError:
        pytest.skip(f"needs the package {package}")
    return sorted(
        str(f.locate()) for f in files if f.name.startswith(prefix) and ".alt" not in f.name
    )


@pytest.fixture(scope="module")
def nvrtc():
    libraries = installed("nvidia-cuda-nvrtc", "libnvrtc")
    return [ctypes.CDLL(library, ctypes.RTLD_GLOBAL) for library in libraries][-1]


def source_of(matrix, plan, architecture="sm_90", vectors=1):
    layout = lower(plan, Partitioner(canonical(matrix), describe(architecture)))
    return generate(layout, Variant(layout.dtype, vectors)).source


def compiled(nvrtc, source, architecture):
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None)
    options = (ctypes.c_char_p * 2)(b"--std=c++17", f"-arch={architecture}".encode())
    status, log = nvrtc.nvrtcCompileProgram(program, 2, options), ctypes.create_string_buffer(2**20)
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == 0, log.value.decode()
    nvrtc.nvrtcGetCUBINSize(program, ctypes.byref(size))
    nvrtc.nvrtcGetCUBIN(program, binary := ctypes.create_string_buffer(size.value))
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return binary.raw


@pytest.fixture
def instructions(nvrtc, tmp_path):
    """The names of a kernel's instructions, in order."""
    (disassembler,) = installed("nvidia-cuda-nvdisasm", "nvdisasm")

    def listed(matrix, plan, architecture="sm_90", vectors=1):
        source = source_of(matrix, plan, architecture, vectors)
        (binary := tmp_path / "kernel.cubin").write_bytes(compiled(nvrtc, source, architecture))
        text = subprocess.check_output([disassembler, "-c", binary], text=True)
        return re.findall(r"/\*\w{4}\*/\s+(?:@\S+ )?([\w.]+)", text)

    return listed


@settings(max_examples=40)
@given(problems(), st.sampled_from([1, 1, 4]))
def test_any_source_compiles(nvrtc, problem, count):
    assert compiled(nvrtc, source_of(*problem[:2], vectors=count), "sm_90").startswith(b"\x7fELF")


def plan_of(dtype="float64", unroll=4):
    execution = s.CudaExecution(4, unroll)
    return Plan.of(s.Input(dtype), execution, s.Compress(), s.FillWarps(24), s.NarrowColumns(16))


@pytest.mark.parametrize("unroll", [4, 8])
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90", "sm_120"])
def test_a_batchs_loads_come_before_its_arithmetic_and_nothing_spills(
    instructions, architecture, unroll
):
    names = instructions(gallery.mesh(3000), plan_of(unroll=unroll), architecture)
    first_index = next(at for at, name in enumerate(names) if name.startswith("LDG.E.U16"))
    batch = names[first_index : names.index("DFMA", first_index)]
    assert sum(name.startswith("LDG.E.64") for name in batch) == 2 * unroll  # Values and x.
    assert not any(name.startswith(("LDL", "STL")) for name in names)


@pytest.mark.parametrize(("dtype", "vectors", "loads"), [("complex128", 1, 8), ("float64", 4, 8)])
def test_complex_values_and_blocks_take_128_bit_loads(instructions, dtype, vectors, loads):
    names = instructions(gallery.mesh(3000).astype(dtype), plan_of(dtype), vectors=vectors)
    assert sum(name.startswith("LDG.E.128") for name in names) >= loads


def test_an_overlapping_launch_reads_the_matrix_before_it_waits_and_x_after(instructions):
    names = instructions(gallery.mesh(3000), plan_of())
    wait = names.index("ACQBULK")
    assert names[:wait].count("LDG.E.U16.CONSTANT") >= 4
    assert names[wait:].count("LDG.E.64") == names.count("LDG.E.64") == 5  # Four of x, one of y.


def test_the_heaviest_band_is_launched_first():
    trunk = s.Input(), s.BandRows(64, 64), s.Compress()
    plan = Plan(trunk, [(s.FillWarps(4),), (s.BlockSplit(2048), s.ThreadSplit(8))])
    assert re.findall(r"// (band\d)", source_of(gallery.huge_rows(5000), plan)) == [
        "band1",
        "band0",
    ]


def test_no_predicted_block_has_a_second_round_or_a_barrier():
    matrix, device = gallery.mesh(20_000, 3), describe("sm_90")
    plan = predicted_plan(matrix, device)
    ((band, _),), _ = Partitioner(matrix, device).packed(plan)
    assert np.diff(band.runs.groups).max() <= 32
    assert "__syncthreads" not in source_of(matrix, plan).partition('extern "C"')[2]

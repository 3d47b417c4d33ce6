"""What is particular to CUDA. Without a GPU, the emulation stands in for CuPy and the device."""

import ctypes
import importlib.metadata
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sparsepath
from sparsepath.graph import presets
from sparsepath.kernels.cuda.backend import CudaResident
from sparsepath.kernels.cuda.device import describe
from sparsepath.kernels.cuda.generator import generate
from sparsepath.layout.lowering import lower
from sparsepath.layout.partitioner import Partitioner
from sparsepath.layout.parts import Variant
from sparsepath.matrices import gallery
from sparsepath.matrices.canonical import canonical
from tests.cases import assert_product, problems, random_matrix
from tests.conftest import HAS_GPU, needs_gpu


@pytest.fixture(scope="module")
def nvrtc():
    try:
        files = importlib.metadata.files("nvidia-cuda-nvrtc")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("needs the package nvidia-cuda-nvrtc")
    libraries = sorted(
        file for file in files if file.name.startswith("libnvrtc") and ".alt" not in file.name
    )
    return [ctypes.CDLL(str(file.locate()), ctypes.RTLD_GLOBAL) for file in libraries][-1]


@settings(max_examples=50)
@given(problems(), st.sampled_from([1, 1, 4]))
def test_sources_compile_with_nvrtc(nvrtc, problem, count):
    matrix, plan, _ = problem
    layout = lower(plan, Partitioner(canonical(matrix), describe("sm_90")))
    source, program = generate(layout, Variant(matrix.dtype, count)).source, ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None)
    options = (ctypes.c_char_p * 2)(b"--std=c++17", b"-arch=sm_90")
    status, log = nvrtc.nvrtcCompileProgram(program, 2, options), ctypes.create_string_buffer(2**20)
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    assert status == 0, log.value.decode()


@pytest.fixture
def split(cupy):
    """A matrix, and an operator whose rows span blocks, so that it needs scratch space."""
    matrix = random_matrix(30, 300, density=0.5)
    return matrix, sparsepath.build(matrix, presets()["csr5"], device="cuda")


def test_tuning_reports_against_cusparse(cupy):
    matrix = gallery.power_law(150)
    op = sparsepath.tune(matrix, device="cuda", trials=8)
    assert (op.device, op.result.baseline, op.result.trials) == ("cuda", "cuSPARSE", 8)
    x = np.arange(150.0)
    on_host, on_device = op @ x, op @ cupy.asarray(x)
    assert (type(on_host), type(on_device)) == (np.ndarray, cupy.ndarray)
    assert_product(matrix, x, on_host)
    np.testing.assert_array_equal(on_device.get(), on_host)


def test_a_captured_graph_replays_with_new_x_and_new_values(cupy, split):
    matrix, op = split
    x, y = cupy.zeros(300, "float64"), cupy.zeros(30, "float64")
    cupy.cuda.get_current_stream().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        op.matvec(x, out=y)
        graph = stream.end_capture()
        for factor in (1, 3):
            x.set(np.arange(300.0) + factor)
            op.update_values(matrix * factor)
            graph.launch(stream)
            stream.synchronize()
            assert_product(matrix * factor, x.get(), y.get())


def test_streams_do_not_share_scratch(cupy, split):
    from sparsepath.kernels.cuda.backend import Scratch

    layout = lower(split[1].plan, Partitioner(canonical(split[0]), describe("sm_90")))
    scratch, addresses = Scratch(cupy, layout, Variant(layout.dtype)), []
    streams = [cupy.cuda.Stream() for _ in range(3)]
    for stream in streams * 2:
        with stream:
            addresses.append(scratch.take()[0].data.ptr)
    assert addresses[:3] == addresses[3:]
    assert len(set(addresses)) == 3


def test_other_device_arrays_come_through_dlpack(cupy, split):
    class Tensor:
        def __init__(self, array):
            self.array = array

        def __dlpack__(self, **arguments):
            return self.array.__dlpack__(**arguments)

        def __dlpack_device__(self):
            return self.array.__dlpack_device__()

    matrix, op = split
    x, y = Tensor(cupy.asarray(np.arange(300.0))), Tensor(cupy.zeros(30, "float64"))
    assert op.matvec(x, out=y) is y
    assert_product(matrix, x.array.get(), y.array.get())
    np.testing.assert_array_equal((op @ x).get(), y.array.get())


def test_running_out_of_device_memory_is_a_logged_failure(cupy, monkeypatch, tmp_path):
    original, calls = CudaResident.__init__, iter(range(100))

    def scarce(self, *arguments):
        if next(calls) == 0:
            raise MemoryError("Out of memory allocating 1,024 bytes")
        original(self, *arguments)

    monkeypatch.setattr(CudaResident, "__init__", scarce)
    sparsepath.tune(random_matrix(), device="cuda", trials=3, log=tmp_path / "log")
    statuses = [trial.status for trial in sparsepath.read_log(tmp_path / "log").trials]
    assert statuses == ["out_of_memory", "ok", "ok"]


def test_without_cupy_or_a_gpu_the_message_says_what_to_install(monkeypatch):
    def no_driver():
        raise RuntimeError("cudaErrorInsufficientDriver")

    runtime = SimpleNamespace(getDeviceCount=no_driver)
    modules = {
        "sparsepath.cuda.": None,
        "NVIDIA driver": SimpleNamespace(cuda=SimpleNamespace(runtime=runtime)),
    }
    for advice, module in modules.items():
        monkeypatch.setitem(sys.modules, "cupy", module)
        with pytest.raises(sparsepath.DeviceError, match=f"install.*{advice}"):
            sparsepath.tune(random_matrix(), device="cuda")


def test_the_benchmarks_peers_give_the_right_product(cupy):
    from benchmarks.cuda_peers import peers

    matrix = random_matrix(100, 70)
    calls, _ = peers(cupy, matrix, cupy.asarray(np.arange(70.0)), cupy.empty(100, "float64"))
    assert set(calls) - ({"SpMVOp"} if HAS_GPU else set()) == {
        "CSR 1",
        "CSR 2",
        "COO",
        "sliced ELL",
    }


@needs_gpu
def test_cupys_solvers_accept_the_operator(cupy):
    from cupyx.scipy import sparse
    from cupyx.scipy.sparse import linalg

    matrix = gallery.mesh(300, symmetric=True)
    op, b = sparsepath.tune(sparse.csr_matrix(matrix), budget=0), cupy.ones(300)
    for solve in (linalg.cg, linalg.gmres, linalg.lsmr):
        np.testing.assert_allclose(matrix @ solve(op, b)[0].get(), 1, atol=1e-2)
    largest = linalg.eigsh(op, k=1, return_eigenvectors=False).get()
    np.testing.assert_allclose(largest, np.linalg.eigvalsh(matrix.toarray())[-1])

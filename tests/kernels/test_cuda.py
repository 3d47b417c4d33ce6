"""What is particular to CUDA. Without a GPU, the emulation stands in for CuPy and the device."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse import linalg

import sparsepath
from sparsepath.graph import presets
from sparsepath.kernels.cuda.device import current_gpu, describe
from sparsepath.kernels.cuda.resident import CudaResident, Scratch
from sparsepath.layout.lowering import lower
from sparsepath.layout.partitioner import Partitioner
from sparsepath.layout.parts import Variant
from sparsepath.matrices import gallery
from sparsepath.matrices.canonical import canonical
from tests.cases import ROOT, assert_product, random_matrix
from tests.conftest import HAS_GPU, needs_gpu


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
        stream.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)  # As PyTorch does.
        op.matvec(x, out=y)
        graph = stream.end_capture()
        assert HAS_GPU or len(graph) == 1  # One launch, and no clearing of its counters.
        for factor in (1, 3):
            x.set(np.arange(300.0) + factor)
            op.update_values(matrix * factor)
            graph.launch(stream)
            stream.synchronize()
            assert_product(matrix * factor, x.get(), y.get())


def test_streams_do_not_share_scratch(cupy, split):
    layout = lower(split[1].plan, Partitioner(canonical(split[0]), describe("sm_90")))
    scratch, addresses = Scratch(current_gpu(), layout, Variant(layout.dtype)), []
    streams = [cupy.cuda.Stream() for _ in range(3)]
    for stream in streams * 2:
        addresses.append(scratch.take(stream)[0])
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
    calls, _ = peers(
        current_gpu(), matrix, cupy.asarray(np.arange(70.0)), cupy.empty(100, "float64")
    )
    assert set(calls) - ({"SpMVOp"} if HAS_GPU else set()) == {
        "CSR 1",
        "CSR 2",
        "COO",
        "sliced ELL",
    }


def test_a_peer_that_refuses_leaves_the_others(cupy, monkeypatch):
    from benchmarks import cuda_peers

    def refuse(*arguments):
        raise RuntimeError("cusparseSpMV failed with status 10")

    monkeypatch.setattr(cuda_peers, "coo", refuse)
    vectors = cupy.asarray(np.arange(70.0)), cupy.empty(90, "float64")
    calls, _ = cuda_peers.peers(current_gpu(), random_matrix(), *vectors)
    assert "COO" not in calls
    assert {"CSR 1", "sliced ELL"} <= set(calls)


def test_a_search_outlives_a_baseline_that_does_not_fit(cupy, monkeypatch):
    def too_large(*arguments):
        raise MemoryError("Out of memory allocating 1,024 bytes")

    monkeypatch.setattr("sparsepath.kernels.cuda.cusparse.csr_product", too_large)
    matrix, x = random_matrix(), np.arange(70.0)
    op = sparsepath.tune(matrix, device="cuda", trials=2)
    assert op.result.seconds > 0
    assert_product(matrix, x, op @ x)


@pytest.mark.parametrize("on_device", [False, True])
def test_sums_multiples_and_products_of_operators(cupy, on_device):
    from cupyx.scipy.sparse.linalg import LinearOperator

    matrix, x = random_matrix(30, 30, "complex128"), np.arange(60.0).reshape(30, 2)
    op, dense = sparsepath.build(matrix, presets()["ell"], "cuda"), matrix.toarray()
    put, get = (cupy.asarray, lambda array: array.get()) if on_device else (np.array, np.asarray)
    for combined, expected in [
        (op, dense),
        (2 * op, 2 * dense),
        (op * 1j - op / 4, (1j - 0.25) * dense),
        (-op + op.H @ op, dense.conj().T @ dense - dense),
        ((1j * op**2).H, -1j * (dense @ dense).conj().T),
        ((op * op.T + op**0).T, dense @ dense.T + np.eye(30)),
    ]:
        assert isinstance(combined, LinearOperator)
        assert isinstance(combined, linalg.LinearOperator)
        for block in (x, x[:, 0]):
            np.testing.assert_allclose(get(combined @ put(block)), expected @ block)
            np.testing.assert_allclose(get(put(block.T) @ combined), block.T @ expected)


def test_cupys_own_classes_keep_the_operator_whole():
    """CuPy imports without a GPU. A new process has its real classes in place of the stand-ins."""
    pytest.importorskip("cupy_backends")
    script = """
import runpy, sys, types, cupyx.scipy.sparse
# The rest of CuPy's linalg needs cuBLAS.
classes = runpy.run_path(cupyx.scipy.sparse.__path__[0] + "/linalg/_interface.py")
sys.modules["cupyx.scipy.sparse.linalg"] = types.SimpleNamespace(**classes)
aslinearoperator = classes["aslinearoperator"]
from sparsepath.operator.cuda import Combination, CudaOperator
op = Combination([(2.0, [])], (3, 3), float)
assert all(aslinearoperator(each) is each for each in (op, op + op, -op, op @ op, op.H))
assert aslinearoperator(bare := object.__new__(CudaOperator)) is bare
assert (((op + op) @ [1.0, 2, 3]) == [4, 8, 12]).all()

import cupy
from tests.emulation import cupy as stand_in
for ours, real in [(stand_in.ndarray, cupy.ndarray), (stand_in.Graph, cupy.cuda.Graph),
                   (stand_in.Stream, cupy.cuda.Stream), (stand_in.Module, cupy.cuda.Module),
                   (stand_in.cuda, cupy.cuda), (stand_in.cuda.runtime, cupy.cuda.runtime)]:
    names = {name for name in vars(ours) if not name.startswith("_")} - {"enqueue"}
    assert names <= set(dir(real)), names - set(dir(real))
assert hasattr(cupy.cuda.Function, "ptr")
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == 0


def test_an_operator_stays_on_its_device(cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    matrix, x = random_matrix(30, 300, density=0.5), np.arange(300.0)
    with cupy.cuda.Device(1):
        op, there = sparsepath.build(matrix, presets()["csr5"], "cuda"), cupy.asarray(x)
        out, block = cupy.empty(30, "float64"), cupy.asarray(np.c_[x, x])

    def use():
        op.update_values(2 * matrix)
        return op @ there, op.matvec(there, out=out), (op @ block)[:, 1], op.T @ out

    with ThreadPoolExecutor(1) as pool:
        *products, back = pool.submit(use).result()
    assert {y.data.device_id for y in (*products, back)} == {1}
    for y in products:
        assert_product(2 * matrix, x, y.get())
    assert_product(2 * matrix.T, out.get(), back.get())


def test_uploads_leave_no_pinned_memory(cupy, monkeypatch):
    def only_on_the_device(array):
        assert isinstance(array, cupy.ndarray), "asarray would stage this in the pinned pool"
        return array

    monkeypatch.setattr(cupy, "asarray", only_on_the_device)
    matrix, x = random_matrix(), np.arange(70.0)
    assert_product(matrix, x, sparsepath.tune(matrix, "cuda", trials=2) @ x)


def test_a_block_that_is_not_aligned_for_wide_loads(cupy, split):
    matrix, op = split
    flat = cupy.asarray(np.arange(601.0))
    block = flat[1:].reshape(300, 2)
    assert_product(matrix, block.get(), (op @ block).get())


def test_products_that_feed_each_other_wait_for_their_vectors(cupy):
    """Launches may overlap, and each of these reads what the one before it writes."""
    rows, rounds = (200_000, 500) if HAS_GPU else (100, 3)
    rng = np.random.default_rng(0)
    shuffle, start = rng.permutation(rows), rng.random(rows)
    op = sparsepath.tune(sp.eye_array(rows, format="csr")[shuffle], "cuda", budget=0)
    x, y = cupy.asarray(start), cupy.empty(rows, "float64")
    cupy.cuda.get_current_stream().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        for _ in range(rounds):
            op.matvec(op.matvec(x, out=y), out=x)
            start = start[shuffle][shuffle]
        graph = stream.end_capture()
        graph.launch(stream)
        stream.synchronize()
    np.testing.assert_array_equal(x.get(), start)


@needs_gpu
def test_cupys_solvers_accept_the_operator(cupy):
    from cupyx.scipy import sparse
    from cupyx.scipy.sparse import linalg

    matrix = gallery.mesh(300, symmetric=True)
    op, b = sparsepath.tune(sparse.csr_matrix(matrix), budget=0), cupy.ones(300)
    for solve in (linalg.cg, linalg.gmres, linalg.lsmr, linalg.minres):
        np.testing.assert_allclose(matrix @ solve(op, b)[0].get(), 1, atol=5e-2)
    largest = np.linalg.eigvalsh(matrix.toarray())[-1]
    np.testing.assert_allclose(linalg.eigsh(op, k=1, return_eigenvectors=False).get(), largest)
    block = cupy.asarray(np.random.default_rng(0).random((300, 4)))
    np.testing.assert_allclose(linalg.lobpcg(op, block, maxiter=200)[0].get().max(), largest, 1e-4)


@needs_gpu
def test_pytorch_captures_a_product_in_its_graphs(cupy, split):
    torch = pytest.importorskip("torch")
    matrix, op = split
    x, y = (torch.ones(size, dtype=torch.float64, device="cuda") for size in (300, 30))
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(graph, stream=stream), cupy.cuda.Stream.from_external(stream):
        op.matvec(x, out=y)
    x.mul_(3)
    graph.replay()
    assert_product(matrix, x.cpu().numpy(), y.cpu().numpy())

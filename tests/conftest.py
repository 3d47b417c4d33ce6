import importlib.util
import signal
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from sparsepath.kernels.backend import DeviceError
from sparsepath.kernels.cuda.device import load_cupy
from tests import emulation

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def _has_gpu():
    try:
        load_cupy()
    except DeviceError:
        return False
    return True


HAS_GPU = _has_gpu()
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs CuPy and a real GPU")


def pytest_configure(config):
    # A shell starts a background job with Ctrl-C ignored, and its children would inherit that.
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line("markers", "cuda: runs on a GPU, or on the emulation")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if "cupy" in item.fixturenames or parameters.get("device") == "cuda":
            item.add_marker("cuda")


def pytest_report_header():
    return f"CUDA tests run on {'a real GPU' if HAS_GPU else 'the emulation'}"


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARSEPATH_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def cupy(monkeypatch):
    """CuPy where there is a GPU, and otherwise the emulation in its place."""
    if not HAS_GPU:
        emulation.install(monkeypatch)
    return importlib.import_module("cupy")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """A device's name, with `put` and `get` to move an array there and back."""
    if request.param == "cpu":
        return SimpleNamespace(name="cpu", put=np.array, get=np.asarray)
    cupy = request.getfixturevalue("cupy")
    return SimpleNamespace(name="cuda", put=cupy.asarray, get=lambda array: array.get())


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Runs the command line in an empty folder, and returns its status, output and errors."""
    from sparsepath.cli import main

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=int(stop.value.code or 0), out=out, err=err)

    monkeypatch.chdir(tmp_path)
    return run

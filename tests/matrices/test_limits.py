from types import SimpleNamespace

import psutil
import pytest

from sparsepath.matrices.limits import MAX_DIMENSION, MAX_NONZEROS, check_size
from sparsepath.system.memory import check_memory


def set_free_memory(monkeypatch, available):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=available))


@pytest.mark.parametrize("position", range(3))
def test_the_stated_limits_are_exact(monkeypatch, position):
    set_free_memory(monkeypatch, 2**60)
    size = [MAX_DIMENSION, MAX_DIMENSION, MAX_NONZEROS]
    check_size(*size)
    size[position] += 1
    with pytest.raises(ValueError, match="past the limit"):
        check_size(*size)


def test_a_shape_too_large_for_the_machine_is_refused(monkeypatch):
    set_free_memory(monkeypatch, 2**30)
    check_size(10**6, 10**6)
    with pytest.raises(ValueError, match="this machine's limit"):
        check_size(10**8, 1)


def test_memory_is_compared_with_what_is_free(monkeypatch):
    set_free_memory(monkeypatch, 2**30)
    check_memory(2**30, "a layout")
    with pytest.raises(MemoryError, match=r"a layout needs 2\.0 GiB of memory and 1\.0 GiB"):
        check_memory(2**31, "a layout")

"""Symbols that a library hides, against the addresses that its own code reports."""

import ctypes
import subprocess
import sys

import pytest

from sparsepath.system.symbols import addresses_beside

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads ELF files")

SOURCE = """
extern "C" {
[[gnu::visibility("hidden")]] int count = 7, recount = 8;
int shown = 9;
void *where(int which) { return which == 0 ? &count : which == 1 ? &recount : &shown; }
}
"""
HIDDEN = ["count", "recount"]


def compile_library(path, *flags, source=SOURCE):
    command = ["g++", "-x", "c++", "-shared", "-fPIC", *flags, "-", "-o", path]
    subprocess.run(command, input=source.encode(), check=True)
    return path


def load(path):
    where = ctypes.CDLL(path).where
    where.restype = ctypes.c_void_p
    return where


def test_hidden_and_exported_symbols_are_found(tmp_path):
    where = load(compile_library(tmp_path / "whole.so"))
    assert not hasattr(ctypes.CDLL(tmp_path / "whole.so"), "count")
    assert addresses_beside(where, [*HIDDEN, "shown"]) == [where(0), where(1), where(2)]
    assert addresses_beside(where, ["count", "ount"]) is None


def test_a_stripped_library_has_only_its_exports(tmp_path):
    where = load(compile_library(tmp_path / "stripped.so", "-s"))
    assert addresses_beside(where, ["shown"]) == [where(2)]
    assert addresses_beside(where, HIDDEN) is None


def test_a_file_that_is_no_longer_the_loaded_one_is_not_believed(tmp_path):
    where = load(path := compile_library(tmp_path / "upgraded.so"))
    path.unlink()
    assert addresses_beside(where, HIDDEN) is None
    compile_library(path, source=f"int first() {{ return 1; }}{SOURCE}")
    assert addresses_beside(where, HIDDEN) is None
    path.write_bytes(b"")
    assert addresses_beside(where, HIDDEN) is None

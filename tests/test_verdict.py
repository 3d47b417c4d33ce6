import subprocess
import sys

from tests.cases import ROOT
from tests.verdict import verdict


def test_the_command_runs_every_part(tmp_path):
    command = [sys.executable, "-m", "tests.verdict", "--smoke", "--output", tmp_path / "verdict"]
    status = subprocess.run(command, cwd=ROOT).returncode
    text = (tmp_path / "verdict").read_text()
    assert status == 0, text
    for part in ("CUDA tests", "CuPy's solvers", "graph capture", "benchmark beside cuSPARSE"):
        assert f"{part}: passed" in text
    assert "| Best peer |" in text


def test_it_goes_on_after_a_crash_and_a_hang(tmp_path):
    def part(name, code, limit):
        return name, [sys.executable, "-c", code], limit

    parts = part("a", "1 / 0", 60), part("b", "while 1: pass", 0.1), part("c", "print(6 * 7)", 60)
    assert not verdict(parts, tmp_path / "verdict")
    text = (tmp_path / "verdict").read_text()
    assert "ZeroDivisionError" in text
    assert "==== c\n42\n" in text
    assert text.endswith("a: FAILED with status 1\nb: FAILED: out of time\nc: passed\n")

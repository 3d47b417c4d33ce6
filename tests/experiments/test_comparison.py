"""Reports on made-up logs, whose times are known."""

import base64
import csv
import json
import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

from sparsepath.experiments.comparison import Comparison
from sparsepath.graph import presets
from sparsepath.kernels.cpu.host import host_device
from sparsepath.tuner.log import LogWriter
from sparsepath.tuner.options import Options, make_header
from sparsepath.tuner.records import Failure, Result, Trial
from tests.cases import random_matrix


def write_log(path, seed, seconds, threads=2, dtype="float64", **options):
    """The presets csr5 and ell take 12 and 20 s, and SciPy 30 s."""
    matrix, plans = random_matrix(seed=seed).astype(dtype), presets(dtype)
    header = make_header(matrix, Path(path).stem, host_device(threads), Options())
    with LogWriter(path, replace(header, options=header.options | options)) as log:
        for name, time in (("ell", 20.0), ("csr5", 12.0)):
            log.write(Trial(plans[name], "ok", time, origin=name))
        if seconds is None:
            log.write(Failure(Path(path).stem, "timeout", "too slow"))
        else:
            log.write(Result(plans["csr5"], seconds, "SciPy", 30.0, 1.0, 8.0, 2, 1.0, "search"))


@pytest.fixture
def runs(command):
    for name, seed, seconds in (("a", 0, 1), ("b", 1, 2), ("c", 2, 3), ("d", 3, 1)):
        write_log(f"base/{name}.jsonl", seed, seconds)
    for name, seed, seconds in (("a", 0, 8), ("renamed", 1, 1), ("c", 9, 3), ("d", 3, None)):
        write_log(f"less/{name}.jsonl", seed, seconds, 1 + bool(seed), exclude=["<i>sort_rows"])
    return "base", "less"


def test_logs_pair_by_their_matrix_and_not_by_its_name(runs):
    comparison = Comparison.of([*map(Path, runs)])
    names = [[entry.summary.name for entry in match.values()] for match in comparison.matches]
    assert names == [["a", "a"], ["b", "renamed"], ["c"], ["d", "d"], ["c"]]
    assert comparison.ratios("less") == [8, 0.5]
    assert comparison.profile() == {"base": [1, 1, 2], "less": [1, 8, float("inf")]}


def test_one_matrix_in_two_dtypes_pairs_and_so_do_folders_of_one_name(command):
    write_log("double/logs/a.jsonl", 0, 4)
    write_log("single/logs/a.jsonl", 0, 3, dtype="float32")
    rows = json.loads(command("report", "double/logs", "single/logs", "--json").out)
    assert [(row["run"], row["ratio"]) for row in rows] == [
        ("double/logs", 1),
        ("single/logs", 0.75),
    ]


def test_the_page_says_what_differs(command, runs):
    assert command("report", *runs).status == 0
    page = Path("report.html").read_text()
    wanted = "8.00x", "0.50x", "2.00x, the geometric mean of 2", 'alt="Performance profile"'
    wanted += "only in base", "only in less", "machines differ", "&lt;i&gt;sort_rows", "too slow"
    wanted += ("a search timed: 2 of the 6",)
    assert [words for words in wanted if words not in page] == []
    assert (page.count("on different machines"), "<td>seed</td>" in page) == (1, False)


def test_the_table_has_the_run_its_options_its_machine_and_the_presets(command, runs):
    command("report", *runs, "--output=r.csv")
    with open("r.csv", newline="") as file:
        row = list(csv.DictReader(file))[4]
    assert (row["run"], row["name"], row["best_preset"]) == ("less", "a", "csr5")
    figures = ("ell_seconds", "csr5_seconds", "speedup_over_best_preset", "speedup", "ratio")
    assert [float(row[name]) for name in figures] == [20, 12, 1.5, 3.75, 8]
    assert json.loads(row["options"])["exclude"] == ["<i>sort_rows"]
    assert json.loads(row["machine"])["threads"] == 1


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_folders_name_stays_text_in_the_pictures(command):
    name = "_基準 $x^$ <b>"
    for folder in (name, "bell\a"):
        write_log(f"{folder}/a.jsonl", 0, 1)
    assert command("report", name, "bell\a").status == 0
    encoded = re.search('base64,(.*?)"', Path("report.html").read_text())[1]
    assert {name, "bell"} <= set(ElementTree.fromstring(base64.b64decode(encoded)).itertext())

import csv
import json
from html.parser import HTMLParser

import numpy as np
import pytest
import scipy.sparse as sp

import sparsepath
from sparsepath.tuner.log import LogWriter
from sparsepath.tuner.records import Failure
from tests.cases import write_matrices

NAME = "=SUM(A1) <b>$x^$ & é"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.pictures, self.text = set(), [], [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]
        self.pictures += [value for name, value in attributes if name == "alt"]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def logs(tmp_path):
    write_matrices(tmp_path, f"{NAME}.mtx")
    sparsepath.tune(tmp_path / f"{NAME}.mtx", trials=15, log=tmp_path / "logs/a.jsonl")
    with LogWriter(tmp_path / "logs/b.jsonl") as log:
        log.write(Failure("broken", "error", "line 3: <script>"))
    (tmp_path / "logs/c.jsonl").write_text("damaged\n")
    return tmp_path / "logs"


def test_the_page_of_a_run(command, logs, tmp_path):
    assert command("report", logs / "a.jsonl", "--output=r.html").status == 0
    page = Page(tmp_path / "r.html")
    assert page.pictures == [
        "Sparsity",
        "Row lengths",
        "Presets and the baseline",
        "Bytes per nonzero",
        "Best time against search time",
        "Parameter importance",
        "Strategy graph",
    ]
    assert all(link.startswith("data:image/svg+xml") for link in page.links)
    assert NAME in page.text
    assert "b" not in page.tags
    assert str(sparsepath.read_log(logs / "a.jsonl").result.plan) in page.text


def test_the_page_of_a_batch_holds_the_failures_as_text(command, logs, tmp_path):
    assert command("report", logs).status == 0
    page = Page(tmp_path / "report.html")
    assert page.pictures == ["Speed-up against size", "Which strategies won"]
    assert all(words in page.text for words in (NAME, "line 3: <script>", "unreadable"))
    assert not page.tags & {"b", "script"}


def test_the_table_has_a_row_a_matrix_and_no_formula(command, logs, tmp_path):
    command("report", logs, "--output=r.csv")
    with (tmp_path / "r.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["name"] for row in rows] == [f"'{NAME}", "broken", "c"]
    assert float(rows[0]["speedup"]) == sparsepath.read_log(logs / "a.jsonl").result.speedup
    assert json.loads(command("report", logs, "--json").out)[0]["name"] == NAME


@pytest.mark.parametrize("shape", [(0, 0), (3, 2), (1, 1)])
@pytest.mark.parametrize("lines", [1, None])
def test_degenerate_and_unfinished_runs(command, tmp_path, shape, lines):
    log = tmp_path / "run.jsonl"
    sparsepath.tune(sp.csr_array(np.full(shape, shape == (1, 1))), trials=1, log=log)
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:lines]))
    assert command("report", log).status == 0
    assert ("no result" in Page(tmp_path / "report.html").text) == bool(lines)

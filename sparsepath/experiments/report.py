"""One self-contained page about a run or a batch."""

import base64
import io
import statistics
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sparsepath.experiments import charts
from sparsepath.experiments.summary import Summary, summarise, write_csv
from sparsepath.graph.drawing import draw, staged_graph
from sparsepath.tuner.log import Log
from sparsepath.tuner.records import format_seconds

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Captioned = list[tuple[str, str, "Figure | None"]]


def write_report(paths: Sequence[Path], output: Path) -> None:
    """HTML or CSV, by the suffix of `output`."""
    if output.suffix.lower() not in (".html", ".htm", ".csv"):
        raise ValueError(f"{output}: a report's name must end in .html or .csv")
    summaries, logs = zip(*map(summarise, paths), strict=True)
    if output.suffix.lower() == ".csv":
        write_csv(summaries, output)
    else:
        output.write_text(_page(summaries, logs), encoding="utf-8", errors="replace")


def _page(summaries: Sequence[Summary], logs: Sequence[Log]) -> str:
    try:
        import jinja2
    except ImportError:
        raise ImportError('an HTML report needs the extra "sparsepath[report]"') from None
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(seconds=format_seconds, thousands="{:,}".format, picture=_data_url)
    page = environment.from_string(
        resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    )
    speedups = [summary.speedup for summary in summaries if summary.speedup]
    facts: dict[str, Any] = {
        "summaries": summaries,
        "finished": len(speedups),
        "mean_speedup": statistics.geometric_mean(speedups) if speedups else None,
    }
    if len(logs) == 1 and logs[0].header:
        return page.render(facts, log=logs[0], figures=_run_figures(logs[0]))
    figures: Captioned = [
        ("Speed-up against size", "Over each run's own baseline.", charts.speedups(summaries)),
        ("Which strategies won", "", charts.winning_strategies(logs)),
    ]
    return page.render(facts, log=None, figures=figures)


def _run_figures(log: Log) -> Captioned:
    assert log.header is not None
    times, sizes = charts.contenders(log) or (None, None)
    winner = log.result.plan if log.result else None
    return [
        ("Sparsity", "", charts.sparsity(log.header)),
        ("Row lengths", "", charts.row_lengths(log.header)),
        ("Presets and the baseline", "Presets that were too large to try are left out.", times),
        ("Bytes per nonzero", "Of the arrays that a product reads.", sizes),
        ("Best time against search time", "", charts.progress(log)),
        ("Parameter importance", "By Optuna, over this log's trials.", charts.importance(log)),
        ("Strategy graph", "The winning path is marked.", draw(staged_graph(winner))),
    ]


def _data_url(figure: "Figure") -> str:
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Type")))
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()

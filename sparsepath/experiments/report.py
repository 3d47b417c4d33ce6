"""One self-contained page about a log, a batch, or several batches side by side."""

import base64
from importlib import resources
from typing import TYPE_CHECKING, Any

from sparsepath.experiments import charts
from sparsepath.experiments.comparison import Comparison, geometric_mean
from sparsepath.experiments.summary import Entry
from sparsepath.graph import presets
from sparsepath.graph.drawing import draw, image_bytes, staged_graph
from sparsepath.tuner.records import format_seconds

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Captioned = list[tuple[str, str, "Figure | None"]]


def page(comparison: Comparison) -> str:
    try:
        import jinja2
    except ImportError:
        raise ImportError('an HTML report needs the extra "sparsepath[report]"') from None
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(
        seconds=format_seconds,
        thousands="{:,}".format,
        times=lambda ratio: f"{ratio:.2f}x" if ratio else "",
        mean=geometric_mean,
        picture=_data_url,
    )
    template = resources.files(__package__).joinpath("templates/report.html").read_text()
    entries = comparison.entries
    facts: dict[str, Any] = {"comparison": comparison, "entries": entries, "presets": presets()}
    if len(comparison.runs) > 1:
        facts |= {
            "view": "runs",
            "figures": _comparison_figures(comparison),
            "options": comparison.differences(_settings),
            "machines": comparison.differences(lambda entry: entry.machine),
        }
    elif len(entries) == 1 and entries[0].log.header:
        facts |= {"view": "log", "figures": _log_figures(entries[0])}
    else:
        facts |= {"view": "batch", "figures": _batch_figures(entries)}
    return environment.from_string(template).render(facts)


def _settings(entry: Entry) -> dict[str, Any]:
    """What a run was asked for. Threads and the device are facts of the machine."""
    header = entry.log.header
    if header is None:
        return {}
    precision = "single" if entry.summary.dtype in ("float32", "complex64") else "double"
    return entry.options | {"precision": precision, "version": header.versions.get("sparsepath")}


def _comparison_figures(comparison: Comparison) -> Captioned:
    profile = "The share of the matrices on which a run is within a factor of the fastest run."
    ratios = "Each matrix's time over its time in the first run. Higher is slower."
    return [
        ("Performance profile", profile, charts.profile(comparison)),
        ("Ratio against size", ratios, charts.ratios(comparison)),
    ]


def _batch_figures(entries: list[Entry]) -> Captioned:
    return [
        ("Speed-up against size", "", charts.speedups(entries)),
        ("Which strategies won", "", charts.winning_strategies(entries)),
    ]


def _log_figures(entry: Entry) -> Captioned:
    log = entry.log
    assert log.header is not None
    times, sizes = charts.contenders(entry) or (None, None)
    winner = log.result.plan if log.result else None
    return [
        ("Sparsity", "", charts.sparsity(log.header)),
        ("Row lengths", "", charts.row_lengths(log.header)),
        ("Presets and the baseline", "Presets that the search did not time are left out.", times),
        ("Bytes per nonzero", "Of the arrays that a product reads.", sizes),
        ("Best time against search time", "", charts.progress(log)),
        ("Parameter importance", "By Optuna, over this log's trials.", charts.importance(log)),
        ("Strategy graph", "The winning path is marked.", draw(staged_graph(winner))),
    ]


def _data_url(figure: Figure) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(image_bytes(figure, "svg")).decode()

"""The report's figures. A user's text in them is never read as TeX."""

import itertools
import math
import textwrap
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sparsepath.experiments.comparison import Comparison
from sparsepath.experiments.summary import Entry
from sparsepath.graph.drawing import ACCENT, FAINT, INK, new_figure
from sparsepath.tuner.log import Log
from sparsepath.tuner.records import Header, format_seconds

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

WIDTH = 4.8
COLOURS = (ACCENT, "#d9730d", "#0f8a5f", "#9b4dca", "#c2255c", INK)
MARKERS = "os^Dv"
DASHES = ("-", "--", "-.", ":")


def _axes(height: float = 3.2, **settings: str) -> tuple[Figure, Axes]:
    figure = new_figure(WIDTH, height)
    axes = figure.add_subplot()
    axes.set(**settings)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _plain_numbers(axis: Axis) -> None:
    """Label a logarithmic axis 1, 2, 5, 10 instead of with powers, or finely if it is short."""
    from matplotlib import ticker

    low, high = axis.get_view_interval()
    fine = ticker.MaxNLocator(6, steps=(1, 2, 5, 10))
    axis.set_major_locator(fine if high < 5 * low else ticker.LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter("{x:,g}")
    axis.set_minor_locator(ticker.NullLocator())


def _legend(axes: Axes, lines: Mapping[str, Any]) -> None:
    names = [textwrap.fill("".join(filter(str.isprintable, name)), 24) for name in lines]
    legend = axes.figure.legend(lines.values(), names, loc="outside upper center", ncols=2)
    for text in legend.get_texts():
        text.set_parse_math(False)


def bars(values: Mapping[str, float], texts: Sequence[str], label: str, marked: str = "") -> Figure:
    figure, axes = _axes(0.7 + 0.28 * len(values), xlabel=label)
    colours = [ACCENT if name == marked or not marked else FAINT for name in values]
    drawn = axes.barh(range(len(values)), list(values.values()), color=colours)
    axes.set_yticks(range(len(values)), list(values), parse_math=False)
    axes.bar_label(drawn, list(texts), padding=3, color=INK)
    axes.margins(x=0.22)
    axes.invert_yaxis()
    return figure


def sparsity(header: Header) -> Figure | None:
    matrix = header.matrix
    if not matrix["nnz"]:
        return None
    figure, axes = _axes(3.6, xlabel="column", ylabel="row")
    density = np.ma.masked_equal(matrix["density"], 0)
    extent = (0, matrix["columns"], matrix["rows"], 0)
    image = axes.imshow(
        density, "viridis_r", "log", aspect="auto", interpolation="none", extent=extent
    )
    figure.colorbar(image, label="nonzeros in a cell")
    axes.spines[["top", "right"]].set_visible(True)
    axes.locator_params(nbins=4)
    return figure


def row_lengths(header: Header) -> Figure | None:
    if not header.matrix["row_lengths"]:
        return None
    lengths, rows = np.transpose(header.matrix["row_lengths"])
    figure, axes = _axes(3.6, xlabel="nonzeros in a row", ylabel="rows", yscale="log")
    axes.vlines(lengths, 0.5, rows, color=ACCENT)
    if lengths.max() > 200:
        axes.set_xscale("symlog", linthresh=1)
        axes.set_xlim(left=0)
    return figure


def progress(log: Log) -> Figure | None:
    points, earlier = [], 0.0
    for run in log.forward_runs:
        points += [(earlier + t.elapsed, t.seconds * 1e6) for t in run.trials if t.seconds]
        earlier += max((trial.elapsed for trial in run.trials), default=0.0)
    if not points:
        return None
    elapsed, times = np.transpose(points)
    figure, axes = _axes(xlabel="seconds of search", ylabel="microseconds", yscale="log")
    axes.plot(elapsed, times, ".", color=FAINT, label="trial")
    axes.step(elapsed, np.minimum.accumulate(times), color=ACCENT, where="post", label="best")
    _plain_numbers(axes.yaxis)
    axes.legend(frameon=False)
    return figure


def contenders(entry: Entry) -> list[Figure]:
    """The time, then the bytes, of the presets and the baseline beside the winner's."""
    result, matrix, tried = entry.log.result, entry.matrix, entry.presets
    if result is None:
        return []
    known = {"winner": result.seconds, result.baseline: result.baseline_seconds}
    known |= {name: trial.seconds for name, trial in tried.items()}
    timed = ((name, seconds) for name, seconds in known.items() if seconds)
    times = dict(sorted(timed, key=lambda item: item[1]))
    csr = np.dtype(matrix["dtype"]).itemsize + 4 + 4 * matrix["rows"] / max(matrix["nnz"], 1)
    sizes = {"winner": result.bytes_per_nonzero, result.baseline: csr}
    sizes |= {name: trial.bytes_per_nonzero or 0.0 for name, trial in tried.items()}
    relative = {name: seconds / result.seconds for name, seconds in times.items()}
    return [
        bars(relative, [*map(format_seconds, times.values())], "times the winner's time", "winner"),
        bars(
            {name: sizes[name] for name in times},
            [f"{sizes[name]:.1f}" for name in times],
            "bytes a nonzero",
            "winner",
        ),
    ]


def importance(log: Log) -> Figure | None:
    import optuna

    if len({trial.seconds for trial in log.trials} - {None}) < 5:
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        shares = dict(list(optuna.importance.get_param_importances(log.to_study()).items())[:9])
    return bars(shares, [f"{share:.0%}" for share in shares.values()], "share of importance")


def _against_size(
    series: Mapping[str, Sequence[tuple[Entry, float | None]]], label: str, first_style: int = 0
) -> Figure | None:
    """A ratio for each matrix, with a colour and a marker for each series."""
    figure, axes = _axes(4, xlabel="nonzeros", ylabel=label, xscale="log", yscale="log")
    lines = {}
    for at, (name, pairs) in enumerate(series.items(), start=first_style):
        points = [(max(entry.matrix["nnz"], 1), ratio) for entry, ratio in pairs if ratio]
        if points:
            marker, colour = MARKERS[at % len(MARKERS)], COLOURS[at % len(COLOURS)]
            (lines[name],) = axes.plot(*np.transpose(points), marker, color=colour, alpha=0.8)
    if not lines:
        return None
    axes.axhline(1, color=FAINT, zorder=0)
    _plain_numbers(axes.yaxis)
    _legend(axes, lines)
    return figure


def speedups(entries: Sequence[Entry]) -> Figure | None:
    series = {
        "over the baseline": [(entry, entry.summary.speedup) for entry in entries],
        "over the best preset": [(entry, entry.preset_speedup) for entry in entries],
    }
    return _against_size(series, "speed-up")


def ratios(comparison: Comparison) -> Figure | None:
    series = {
        run: [(m[run], comparison.ratio(m, run)) for m in comparison.matches if run in m]
        for run in list(comparison.runs)[1:]
    }
    return _against_size(series, "time over the first run's", first_style=1)


def profile(comparison: Comparison) -> Figure | None:
    factors = comparison.profile()
    finite = [factor for listed in factors.values() for factor in listed if factor < math.inf]
    if not finite:
        return None
    end = 1.05 * max(finite)
    figure, axes = _axes(4, xlabel="factor of the fastest run's time", xscale="log")
    styles, lines = zip(itertools.cycle(COLOURS), itertools.cycle(DASHES)), {}
    for (run, listed), (colour, dashes) in zip(factors.items(), styles, strict=False):
        steps = np.unique([1.0, *finite, end])
        shares = np.searchsorted(listed, steps, side="right") / len(listed)
        (lines[run],) = axes.step(steps, shares, where="post", color=colour, linestyle=dashes)
    axes.set(xlim=(1, end), ylim=(0, 1.03), ylabel="matrices")
    axes.yaxis.set_major_formatter("{x:.0%}")
    _plain_numbers(axes.xaxis)
    _legend(axes, lines)
    return figure


def winning_strategies(entries: Sequence[Entry]) -> Figure | None:
    plans = (entry.log.result.plan for entry in entries if entry.log.result)
    wins = Counter(name for plan in plans for name in sorted(plan.names - {"input", "compress"}))
    counts = dict(wins.most_common())
    return bars(counts, [*map(str, counts.values())], "winning plans") if wins else None

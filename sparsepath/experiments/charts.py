"""The report's figures. None holds a user's text, which stays in the page's own escaped HTML."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from sparsepath.experiments.summary import Summary
from sparsepath.graph import presets
from sparsepath.graph.drawing import ACCENT, FAINT, INK, new_figure
from sparsepath.tuner.log import Log
from sparsepath.tuner.records import Header, format_seconds

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

WIDTH = 4.8


def _axes(height: float = 3.2, **settings: str) -> tuple["Figure", "Axes"]:
    figure = new_figure(WIDTH, height)
    axes = figure.add_subplot()
    axes.set(**settings)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _plain_numbers(axes: "Axes") -> None:
    """Label a logarithmic y axis 1, 2, 5, 10 instead of with powers."""
    from matplotlib import ticker

    axes.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter("{x:,g}")
    axes.yaxis.set_minor_formatter(ticker.NullFormatter())


def bars(
    values: Mapping[str, float], texts: Sequence[str], label: str, marked: str = ""
) -> "Figure":
    figure, axes = _axes(0.7 + 0.28 * len(values), xlabel=label)
    colours = [ACCENT if name == marked or not marked else FAINT for name in values]
    drawn = axes.barh(range(len(values)), list(values.values()), color=colours)
    axes.set_yticks(range(len(values)), list(values), parse_math=False)
    axes.bar_label(drawn, list(texts), padding=3, color=INK)
    axes.margins(x=0.22)
    axes.invert_yaxis()
    return figure


def sparsity(header: Header) -> "Figure | None":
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


def row_lengths(header: Header) -> "Figure | None":
    if not header.matrix["row_lengths"]:
        return None
    lengths, rows = np.transpose(header.matrix["row_lengths"])
    figure, axes = _axes(3.6, xlabel="nonzeros in a row", ylabel="rows", yscale="log")
    axes.vlines(lengths, 0.5, rows, color=ACCENT)
    if lengths.max() > 200:
        axes.set_xscale("symlog", linthresh=1)
        axes.set_xlim(left=0)
    return figure


def progress(log: Log) -> "Figure | None":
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
    _plain_numbers(axes)
    axes.legend(frameon=False)
    return figure


def contenders(log: Log) -> list["Figure"]:
    """The time, then the bytes, of the presets and the baseline beside the winner's."""
    result, header = log.result, log.header
    if result is None or header is None:
        return []
    names = {plan: name for name, plan in presets(result.plan.dtype).items()}
    tried = {names[t.plan]: t for t in log.trials if t.plan in names and t.seconds}
    times = {"winner": result.seconds, result.baseline: result.baseline_seconds}
    times |= {name: trial.seconds or 0.0 for name, trial in tried.items()}
    times = dict(sorted(times.items(), key=lambda item: item[1]))
    matrix = header.matrix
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


def importance(log: Log) -> "Figure | None":
    import optuna

    if len({trial.seconds for trial in log.trials} - {None}) < 5:
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        shares = dict(list(optuna.importance.get_param_importances(log.to_study()).items())[:9])
    return bars(shares, [f"{share:.0%}" for share in shares.values()], "share of importance")


def speedups(summaries: Sequence[Summary]) -> "Figure | None":
    points = [(max(row.nnz or 0, 1), row.speedup) for row in summaries if row.speedup]
    if not points:
        return None
    figure, axes = _axes(4, xlabel="nonzeros", ylabel="speed-up", xscale="log", yscale="log")
    axes.plot(*np.transpose(points), "o", color=ACCENT, alpha=0.8)
    axes.axhline(1, color=FAINT)
    _plain_numbers(axes)
    return figure


def winning_strategies(logs: Sequence[Log]) -> "Figure | None":
    plans = (log.result.plan for log in logs if log.result)
    wins = Counter(name for plan in plans for name in sorted(plan.names - {"input", "compress"}))
    counts = dict(wins.most_common())
    return bars(counts, [*map(str, counts.values())], "winning plans") if wins else None

"""Results as Markdown tables and a chart."""

import statistics

from sparsepath.graph.drawing import ACCENT, FAINT, INK, new_figure
from sparsepath.tuner.records import format_seconds

SETS = {
    "real": "real set",
    "large": "large set",
    "shuffled": "meshes numbered at random",
    "scattered": "columns drawn at random",
}


def markdown(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def products(rows):
    rivals = list(rows[0]["over"])
    header = ["Matrix", "Nonzeros", "Ours", "Bytes a nonzero", "Best peer"]
    lines = [
        [
            row["matrix"] + "†" * row["few_values"],
            f"{row['nnz']:,}",
            format_seconds(row["seconds"]),
            f"{row['bytes_per_nonzero']:.1f}",
            row["best_peer"],
            *(f"{row['over'][rival]:.2f}x" for rival in rivals),
        ]
        for row in rows
    ]
    many_valued = [row for row in rows if not row["few_values"]]
    for label, some in (("**Mean**", rows), ("Mean without †", many_valued)):
        if some and (some is rows or len(some) < len(rows)):
            lines.append([label, *[""] * 4, *(f"{_mean(some, rival):.2f}x" for rival in rivals)])
    return markdown(header + [f"Over {rival}" for rival in rivals], lines)


def tolerances(rows):
    names = list(rows[0])[2:]
    lines = [[r["matrix"], f"{r['nnz']:,}", *(f"{r[name]:.2f}x" for name in names)] for r in rows]
    means = (statistics.geometric_mean(row[name] for row in rows) for name in names)
    lines.append(["**Mean**", "", *(f"{mean:.2f}x" for mean in means)])
    return markdown(["Matrix", "Nonzeros", *names], lines)


def costs(rows):
    return markdown(["Figure", "Measured"], ([what, f"{figure:.3g}"] for what, figure in rows))


def library(rows):
    def over(row, peer):
        return "" if row[peer] is None else f"{row[peer] / row['ours']:.2g}x"

    lines = (
        [
            r["size"],
            r["feature"],
            format_seconds(r["ours"]),
            over(r, "SciPy"),
            over(r, "MKL"),
            r.get("note", ""),
        ]
        for r in rows
    )
    return markdown(["Input", "Feature", "Ours", "Over SciPy", "Over MKL", "Note"], lines)


def _mean(rows, rival="the best peer"):
    return statistics.geometric_mean(row["over"][rival] for row in rows)


def chart(results, path):
    sets = {SETS[name]: results[name] for name in ("real", "large") if name in results}
    figure = new_figure(9, 3.9)
    widths = [len(rows) for rows in sets.values()]
    panels = figure.subplots(1, len(sets), sharey=True, width_ratios=widths, squeeze=False)[0]
    for axes, (title, rows) in zip(panels, sets.items(), strict=True):
        rows = sorted(rows, key=lambda row: row["over"]["the best peer"])
        for few, colour, label in ((False, ACCENT, "over 300"), (True, FAINT, "at most 300")):
            bars = {
                at: r["over"]["the best peer"]
                for at, r in enumerate(rows)
                if r["few_values"] == few
            }
            axes.bar(bars.keys(), bars.values(), color=colour, label=f"{label} distinct values")
        names = [row["matrix"] for row in rows]
        axes.set_xticks(range(len(rows)), names, rotation=55, ha="right", size=8, parse_math=False)
        axes.axhline(1, color=INK, linewidth=0.8)
        axes.set_title(f"{title}: {_mean(rows):.2f}x", size=10)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("speed over the best peer")
    panels[0].legend(frameon=False, loc="upper left")
    figure.savefig(path, dpi=110)

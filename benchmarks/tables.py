"""Results as Markdown tables and a chart, and each target beside its measured figure."""

import statistics

from sparsepath.graph.drawing import ACCENT, FAINT, INK, new_figure
from sparsepath.tuner.records import format_seconds

SETS = {"real": "real set", "large": "large set", "unseen": "other sizes and seeds"}
SEARCHES = ("default", "budget=0", "Optuna alone", "random")


def markdown(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def products(rows, device):
    others = list(rows[0]["others"])
    usual = "SciPy" if device == "cpu" else "CSR"
    header = ["Matrix", "Nonzeros", "Ours", "Best peer", "Over it", f"Over {usual}"]
    header += ["Bytes a nonzero", "Share of limit", "Trials", "Peer's set-up", *others]
    lines = (
        [
            row["matrix"] + "†" * row["few_values"],
            f"{row['nnz']:,}",
            format_seconds(row["seconds"]),
            row["best_peer"],
            f"{row['over_best']:.2f}x",
            f"{row['over_usual']:.1f}x",
            f"{row['bytes_per_nonzero']:.1f}",
            f"{row['share_of_limit']:.0%}",
            row["trials"],
            format_seconds(row["peer_setup_seconds"]),
            *(format_seconds(row["others"][name]) for name in others),
        ]
        for row in rows
    )
    return markdown(header, lines)


def searches(rows):
    shares = {name: [row[name] for row in rows] for name in SEARCHES}
    lines = ([n, f"{statistics.geometric_mean(s):.0%}", f"{min(s):.0%}"] for n, s in shares.items())
    return markdown(["Search", "Share of the long search's speed", "Worst matrix"], lines)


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


def _mean(rows, key="over_best", keep=lambda row: True):
    values = [row[key] for row in rows if keep(row)]
    return statistics.geometric_mean(values) if values else None


def _targets(results, device):
    """(what, ">=" or "<=", target or None, measured or None)"""
    real, large, unseen = (results.get(name, []) for name in SETS)
    cpu, everything = device == "cpu", real + large + unseen
    for name, rows in zip(SETS.values(), (real, large, unseen), strict=True):
        yield (
            f"{name}, over the best peer",
            ">=",
            2.0 if cpu else 1.6 if rows is real else 1.8,
            _mean(rows),
        )
        many = _mean(rows, keep=lambda row: not row["few_values"])
        yield f"{name}, over 300 distinct values", ">=", 1.7 if cpu and rows is real else None, many
        yield (
            f"{name}, few distinct values",
            ">=",
            None,
            _mean(rows, keep=lambda r: r["few_values"]),
        )
    if cpu:
        yield "real set, over SciPy", ">=", 3.5, _mean(real, "over_usual")
    else:
        yield "real set, over cuSPARSE's CSR", ">=", 2.2, _mean(real, "over_usual")
        yield "large set, over cuSPARSE's CSR", ">=", 2.0, _mean(large, "over_usual")
        yield (
            "large set, fewest candidates",
            ">=",
            30,
            min((r["trials"] for r in large), default=None),
        )
    yield "worst matrix", ">=", 0.95, min((r["over_best"] for r in everything), default=None)
    largest = max((row["over_csr_bytes"] for row in everything), default=None)
    yield "largest layout, over the CSR arrays", "<=", 1.5, largest
    yield (
        "speed after 5 s, over that after 60 s",
        ">=",
        0.95,
        _mean(results.get("search", []), "default"),
    )
    yield "the same for budget=0", ">=", 0.8, _mean(results.get("search", []), "budget=0")
    costs = dict(results.get("costs", []))
    for what, sign, target, key in (
        ("candidates a second, 500,000 nonzeros", ">=", 15, "candidates_a_second"),
        ("slowest large build, in SciPy products", "<=", 40, "build_in_products"),
        ("op @ x on 9 rows, over SciPy", ">=", 1, "tiny_call"),
        ("peak memory, over the CSR arrays", "<=", 5, "peak_memory"),
        ("the same at ten times the size", "<=", 5, "peak_memory_huge"),
        ("seconds to the first trial", "<=", 2, "start_up"),
        ("the same after installing", "<=", 20, "first_start_up"),
        ("real set with a core taken, over SciPy", ">=", 1, "busy_core_mean"),
        ("the same, worst matrix", ">=", 1, "busy_core_worst"),
    )[: None if cpu else 0]:
        yield what, sign, target, costs.get(key)


def targets(results, device):
    lines = []
    for what, sign, target, measured in _targets(results, device):
        if target is None:
            lines += [[what, "", f"{measured:.2f}", ""]] if measured else []
        elif measured is None:
            lines.append([what, f"{sign} {target}", "not run", ""])
        else:
            met = measured >= target if sign == ">=" else measured <= target
            lines.append([what, f"{sign} {target}", f"{measured:.2f}", "yes" if met else "**no**"])
    return markdown(["Figure", "Target", "Measured", "Met"], lines)


def chart(results, path):
    sets = {SETS[name]: results[name] for name in ("real", "large") if name in results}
    figure = new_figure(9, 3.9)
    widths = [len(rows) for rows in sets.values()]
    panels = figure.subplots(1, len(sets), sharey=True, width_ratios=widths, squeeze=False)[0]
    for axes, (title, rows) in zip(panels, sets.items(), strict=True):
        rows = sorted(rows, key=lambda row: row["over_best"])
        for few, colour, label in ((False, ACCENT, "over 300"), (True, FAINT, "at most 300")):
            bars = {at: r["over_best"] for at, r in enumerate(rows) if r["few_values"] == few}
            axes.bar(bars.keys(), bars.values(), color=colour, label=f"{label} distinct values")
        names = [row["matrix"] for row in rows]
        axes.set_xticks(range(len(rows)), names, rotation=55, ha="right", size=8, parse_math=False)
        axes.axhline(1, color=INK, linewidth=0.8)
        axes.set_title(f"{title}: {_mean(rows):.2f}x", size=10)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("speed over the best peer")
    panels[0].legend(frameon=False, loc="upper left")
    figure.savefig(path, dpi=110)

"""The strategy graph or a plan, as text, DOT or a matplotlib figure."""

import io
import itertools
import json
import textwrap
import warnings
from typing import TYPE_CHECKING, Any

import networkx as nx

from sparsepath.graph.plan import Plan
from sparsepath.graph.successions import strategy_graph

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ACCENT, INK, FAINT = "#0b6bcb", "#1f2933", "#b8c0c8"


def graph_text() -> str:
    graph, paragraphs = strategy_graph(), []
    for name, node in graph.nodes(data=True):
        successors = ", ".join([*graph[name], *["(end)"] * node["final"]])
        lines = textwrap.fill(successors, 96, initial_indent="  -> ", subsequent_indent="     ")
        paragraphs.append(f"{name}\n{lines}")
    return "\n".join(paragraphs)


def plan_tree(plan: Plan) -> nx.DiGraph:
    """Nodes have a `label`, and a `place` as (column, row)."""
    tree, middle = nx.DiGraph(), (len(plan.bands) - 1) / 2
    columns = [(middle, 0, plan.trunk)]
    columns += [(at, len(plan.trunk), path) for at, path in enumerate(plan.bands)]
    for branch, (column, top, path) in enumerate(columns):
        names = [f"{branch}.{node.name}" for node in path]
        for row, (name, node) in enumerate(zip(names, path, strict=True)):
            arguments = ", ".join(f"{key}={value}" for key, value in node.parameters.items())
            heading = plan.band_label(branch - 1) + ":" if branch and middle and not row else ""
            label = "\n".join(filter(None, (heading, node.name, arguments)))
            tree.add_node(name, label=label, place=(column, top + row), marked=True)
        nx.add_path(tree, ["0.compress"] * bool(branch) + names, marked=True)
    return tree


def staged_graph(marked: Plan | None = None) -> nx.DiGraph:
    """The strategy graph with a row for each stage, and without edges that only skip a stage."""
    graph = strategy_graph()
    drawn = nx.transitive_reduction(graph)
    stages = itertools.groupby(graph, key=lambda name: graph.nodes[name]["stage"])
    for row, (_, group) in enumerate(stages):
        names = list(group)
        for at, name in enumerate(names):
            drawn.add_node(name, label=name, place=(at - (len(names) - 1) / 2, row))
    for path in marked.bands if marked else ():
        names = [node.name for node in (marked.trunk if marked else ()) + path]
        drawn.add_nodes_from(names, marked=True)
        nx.add_path(drawn, names, marked=True)
    return drawn


def dot(graph: nx.DiGraph) -> str:
    """A JSON string is a valid quoted name in DOT."""
    labels = graph.nodes(data="label")
    nodes = (f"  {json.dumps(name)} [label={json.dumps(label or name)}];" for name, label in labels)
    edges = (f"  {json.dumps(before)} -> {json.dumps(after)};" for before, after in graph.edges)
    return "\n".join(["digraph sparsepath {", "  node [shape=box];", *nodes, *edges, "}", ""])


def new_figure(width: float, height: float) -> Figure:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise ImportError('pictures need the extra "sparsepath[report]"') from None
    return Figure(figsize=(width, height), layout="constrained")


def image_bytes(figure: Figure, suffix: str) -> bytes:
    """The figure as an "svg" or "png" file. An SVG holds text, which its viewer has fonts for."""
    import matplotlib

    image = io.BytesIO()
    metadata = dict.fromkeys(("Date", "Type")) if suffix == "svg" else None
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        if suffix == "svg":
            warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(image, format=suffix, dpi=150, metadata=metadata)
    return image.getvalue()


def draw(graph: nx.DiGraph) -> Figure:
    places = nx.get_node_attributes(graph, "place")
    columns, rows = zip(*places.values(), strict=True)
    labels = [label.splitlines() for _, label in graph.nodes(data="label")]
    cell_width = 0.068 * max(len(line) for label in labels for line in label) + 0.25
    cell_height = 0.26 + 0.16 * max(map(len, labels))
    figure = new_figure(
        cell_width * (max(columns) - min(columns) + 1), cell_height * (max(rows) + 1)
    )
    axes = figure.add_subplot(xlim=(min(columns) - 0.5, max(columns) + 0.5))
    axes.set_ylim(max(rows) + 0.5, -0.5)
    axes.set_axis_off()
    boxes = {}
    for name, node in graph.nodes(data=True):
        marked = node.get("marked")
        box = {
            "boxstyle": "round",
            "fc": ACCENT if marked else "white",
            "ec": ACCENT if marked else FAINT,
        }
        style: dict[str, Any] = {
            "color": "white" if marked else INK,
            "size": 8,
            "ha": "center",
            "va": "center",
        }
        boxes[name] = axes.annotate(
            node["label"], places[name], bbox=box, parse_math=False, **style
        )
    for before, after, marked in graph.edges(data="marked"):
        skipped = places[after][1] - places[before][1] - 1
        arrow = {
            "arrowstyle": "-|>",
            "color": ACCENT if marked else FAINT,
            "linewidth": 1.6 if marked else 0.6,
            "mutation_scale": 8,
            "connectionstyle": f"arc3,rad={1.9 / (skipped + 1) if skipped else 0}",
        }
        if marked:  # Drawn over the boxes, so it must stop at their edges.
            ends = (boxes[name].get_bbox_patch() for name in (before, after))
            arrow.update(zip(("patchA", "patchB"), ends, strict=True))
        else:
            arrow["arrowstyle"] = "-"
        axes.annotate(
            "", places[after], places[before], arrowprops=arrow, zorder=4 if marked else 1
        )
    return figure

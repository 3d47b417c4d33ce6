"""The graph of legal successions, and plans as paths through it."""

from sparsepath.graph.plan import Plan
from sparsepath.graph.presets import presets
from sparsepath.graph.successions import strategy_graph

__all__ = ["Plan", "presets", "strategy_graph"]

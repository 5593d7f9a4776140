"""A Graphviz picture of a graph."""

from typing import Any

from .. import _core
from ..graph import Graph
from ..node import FilterNode
from .text import printable

MAX_NOTEBOOK_NODES = 1000
"""Graphviz takes long over more, which showing a value must not."""


def picture(graph: Graph, *shapes: Any) -> Any:
    """A `graphviz.Digraph` of the nodes. Given the sources' shapes, each filter also shows its own."""
    try:
        import graphviz
    except ImportError:
        raise ImportError("a picture needs the graphviz package: pip install 'mpsnn[plot]'") from None

    sizes = {}
    if shapes:
        reports = _core.report_filters(graph._core, graph._shapes(shapes))
        sizes = {node: str(report.shape) for node, report in zip(graph.nodes, reports, strict=True)}
    drawing = graphviz.Digraph(
        node_attr={"fontname": "Helvetica", "fontsize": "11", "shape": "box", "style": "rounded"}
    )
    ids, results = {node: str(index) for index, node in enumerate([*graph.sources, *graph.nodes])}, set(graph.results)
    for node, name in ids.items():
        lines = (
            [node.label, node.kind, sizes.get(node, "")] if isinstance(node, FilterNode) else [node.label or "source"]
        )
        # Graphviz gives a meaning to backslashes, to entities, and to a label between angle brackets.
        escaped = (graphviz.escape(printable(line)).replace("&", "&amp;") for line in lines if line)
        outline = {
            "shape": None if isinstance(node, FilterNode) else "ellipse",
            "penwidth": "2" if node in results else None,
        }
        drawing.node(name, graphviz.nohtml(r"\n".join(escaped)), **outline)
        drawing.edges((ids[source], name) for source in getattr(node, "sources", ()))
    return drawing


def notebook_svg(graph: Graph) -> str | None:
    """None leaves a notebook to show the graph's repr: for a very large graph, or where Graphviz is missing."""
    if len(graph._core.nodes()) > MAX_NOTEBOOK_NODES:
        return None
    try:
        from graphviz import ExecutableNotFound
    except ImportError:
        return None
    try:
        return str(picture(graph).pipe(format="svg", encoding="utf-8"))
    except ExecutableNotFound:
        return None

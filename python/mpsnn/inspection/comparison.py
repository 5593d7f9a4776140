"""Finds the node at which two devices or formats part ways."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _core
from .._arrays import Array, as_source
from .._errors import wrong_type
from ..graph import Graph
from ..node import ImageNode
from .text import names_of, table

TOLERANCES = {"float32": 1e-4, "float16": 2e-2, "bfloat16": 1e-1}
MAX_ELEMENTS_AT_ONCE = 2**27


@dataclass(frozen=True)
class Difference:
    """How one image of the second graph differs from that of the first."""

    node: ImageNode
    """The first graph's node."""
    name: str
    largest: float
    """The largest finite magnitude in the first graph's image."""
    absolute_error: float
    """The largest difference between finite elements."""
    overflows: int
    """How many elements are infinite or NaN in one graph, and not the same in the other."""

    @property
    def relative_error(self) -> float:
        """`absolute_error / largest`."""
        return self.absolute_error / self.largest if self.largest else math.inf if self.absolute_error else 0

    def exceeds(self, tolerance: float) -> bool:
        return self.overflows > 0 or self.relative_error > tolerance


@dataclass(frozen=True, repr=False)
class Comparison:
    """It prints as a table."""

    nodes: list[Difference]
    """Each filter, stored by itself and so not fused with the next."""
    results: list[Difference]
    """The results of the two graphs as they really run."""
    tolerance: float

    @property
    def first_failure(self) -> Difference | None:
        """The first node that overflows or diverges, or else the first such result."""
        return next((row for row in [*self.nodes, *self.results] if row.exceeds(self.tolerance)), None)

    def __repr__(self) -> str:
        def verdict(row: Difference) -> str:
            return f"{row.overflows} overflow" if row.overflows else "diverges" if row.exceeds(self.tolerance) else ""

        rows = []
        for row in [*self.nodes, *self.results]:
            numbers = (f"{number:.3g}" for number in (row.largest, row.absolute_error, row.relative_error))
            rows.append((row.name, getattr(row.node, "kind", "Source"), *numbers, verdict(row)))
        first = self.first_failure
        ending = f"all agree to {self.tolerance:g}"
        if first:
            ending = f"the first to {'overflow' if first.overflows else 'diverge'} is {first.name}"
        return table(("node", "kind", "largest", "error", "relative", ""), "<<>>><", rows, ending)


def compare(graph_a: Graph, graph_b: Graph, *sources: Any, tolerance: float | None = None) -> Comparison:
    """The error at each node between two graphs of one network, such as a graph and its `copy(format="float16")`.

    A node diverges when its error, relative to its largest value in `graph_a`, is above `tolerance`. By default that
    follows the coarser format: 1e-4 for float32, 0.02 for float16 and 0.1 for bfloat16.
    """
    for graph in (graph_a, graph_b):
        if not isinstance(graph, Graph):
            raise wrong_type("each of the first two arguments", "a Graph", graph)
    if _wiring(graph_a) != _wiring(graph_b):
        raise ValueError("the two graphs must have the same kinds of node, connected alike; make one with copy()")
    if tolerance is None:
        tolerance = max(TOLERANCES[graph.options["format"]] for graph in (graph_a, graph_b))
    arrays, nodes = graph_a._ordered(sources), graph_a.nodes
    names = names_of(nodes)
    result_names = [f"result {index}" for index in range(len(graph_a.results))]
    results = list(
        map(_difference, graph_a.results, result_names, graph_a._core.run(arrays), graph_b._core.run(arrays))
    )

    # A copy's nodes are as they were when its graph was made.
    copies = graph_a.copy(), graph_b.copy()
    rows: list[Difference] = []
    layouts = [source.attributes["layout"] for source in graph_a.sources]
    shapes = [as_source(array, "a source", layout, "").shape for array, layout in zip(arrays, layouts, strict=True)]
    for part in _parts(_core.report_filters(graph_a._core, shapes)):
        images = (Graph(copy.nodes[part], sources=copy.sources, **copy.options)(*arrays) for copy in copies)
        rows += map(_difference, nodes[part], map(names.__getitem__, nodes[part]), *images)
    return Comparison(rows, results, tolerance)


def _wiring(graph: Graph) -> list[object]:
    positions = {node: index for index, node in enumerate([*graph.sources, *graph.nodes])}
    filters = [(node.kind, [positions[source] for source in node.sources]) for node in graph.nodes]
    return [len(graph.sources), filters, [positions[result] for result in graph.results]]


def _parts(reports: Sequence[_core.NodeReport]) -> Iterator[slice]:
    """Runs of filters whose images fit in memory together."""
    start = elements = 0
    for index, report in enumerate(reports):
        elements += math.prod(report.shape)
        if elements > MAX_ELEMENTS_AT_ONCE or index == len(reports) - 1:
            yield slice(start, index + 1)
            start, elements = index + 1, 0


def _difference(node: ImageNode, name: str, first: Array, second: Array) -> Difference:
    if first.shape != second.shape:
        raise ValueError(f"{name} has the shape {first.shape} in one graph, and {second.shape} in the other")
    a, b = (image / np.iinfo(image.dtype).max if image.dtype.kind == "u" else image for image in (first, second))
    finite = np.isfinite(a) & np.isfinite(b)
    overflows = np.count_nonzero(~finite & (a != b) & ~(np.isnan(a) & np.isnan(b)))
    error = np.abs(np.subtract(a[finite], b[finite], dtype=np.float64)).max(initial=0)
    return Difference(node, name, float(np.abs(a[np.isfinite(a)]).max(initial=0)), float(error), int(overflows))

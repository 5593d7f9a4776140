"""What a graph's nodes resolve to, and what its steps cost."""

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from .. import _core
from .._calling import Step, as_steps
from ..graph import Graph
from ..node import FilterNode, ImageNode
from ..parameter import Parameter
from .text import names_of, table


@dataclass(frozen=True)
class NodeSummary:
    node: FilterNode
    name: str
    shape: tuple[int, ...]
    """As the node computes it: NHWC for images."""
    padding: tuple[tuple[int, int], ...] | None
    """((top, bottom), (left, right)) that its windows reach beyond the source; negative where pixels go unread."""
    parameters: int
    operations: float
    steps: tuple[int, ...]
    """The steps that compute it. There is none for a node that is folded away, or only renames its source."""


@dataclass(frozen=True, repr=False)
class Summary:
    """A graph at one size. It prints as a table."""

    nodes: list[NodeSummary]
    steps: list[Step]
    parameters: int
    """Weights and statistics, with shared ones counted once."""

    @property
    def operations(self) -> float:
        return sum(row.operations for row in self.nodes)

    def __repr__(self) -> str:
        def fusion(row: NodeSummary) -> str:
            kinds = [f"{index}: {self.steps[index].kind}" for index in row.steps]
            return ", ".join(kinds if len(kinds) <= 2 else map(str, row.steps))

        rows = (
            (
                row.name,
                row.node.kind,
                row.shape,
                row.padding or "",
                f"{row.parameters:,}",
                f"{row.operations:,.0f}",
                fusion(row),
            )
            for row in self.nodes
        )
        totals = f"parameters: {self.parameters:,}, operations: {self.operations:,.0f}"
        header = ("node", "kind", "shape", "padding", "parameters", "operations", "runs in step")
        return table(header, "<<<<>><", rows, f"nodes: {len(self.nodes)}, steps: {len(self.steps)}, {totals}")


def summary(graph: Graph, *shapes: Any) -> Summary:
    """Each node's shape, resolved padding, parameters and operations, and the step that it is fused into."""
    reports = _core.report_filters(graph._core, graph._shapes(shapes))
    steps, counted = graph.steps(*shapes), set(graph.parameters)
    steps_of: dict[ImageNode, list[int]] = {}
    for index, step in enumerate(steps):
        for node in step.nodes:
            steps_of.setdefault(node, []).append(index)

    names, rows = names_of(graph.nodes), []
    for node, report in zip(graph.nodes, reports, strict=True):
        padding = tuple((axis.before, axis.after) for axis in report.window) if report.window else None
        own = _elements(counted.intersection(node.parameters.values()))
        serving = tuple(steps_of.get(node, ()))
        rows.append(NodeSummary(node, names[node], report.shape, padding, own, report.operations, serving))
    return Summary(rows, steps, _elements(counted))


def _elements(parameters: Iterable[Parameter]) -> int:
    return sum(math.prod(parameter.shape) for parameter in parameters)


@dataclass(frozen=True, repr=False)
class Profile:
    """A graph's steps with their times. It prints as a table."""

    steps: list[Step]
    names: dict[ImageNode, str]

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)

    def __repr__(self) -> str:
        def rate(operations: float, seconds: float) -> str:
            return f"{operations / seconds / 1e9:.1f}" if operations and seconds else ""

        total, rows = self.seconds, []
        for index, step in enumerate(self.steps):
            times = (
                f"{step.seconds * 1e3:.3f}",
                f"{step.seconds / (total or 1):.1%}",
                rate(step.operations, step.seconds),
            )
            nodes = ", ".join(self.names[node] for node in step.nodes)
            rows.append((index, step.kind, step.algorithm, step.shape, *times, nodes))
        overall = rate(sum(step.operations for step in self.steps), total) or 0
        header = ("step", "kind", "algorithm", "shape", "ms", "share", "GFLOP/s", "nodes")
        return table(header, "><<<>>><", rows, f"{total * 1e3:.3f} ms, {overall} GFLOP/s")


def profile(graph: Graph, *sources: Any, repeats: int = 5) -> Profile:
    """The time of each step: its median over `repeats` runs, after one that warms the caches."""
    if repeats < 1:
        raise ValueError(f"repeats must be at least 1, got {repeats}")
    _, *runs = (graph._core.profile(graph._ordered(sources)) for _ in range(repeats + 1))
    steps = [
        replace(step, seconds=statistics.median(run[index].seconds for run in runs))
        for index, step in enumerate(as_steps(runs[0], graph._core.nodes()))
    ]
    return Profile(steps, names_of(graph.nodes))

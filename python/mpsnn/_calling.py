"""What graphs and trainers share: their options, their sources' order and their steps."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

from . import _core
from .enums import ChannelFormat, member
from .node import FilterNode, ImageNode, core_of, wrap, wrap_filter


class GraphOptions(TypedDict, total=False):
    """The keyword arguments of a Graph or a Trainer."""

    device: Literal["auto", "mps", "cuda", "cpu"] | str
    format: ChannelFormat | str
    """How computed images are stored: "float32" (the default), "float16" or "bfloat16". Sums stay float32."""
    threads: int | None
    """CPU threads. By default, the cores that this process may use."""
    training: bool
    """Turns on dropout and batch statistics in a Graph."""
    optimize: bool
    """False runs every step by itself, with no folding, fusion or Winograd."""
    verify: bool
    """False skips the MPS device's first check against the CPU."""


def core_options(options: Mapping[str, Any]) -> dict[str, Any]:
    if unknown := options.keys() - GraphOptions.__annotations__.keys():
        raise TypeError(f"unknown option {min(unknown)}; the options are {', '.join(GraphOptions.__annotations__)}")
    return {**options, "format": member(ChannelFormat, options.get("format", "float32"), "format")}


def core_nodes(nodes: ImageNode | Iterable[ImageNode] | None, role: str) -> list[_core.Node]:
    listed = [] if nodes is None else nodes if isinstance(nodes, Iterable) else [nodes]
    return [core_of(node, role) for node in listed]


class SourceOrder:
    """Puts the arguments of a call in the order that the core takes."""

    def __init__(self, core: _core.Graph | _core.Trainer) -> None:
        self._nodes = [wrap(source) for source in core.sources()]
        self._labels = core.source_labels()
        self._is_ordered = core.is_ordered()

    def arrange(self, arguments: Sequence[Any]) -> Sequence[Any]:
        if len(arguments) == 1 and isinstance(arguments[0], dict):
            return self._by_key(arguments[0])
        if not self._is_ordered:
            raise TypeError(
                f"pass the sources {self._labels} as one dict by label, or name their order with sources=[...]"
            )
        return arguments

    def _by_key(self, arrays: Mapping[object, Any]) -> list[Any]:
        found = {}
        for key, array in arrays.items():
            keys: Sequence[object] = self._nodes if isinstance(key, ImageNode) else self._labels
            if keys.count(key) != 1:
                raise ValueError(f"expected one source for the key {key!r}, found {keys.count(key)} in {self._labels}")
            found[keys.index(key)] = array
        if missing := [label for index, label in enumerate(self._labels) if index not in found]:
            raise ValueError(f"no array was given for the sources {missing}")
        return [found[index] for index in range(len(found))]


@dataclass(frozen=True)
class Step:
    """One step of a compiled graph."""

    kind: str
    """What it does, such as "convolution+add+relu"."""
    algorithm: str
    """How the device does it. May be empty."""
    nodes: tuple[FilterNode, ...]
    shape: tuple[int, ...]
    operations: float
    """Floating-point operations, with a convolution counted as direct."""
    seconds: float
    """Zero unless it was profiled."""


def as_steps(reports: Iterable[_core.StepReport], filters: Sequence[_core.Node]) -> list[Step]:
    return [
        Step(
            step.kind,
            step.algorithm,
            tuple(wrap_filter(filters[index]) for index in dict.fromkeys(step.nodes)),
            step.shape,
            step.operations,
            step.seconds,
        )
        for step in reports
    ]

"""Collects the nodes and initializers of an ONNX graph, and follows the order of each value's axes."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..._arrays import Array

Axes: TypeAlias = tuple[int, ...]
NCHW: Axes = (0, 3, 1, 2)
NHWC: Axes = (0, 1, 2, 3)


@dataclass(frozen=True, eq=False)
class Value:
    """A node's result. Transposes only change `axes`, so images stay NCHW from one convolution to the next."""

    data: str | Array
    """A tensor's name, or a constant."""
    axes: Axes
    """For each axis of the tensor, the axis of the node's result that it holds."""

    @property
    def rank(self) -> int:
        return len(self.axes)

    def position(self, axis: int) -> int:
        """Where the tensor holds an axis of the node's result."""
        return self.axes.index(range(self.rank)[axis])


class NeedsShapesError(ValueError):
    def __init__(self, what: str) -> None:
        super().__init__(f"{what}, unless to_onnx is given the sources' shapes")


class Builder:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self.scope = ""
        """What new tensors are named after."""
        self._node_counts: dict[str, int] = {}
        self._tensor_counts: dict[str, int] = {}
        self._arranged: dict[tuple[Value, Axes], str] = {}

    def unique(self, wanted: str, of_node: bool = False) -> str:
        """A name for a tensor or for a node. Each kind has its own set of names."""
        name, counts = wanted, self._node_counts if of_node else self._tensor_counts
        while name in counts:
            counts[wanted] += 1
            name = f"{wanted}#{counts[wanted]}"
        counts[name] = 1
        return name

    def __call__(self, op_type: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Adds a node. An input is a name, None, a float or an array of floats, or a list of integers."""
        output = output or self.unique(f"{self.scope}/{op_type}")
        name = self.unique(f"{self.scope}/{op_type}", of_node=True)
        self.nodes.append(helper.make_node(op_type, [*map(self._name, inputs)], [output], name, **attributes))
        return output

    def _name(self, operand: Any) -> str:
        if operand is None or isinstance(operand, str):
            return operand or ""
        array = np.asarray(operand, np.int64 if isinstance(operand, list) else np.float32)
        self.initializers.append(numpy_helper.from_array(array, self.unique(f"{self.scope}/constant")))
        return str(self.initializers[-1].name)

    def arranged(self, x: Value, axes: Axes) -> str:
        """The tensor with its axes in this order. One of lower rank first gains leading axes, as in broadcasting."""
        if (x, axes) not in self._arranged:
            added = len(axes) - x.rank
            held = [*range(added), *(axis + added for axis in x.axes)]
            permutation = [held.index(axis) for axis in axes]
            if not isinstance(x.data, str):
                name = self._name(np.expand_dims(x.data, tuple(range(added))).transpose(permutation))
            else:
                name = self("Unsqueeze", x.data, list(range(added))) if added else x.data
                name = name if held == list(axes) else self("Transpose", name, perm=permutation)
            self._arranged[x, axes] = name
        return self._arranged[x, axes]

    def stored(self, x: Value) -> str:
        return self.arranged(x, x.axes)

    def linear(self, x: str, a: float, b: float = 0) -> str:
        x = x if a == 1 else self("Mul", x, a)
        return x if b == 0 else self("Add", x, b)

    def sizes(self, expressions: Sequence[int | str], sources: Sequence[Value]) -> str | list[int]:
        """Integers from the core's size expressions, whose syntax is a part of Python's."""
        parts = [self._size(ast.parse(str(text).strip(), mode="eval").body, sources) for text in expressions]
        if all(isinstance(part, list) for part in parts):
            return [int(part[0]) for part in parts]
        return self("Concat", *parts, axis=0)

    def _size(self, tree: ast.expr, sources: Sequence[Value]) -> str | list[int]:
        match tree:
            case ast.Subscript(ast.Name(name), index):
                source = sources[int(name[1:])]
                axis = source.position(ast.literal_eval(index))
                return self("Shape", self.stored(source), start=axis, end=axis + 1)
            case ast.Call(ast.Name(name), operands):
                return self(name.title(), *(self._size(operand, sources) for operand in operands))
            case ast.BinOp(left, operation, right):
                x, y = self._size(left, sources), self._size(right, sources)
                if isinstance(operation, ast.Div):
                    # ONNX rounds toward zero, and the core down.
                    return self("Div", self("Sub", x, self("Mod", x, y)), y)
                return self(type(operation).__name__[:3], x, y)
        return [ast.literal_eval(tree)]


@dataclass(frozen=True)
class Site:
    """One filter, as the function that exports it sees it."""

    node: Any
    attributes: dict[str, Any]
    sources: list[Value]
    source_shapes: list[tuple[int, ...]] | None
    """None while the image sizes are open."""
    shape: tuple[int, ...] | None
    window: Any

    @property
    def x(self) -> Value:
        return self.sources[0]

    def parameter(self, name: str) -> Array | None:
        parameter = self.node.parameters.get(name)
        if parameter is not None and not parameter.has_value:
            raise NeedsShapesError("fresh weights that have no shape yet")
        return None if parameter is None else np.asarray(parameter)

    def source_channels(self, index: int = 0) -> int | None:
        channels: int | None = self.node.sources[index].channels
        return self.source_shapes[index][-1] if self.source_shapes else channels


Exporter: TypeAlias = Callable[[Builder, Site], Value]
_Function = TypeVar("_Function", bound=Exporter)
EXPORTERS: dict[str, Exporter] = {}


def exports(*kinds: str) -> Callable[[_Function], _Function]:
    """Registers an exporter. It refuses by raising ValueError with what it cannot do."""

    def register(function: _Function) -> _Function:
        EXPORTERS.update(dict.fromkeys(kinds, function))
        return function

    return register

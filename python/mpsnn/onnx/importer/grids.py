"""Evenly spaced indices. PyTorch writes a change of memory format as a Gather by these, which is only a reshape."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..._arrays import Array
from . import sizes
from .operator import Operator, Value
from .sizes import Size


@dataclass(frozen=True)
class Grid:
    """An array of integers that starts at 0 and rises evenly along each axis. It travels in an array of one object."""

    axes: tuple[tuple[Size, Size], ...]
    """The size and the step of each."""

    @classmethod
    def of(cls, value: Value | None) -> Grid | None:
        if not isinstance(value, np.ndarray) or not value.size:
            return None
        if value.dtype.kind != "i":
            return value.flat[0] if isinstance(value.flat[0], Grid) else None
        steps = [int(np.take(value, min(1, size - 1), axis).flat[0]) for axis, size in enumerate(value.shape)]
        even = sum(map(np.multiply, np.indices(value.shape, sparse=True), steps))
        return cls(tuple(zip(value.shape, steps, strict=True))) if np.array_equal(value, even) else None

    @property
    def shape(self) -> list[Size]:
        return [size for size, _ in self.axes]

    def counts_up_to(self, total: Size) -> bool:
        """Whether its elements are 0 to total - 1, in order."""
        shape = self.shape
        is_dense = all(
            size == 1 or step == sizes.product(shape[axis + 1 :]) for axis, (size, step) in enumerate(self.axes)
        )
        return is_dense and sizes.product(shape) == total

    def plus(self, other: Grid) -> Grid | None:
        rank = max(len(self.axes), len(other.axes))
        pairs = list(
            zip(*([(1, 0)] * (rank - len(grid.axes)) + list(grid.axes) for grid in (self, other)), strict=True)
        )
        if any(1 not in (first[0], second[0]) for first, second in pairs):
            return None
        return Grid(tuple(second if first[0] == 1 else first for first, second in pairs))


def concerns(op: Operator) -> bool:
    return op.type == "Range" or any(
        value is not None and value.dtype == object and Grid.of(value) for value in op.inputs
    )


def evaluate(op: Operator) -> Array:
    """Follows a Range of open length through the few operators that make a grid of it."""
    first, second = (Grid.of(value) for value in [*op.inputs, None][:2])
    result = None
    if op.type == "Range" and op.sizes(0, "a start") == [0] and op.sizes(2, "a step") == [1]:
        result = Grid(((op.sizes(1, "a limit")[0], 1),))
    elif op.type == "Add" and first and second:
        result = first.plus(second)
    elif op.type == "Mul" and first and op.inputs[1] is not None and not op.inputs[1].shape:
        result = Grid(tuple((size, sizes.multiply(step, *op.sizes(1, "a factor"))) for size, step in first.axes))
    elif op.type == "Unsqueeze" and first:
        axes, added = list(first.axes), op.setting(1, "axes")
        for axis in sorted(axis % (len(axes) + len(added)) for axis in added):
            axes.insert(axis, (1, 0))
        result = Grid(tuple(axes))
    if result is None:
        raise ValueError("a range of open length")
    return np.array(result, object)

"""Operators that move elements and compute nothing."""

import sys
from collections.abc import Mapping
from functools import reduce
from itertools import accumulate

import numpy as np

from ... import nodes
from . import sizes
from .elementwise import combined
from .grids import Grid
from .operator import Operator, converts
from .sizes import Size, Writer
from .tensor import Tensor, image_order, shared_order

_MAX_SLICES = 64


@converts("Identity", integers=True)
def identity(op: Operator) -> Tensor:
    return op.tensor()


@converts("Transpose", integers=True)
def transpose(op: Operator) -> Tensor:
    x = op.tensor()
    return x.transposed(op.get("perm", range(x.rank)[::-1]))


@converts("Reshape", integers=True)
def reshape(op: Operator) -> Tensor:
    x, copies = op.tensor(), not op.get("allowzero", 0)
    shape = op.sizes(1, "a shape")
    return x.reshaped([x.shape[x.axis(axis)] if size == 0 and copies else size for axis, size in enumerate(shape)])


@converts("Flatten", integers=True)
def flatten(op: Operator) -> Tensor:
    x, axis = op.tensor(), op.get("axis", 1)
    return x.reshaped([sizes.product(x.shape[:axis]), sizes.product(x.shape[axis:])])


@converts("Squeeze", integers=True)
def squeeze(op: Operator) -> Tensor:
    x, axes = op.tensor(), op.setting(1, "axes")
    if axes is None and not all(isinstance(size, int) for size in x.shape):
        raise ValueError("no axes over an open size, which leaves the rank open")
    units = [axis for axis, size in enumerate(x.shape) if size == 1]
    return x.squeezed(units if axes is None else [x.axis(axis) for axis in np.ravel(axes)])


@converts("Unsqueeze", integers=True)
def unsqueeze(op: Operator) -> Tensor:
    x, axes = op.tensor(), np.ravel(op.setting(1, "axes"))
    return x.unsqueezed([range(x.rank + len(axes))[axis] for axis in axes])


def _joined(parts: list[Tensor], axis: int) -> Tensor:
    if len(parts) == 1:
        return parts[0]
    if len({x.rank for x in parts}) > 1:
        raise ValueError("inputs of different ranks")
    by_axis = list(zip(*(x.shape for x in parts), strict=True))
    shape: list[Size | None] = [next((size for size in given if isinstance(size, int)), given[0]) for given in by_axis]
    total = reduce(sizes.add, by_axis[axis])
    shape[axis] = total if isinstance(total, int) else None
    order = shared_order(parts, [index for index, size in enumerate(shape) if size != 1])
    sources = [x.arranged(order) for x in parts]
    node = nodes.ConcatenationNode(sources, dense=True, axis=order.index(axis) - len(order))
    return Tensor.of(node, order, shape, parts[0].dtype)


@converts("Concat", integers=True)
def concatenation(op: Operator) -> Tensor:
    parts = [op.tensor(index) for index in range(len(op.inputs)) if 0 not in op.value(index).shape]
    return _joined(parts, parts[0].axis(op.get("axis")))


@converts("Tile", integers=True)
def tile(op: Operator) -> Tensor:
    x = op.tensor()
    for axis, count in enumerate(op.setting(1, "repeats")):
        if not 0 < count <= _MAX_SLICES:
            raise ValueError(f"{count} repeats; there can be 1 to {_MAX_SLICES}")
        x = _joined([x] * count, axis)
    return x


@converts("Expand")
def expand(op: Operator) -> Tensor:
    x, shape = op.tensor(), op.sizes(1, "a shape")
    x = x.unsqueezed(range(len(shape) - x.rank))
    for axis, size in enumerate(shape, x.rank - len(shape)):
        if size not in (1, x.shape[axis]):
            # Ones along this axis, whatever its size turns out to be.
            one = nodes.ConstantNode(np.ones(1))
            write = Writer(one, [1])
            after = [write(sizes.subtract(size, 1))]
            ones = nodes.PadNode(one, [0], after, edge_mode="constant", fill_value=1, sized_by=write.sized_by)
            line = Tensor.of(ones, (axis,), [size if index == axis else 1 for index in range(x.rank)])
            x = combined(nodes.MultiplicationNode, x, line)
    return x


def _sliced(x: Tensor, ranges: Mapping[int, tuple[Size, Size, int]]) -> Tensor:
    order, shape = x.order(ranges), list[Size | None](x.shape)
    source = x.arranged(order)
    write = Writer(source, x.shape_in(order))
    bounds = {}
    for axis, (start, stop, step) in ranges.items():
        size = shape[axis]
        if start == 0 and step == 1 and (stop == size or (isinstance(stop, int) and stop >= 2**31 - 1)):
            continue
        if isinstance(size, int) and isinstance(start, int) and isinstance(stop, int):
            # Going backwards, ONNX moves a start before the first element onto it, where Python finds nothing.
            start = max(start, -size)
            shape[axis] = len(range(size)[start:stop:step])
        else:
            shape[axis] = None
        bounds[order.index(axis)] = (write(start), write(stop), step)
    if not bounds:
        return x
    return Tensor.of(nodes.SliceNode(source, axes=bounds, sized_by=write.sized_by), order, shape, x.dtype)


@converts("Slice", integers=True)
def slice_(op: Operator) -> Tensor:
    x, starts, stops = op.tensor(), op.sizes(1, "starts"), op.sizes(2, "ends")
    axes, steps = op.setting(3, "axes", range(len(starts))), op.setting(4, "steps", [1] * len(starts))
    return _sliced(x, dict(zip(map(x.axis, axes), zip(starts, stops, steps, strict=True), strict=True)))


@converts("Split", integers=True)
def split(op: Operator) -> list[Tensor]:
    x = op.tensor()
    axis, count = x.axis(op.get("axis", 0)), op.get("num_outputs", op.output_count)
    parts = op.sizes(1, "split") or [sizes.floor_divide(sizes.add(x.shape[axis], count - 1), count)] * count
    edges = list(accumulate([0, *parts], sizes.add))
    return [_sliced(x, {axis: (edges[index], edges[index + 1], 1)}) for index in range(len(parts))]


@converts("Gather", integers=True)
def gather(op: Operator) -> Tensor:
    x = op.tensor()
    axis = x.axis(op.get("axis", 0))
    if (grid := Grid.of(op.inputs[1])) and grid.counts_up_to(x.shape[axis]):
        return x.reshaped([*x.shape[:axis], *grid.shape, *x.shape[axis + 1 :]])
    indices = op.constant(1, "indices")
    if not 0 < indices.size <= _MAX_SLICES:
        raise ValueError(f"{indices.size} indices; there can be 1 to {_MAX_SLICES}")
    parts = [_sliced(x, {axis: (index, index + 1 or sys.maxsize, 1)}) for index in indices.ravel().tolist()]
    picked = [*x.shape[:axis], 1, *x.shape[axis + 1 :]]
    parts = [Tensor.of(part.arranged(order := part.order()), order, picked, x.dtype) for part in parts]
    return _joined(parts, axis).reshaped([*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]])


@converts("Pad", integers=True)
def pad(op: Operator) -> Tensor:
    x, pads, mode = op.tensor(), op.sizes(1, "pads"), op.get("mode", "constant")
    axes = [x.axis(axis) for axis in op.setting(3, "axes", range(x.rank))]
    sides = zip(pads[: len(axes)], pads[len(axes) :], strict=True)
    borders = {axis: border for axis, border in zip(axes, sides, strict=True) if border != (0, 0)}
    fill = op.number(2, "value", 0) if mode == "constant" else 0
    op.get("value")
    if not borders:
        return x
    if mode != "constant" and not all(sizes.is_natural(side) for border in borders.values() for side in border):
        raise ValueError(f"mode={mode} with pads that may be negative")
    if mode == "wrap":
        return reduce(lambda y, axis: _wrapped(y, axis, *borders[axis]), borders, x)
    modes = {"constant": "constant" if fill else "zero", "edge": "clamp", "reflect": "mirror"}
    if mode not in modes:
        raise ValueError(f"mode={mode}")

    # A convolution takes over a border of zeros, if no transpose comes between them.
    order = image_order(x) if x.rank in {3, 4} and min(borders) >= 2 else x.order(borders)
    source = x.arranged(order)
    write = Writer(source, x.shape_in(order))
    before, after = ([write(borders[axis][side]) if axis in borders else 0 for axis in order] for side in range(2))
    node = nodes.PadNode(source, before, after, edge_mode=modes[mode], fill_value=fill, sized_by=write.sized_by)
    shape = list[Size | None](x.shape)
    for axis, border in borders.items():
        size = reduce(sizes.add, border, x.shape[axis])
        shape[axis] = size if isinstance(size, int) else None
    return Tensor.of(node, order, shape, x.dtype)


def _wrapped(x: Tensor, axis: int, before: Size, after: Size) -> Tensor:
    size = x.shape[axis]
    if not (isinstance(size, int) and isinstance(before, int) and isinstance(after, int)) or max(before, after) > size:
        raise ValueError("mode=wrap over an open size, or more than once around")
    ranges = [(size - before, size, 1), (0, size, 1), (0, after, 1)]
    return _joined([_sliced(x, {axis: part}) for part in ranges if part[0] < part[1]], axis)


@converts("DepthToSpace", "SpaceToDepth", integers=True)
def blocks(op: Operator) -> Tensor:
    x, block = op.tensor(), op.get("blocksize")
    order, (batch, channels, *image) = image_order(x), x.shape
    if op.type == "DepthToSpace":
        node: nodes.DepthToSpaceNode | nodes.SpaceToDepthNode
        node = nodes.DepthToSpaceNode(x.arranged(order), block, mode=op.get("mode", "DCR"))
        shape = [batch, sizes.quotient(channels, block**2), *(sizes.multiply(size, block) for size in image)]
    else:
        node = nodes.SpaceToDepthNode(x.arranged(order), block, mode=op.get("mode", "DCR"))
        shape = [batch, sizes.multiply(channels, block**2), *(sizes.quotient(size, block) for size in image)]
    return Tensor.of(node, order, shape, x.dtype)

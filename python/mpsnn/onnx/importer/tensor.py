"""An ONNX tensor as a view of a node's result.

ONNX is NCHW and the engines are NHWC. Transposes and most reshapes only change the view, and elements move when an
operator needs an order that they are not already in. That keeps images NHWC from one end of a network to the other.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from ..._arrays import MAX_RANK, Array
from ...node import ImageNode
from ...nodes import ConstantNode, ReshapeNode, TransposeNode
from . import sizes
from .sizes import Extent, Size, Writer

Order: TypeAlias = tuple[int | None, ...]
"""For each axis of a node's result, the ONNX axis that it holds. None is an extra axis of size 1."""

FLOAT32: np.dtype[Any] = np.dtype(np.float32)


@dataclass(frozen=True, eq=False)
class Tensor:
    node: ImageNode
    stored: tuple[Size, ...]
    """The shape of the node's result."""
    groups: tuple[tuple[int, ...], ...]
    """For each ONNX axis, the stored axes that it is made of, slowest first. An axis of size 1 may have none."""
    dtype: np.dtype[Any] = FLOAT32
    """Its type in the model. The node holds floats whatever this says."""
    _arranged: dict[Order, ImageNode] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, node: ImageNode, order: Order, shape: Sequence[Size | None], dtype: np.dtype[Any] = FLOAT32) -> Tensor:
        """A node's result, with ONNX's `shape`. None is a size that only the node knows."""
        known = [1 if axis is None else shape[axis] for axis in order]
        if 0 in known:
            raise ValueError("a tensor with no elements")
        stored = (sizes.unknown(Extent(node, axis)) if size is None else size for axis, size in enumerate(known))
        groups = ((order.index(axis),) if axis in order else () for axis in range(len(shape)))
        return cls(node, tuple(stored), tuple(groups), dtype)

    @classmethod
    def constant(cls, array: Array, order: Order | None = None) -> Tensor:
        order = plain(array.ndim) if order is None else order
        held = [axis for axis in order if axis is not None]
        moved = array.transpose(held + [axis for axis in range(array.ndim) if axis not in held])
        stored = moved.reshape([1 if axis is None else array.shape[axis] for axis in order])
        return cls.of(ConstantNode(stored), order, array.shape, array.dtype)

    @property
    def rank(self) -> int:
        return len(self.groups)

    @property
    def shape(self) -> list[Size]:
        return [sizes.product(self.stored[axis] for axis in group) for group in self.groups]

    def axis(self, axis: int) -> int:
        """`axis` counted from the front."""
        if not -self.rank <= axis < self.rank:
            raise ValueError(f"axis {axis} of a tensor with {self.rank} axes")
        return int(axis) % self.rank

    def order(self, needed: Collection[int] = ()) -> Order:
        """The order that is nearest to how it is stored, and holds the `needed` axes."""
        if not all(self.groups[axis] for axis in needed):
            return plain(self.rank)
        owners = {min(group): axis for axis, group in enumerate(self.groups) if group}
        merged = {axis for group in self.groups for axis in group} - owners.keys()
        return tuple(owners.get(axis) for axis in range(len(self.stored)) if axis not in merged)

    def order_ending_in(self, last: int) -> Order:
        return (*(axis for axis in self.order([last]) if axis != last), last)

    def shape_in(self, order: Order) -> tuple[Size, ...]:
        shape = self.shape
        return tuple(1 if axis is None else shape[axis] for axis in order)

    def arranged(self, order: Order) -> ImageNode:
        """A node that holds the tensor in this order."""
        if order not in self._arranged:
            node, stored = self.node, self.stored
            axes = [part for axis in order if axis is not None for part in self.groups[axis]]
            moving = [axis for axis in axes if stored[axis] != 1]
            if moving != sorted(moving):
                axes = [axis for axis in range(len(stored)) if axis not in axes] + axes
                node, stored = TransposeNode(node, axes), tuple(stored[axis] for axis in axes)
            self._arranged[order] = reshape_node(node, stored, self.shape_in(order))
        return self._arranged[order]

    def settled(self, order: Order) -> Tensor:
        return Tensor.of(self.arranged(order), order, self.shape, self.dtype)

    def viewing(self, node: ImageNode) -> Tensor:
        """The same view of a node of the same shape."""
        return replace(self, node=node)

    def transposed(self, permutation: Sequence[int]) -> Tensor:
        if sorted(permutation) != list(range(self.rank)):
            raise ValueError(f"the permutation {list(permutation)} of {self.rank} axes")
        return replace(self, groups=tuple(self.groups[axis] for axis in permutation))

    def squeezed(self, axes: Collection[int]) -> Tensor:
        if any(self.shape[axis] != 1 for axis in axes):
            # The core then checks that the open sizes are 1.
            return self.reshaped([size for axis, size in enumerate(self.shape) if axis not in axes])
        return replace(self, groups=tuple(group for axis, group in enumerate(self.groups) if axis not in axes))

    def unsqueezed(self, axes: Collection[int]) -> Tensor:
        groups = list(self.groups)
        for axis in sorted(axes):
            groups.insert(axis, ())
        return replace(self, groups=tuple(groups))

    def reshaped(self, shape: Sequence[Size]) -> Tensor:
        """One size may be -1."""
        shape = list(shape)
        if -1 in shape:
            rest = sizes.quotient(sizes.product(self.stored), sizes.product(size for size in shape if size != -1))
            shape[shape.index(-1)] = -1 if rest is None else rest
        if -1 not in shape and (view := self._regrouped(shape)):
            return view
        order = plain(self.rank)
        node = reshape_node(self.arranged(order), self.shape_in(order), shape)
        known = [size if isinstance(size, int) and size >= 0 else None for size in shape]
        return Tensor.of(node, plain(len(shape)), known, self.dtype)

    def _regrouped(self, shape: Sequence[Size]) -> Tensor | None:
        """The reshape as a view, if it only joins and splits stored axes."""
        waiting = [(axis, self.stored[axis]) for group in self.groups for axis in group if self.stored[axis] != 1]
        pieces: list[tuple[int, int, Size]] = []  # The stored axis, the new axis and the size of each.
        for owner, wanted in enumerate(shape):
            while wanted != 1:
                if not waiting:
                    return None
                axis, size = waiting.pop(0)
                if (rest := sizes.quotient(wanted, size)) is not None:
                    pieces.append((axis, owner, size))
                    wanted = rest
                elif (rest := sizes.quotient(size, wanted)) is not None:
                    pieces.append((axis, owner, wanted))
                    waiting.insert(0, (axis, rest))
                    wanted = 1
                else:
                    return None
        units = [(axis, -1, size) for axis, size in enumerate(self.stored) if size == 1]
        if waiting or len(pieces) > MAX_RANK:
            return None
        if len(pieces) + len(units) <= MAX_RANK:
            pieces += units
        in_memory = sorted(pieces, key=lambda piece: piece[:2])
        stored = tuple(size for _, _, size in in_memory)
        groups = (tuple(in_memory.index(piece) for piece in pieces if piece[1] == axis) for axis in range(len(shape)))
        return Tensor(reshape_node(self.node, self.stored, stored), stored, tuple(groups), self.dtype)


def plain(rank: int) -> Order:
    return tuple(range(rank))


def image_order(x: Tensor) -> Order:
    """NHWC for an NCHW tensor. A signal is one pixel high."""
    if x.rank not in {3, 4}:
        raise ValueError(f"{x.rank - 2} spatial axes; there can be one or two")
    return (0, 2, 3, 1) if x.rank == 4 else (0, None, 2, 1)


def shared_order(tensors: Sequence[Tensor], needed: Collection[int]) -> Order:
    """The order in which tensors of one rank meet: that of the largest, and of those, one that is already an image."""
    lead = max(tensors, key=lambda x: (sum(size != 1 for size in x.shape), x.order() != plain(x.rank)))
    return lead.order(needed)


def reshape_node(node: ImageNode, stored: Sequence[Size], shape: Sequence[Size]) -> ImageNode:
    if tuple(stored) == tuple(shape):
        return node
    write = Writer(node, stored)
    return ReshapeNode(node, shape=[write(size) for size in shape], sized_by=write.sized_by)

"""Nodes that move elements and compute nothing. Axes are those of NHWC, whatever layout the sources came in."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, TypeAlias

from .._errors import wrong_type
from ..enums import EdgeMode
from ..node import FilterNode, ImageNode, Setting
from ..padding import PaddingLike

Size: TypeAlias = int | str
"""A number, or an expression such as "(x0[1] + 1) / 2", where x0 is the source and x1... are `sized_by`."""

Range: TypeAlias = slice | Sequence[Size | None]


class ConcatenationNode(FilterNode):
    """Joins images along their channels.

    As in MPS each source takes up a multiple of 4 channels, and the gaps hold zeros. `dense` packs them instead,
    and allows another `axis`.
    """

    dense = Setting[bool]()

    def __init__(
        self,
        sources: Iterable[ImageNode],
        *,
        dense: bool = False,
        axis: int = -1,
        padding: PaddingLike = None,
        label: str = "",
    ) -> None:
        if not isinstance(sources, Iterable):
            with self._blame(label):
                raise wrong_type("sources", "a list of nodes", sources)
        self._build(sources, label, {"dense": dense, "axis": axis}, padding=padding)


class ReshapeNode(FilterNode):
    """The same elements in HWC order, as `height`, `width` and `channels` for each image, or as any whole `shape`.

    One size may be -1, and takes what is left.
    """

    def __init__(
        self,
        source: ImageNode,
        height: Size | None = None,
        width: Size | None = None,
        channels: Size | None = None,
        *,
        shape: Sequence[Size] | None = None,
        sized_by: Sequence[ImageNode] = (),
        label: str = "",
    ) -> None:
        image = [height, width, channels]
        if any((size is None) == (shape is None) for size in image):
            with self._blame(label):
                raise ValueError("needs either height, width and channels, or shape")
        self._build([source, *sized_by], label, {"shape": ["x0[0]", *image] if shape is None else shape})


class TransposeNode(FilterNode):
    """Axis i of the result is axis `order[i]` of the source. Not in MPS."""

    def __init__(self, source: ImageNode, order: Sequence[int], *, label: str = "") -> None:
        self._build([source], label, {"order": order})


class SliceNode(FilterNode):
    """Part of an image. Each range is a `slice` or (start, stop[, step]), with Python's meaning. Not in MPS.

    `axes` gives ranges by axis number, for arrays of any rank.
    """

    def __init__(
        self,
        source: ImageNode,
        *,
        height: Range | None = None,
        width: Range | None = None,
        channels: Range | None = None,
        axes: Mapping[int, Range] | None = None,
        sized_by: Sequence[ImageNode] = (),
        label: str = "",
    ) -> None:
        named = {axis: part for axis, part in ((-3, height), (-2, width), (-1, channels)) if part is not None}
        with self._blame(label):
            ranges = {axis: _bounds(part) for axis, part in {**named, **(axes or {})}.items()}
        starts, stops, steps = ([bounds[index] for bounds in ranges.values()] for index in range(3))
        self._build([source, *sized_by], label, {"axes": [*ranges], "starts": starts, "stops": stops, "steps": steps})


class PadNode(FilterNode):
    """Adds a border. `before` and `after` are (height, width, channels), or sizes for any last axes.

    A negative size crops. `fill_value` belongs to the edge mode "constant".
    """

    edge_mode = Setting[EdgeMode | str]()
    fill_value = Setting[float]()

    def __init__(
        self,
        source: ImageNode,
        before: Sequence[Size],
        after: Sequence[Size],
        *,
        edge_mode: EdgeMode | str = "zero",
        fill_value: float = 0,
        sized_by: Sequence[ImageNode] = (),
        label: str = "",
    ) -> None:
        attributes = {"before": before, "after": after, "edge_mode": edge_mode, "fill_value": fill_value}
        self._build([source, *sized_by], label, attributes)


class _BlockNode(FilterNode, abstract=True):
    def __init__(self, source: ImageNode, block: int, *, mode: Literal["DCR", "CRD"] = "DCR", label: str = "") -> None:
        self._build([source], label, {"block": block, "mode": mode})


class SpaceToDepthNode(_BlockNode):
    """Moves squares of `block` pixels into the channels, in ONNX's order, or with "CRD" PyTorch's. Not in MPS."""


class DepthToSpaceNode(_BlockNode):
    """The inverse of SpaceToDepthNode. Not in MPS."""


def _bounds(part: Range) -> tuple[Size, Size, int]:
    if not isinstance(part, slice):
        if not isinstance(part, Sequence) or len(part) not in {2, 3}:
            raise ValueError(f"a range is a slice or (start, stop[, step]), got {part!r}")
        part = slice(*part)
    step = 1 if part.step is None else part.step
    first, last = (0, sys.maxsize) if step > 0 else (-1, -sys.maxsize)
    return first if part.start is None else part.start, last if part.stop is None else part.stop, step

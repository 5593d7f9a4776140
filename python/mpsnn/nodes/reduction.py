"""Reductions, which leave an axis of size 1, and the Gram matrix."""

from collections.abc import Sequence
from typing import Literal

from ..node import FilterNode, ImageNode, Setting


class UnaryReductionNode(FilterNode, abstract=True):
    """The base of MPS's reductions. `clip_rect_source`, (top, left, height, width), limits what they read."""

    clip_rect_source = Setting[Sequence[int] | None]()

    def __init__(self, source: ImageNode, *, clip_rect_source: Sequence[int] | None = None, label: str = "") -> None:
        self._build([source], label, {"clip_rect_source": clip_rect_source})


class ReductionRowMinNode(UnaryReductionNode):
    """The minimum of each row. The result is one pixel wide."""


class ReductionRowMaxNode(UnaryReductionNode):
    """The maximum of each row. The result is one pixel wide."""


class ReductionRowMeanNode(UnaryReductionNode):
    """The mean of each row. The result is one pixel wide."""


class ReductionRowSumNode(UnaryReductionNode):
    """The sum of each row. The result is one pixel wide."""


class ReductionColumnMinNode(UnaryReductionNode):
    """The minimum of each column. The result is one pixel high."""


class ReductionColumnMaxNode(UnaryReductionNode):
    """The maximum of each column. The result is one pixel high."""


class ReductionColumnMeanNode(UnaryReductionNode):
    """The mean of each column. The result is one pixel high."""


class ReductionColumnSumNode(UnaryReductionNode):
    """The sum of each column. The result is one pixel high."""


class ReductionFeatureChannelsMinNode(UnaryReductionNode):
    """The minimum of each pixel's channels."""


class ReductionFeatureChannelsMaxNode(UnaryReductionNode):
    """The maximum of each pixel's channels."""


class ReductionFeatureChannelsMeanNode(UnaryReductionNode):
    """The mean of each pixel's channels."""


class ReductionFeatureChannelsSumNode(UnaryReductionNode):
    """The sum of each pixel's channels, times `weight`."""

    weight = Setting[float]()

    def __init__(
        self, source: ImageNode, weight: float = 1, *, clip_rect_source: Sequence[int] | None = None, label: str = ""
    ) -> None:
        self._build([source], label, {"weight": weight, "clip_rect_source": clip_rect_source})


class ReductionFeatureChannelsArgumentMinNode(UnaryReductionNode):
    """The index of each pixel's first minimum, as float32."""


class ReductionFeatureChannelsArgumentMaxNode(UnaryReductionNode):
    """The index of each pixel's first maximum, as float32."""


class ReductionSpatialMeanNode(UnaryReductionNode):
    """The mean of each channel of each image."""


class ReductionNode(FilterNode):
    """A reduction over any `axes` of an array of any rank. Not in MPS."""

    def __init__(
        self,
        source: ImageNode,
        operation: Literal["min", "max", "mean", "sum", "argument_min", "argument_max"],
        axes: Sequence[int],
        *,
        label: str = "",
    ) -> None:
        self._build([source], label, {"operation": operation, "axes": axes})


class GramMatrixCalculationNode(FilterNode):
    """`alpha` times the sum over pixels of the product of each two channels: (N, 1, C, C)."""

    alpha = Setting[float]()

    def __init__(self, source: ImageNode, alpha: float = 1, *, label: str = "") -> None:
        self._build([source], label, {"alpha": alpha})

"""Pools. Without `stride`, windows do not overlap."""

from ..node import FilterNode, ImageNode, Setting
from ..padding import PaddingLike, Pair, as_policy


class _WindowedNode(FilterNode, abstract=True):
    kernel = Setting[Pair]()
    stride = Setting[Pair]()
    dilation = Setting[Pair]()

    def __init__(
        self,
        source: ImageNode,
        kernel: Pair,
        stride: Pair | None = None,
        *,
        dilation: Pair | None = None,
        padding: PaddingLike = None,
        ceil_mode: bool = False,
        count_include_pad: bool | None = None,
        label: str = "",
    ) -> None:
        with self._blame(label):
            policy = as_policy(padding, ceil_mode, count_include_pad)
        self._build([source], label, {"kernel": kernel, "stride": stride, "dilation": dilation}, padding=policy)


class PoolingNode(_WindowedNode, abstract=True):
    """The base of the three plain pools. With MPS's policies their edges are clamped."""


class PoolingMaxNode(PoolingNode):
    """The maximum of each window."""


class PoolingAverageNode(PoolingNode):
    """The mean of each window. With clamped edges, only pixels inside the image count."""


class PoolingL2NormNode(PoolingNode):
    """The square root of each window's sum of squares."""


class DilatedPoolingMaxNode(_WindowedNode):
    """The maximum over taps that are `dilation` apart. As in MPS, `kernel` alone also sets stride and dilation."""

"""Upsampling and scaling."""

from collections.abc import Sequence
from typing import Literal

from ..node import FilterNode, ImageNode, Setting
from ..padding import Pair
from .layout import Size


class UpsamplingNearestNode(FilterNode):
    """Repeats each pixel `scale` times."""

    scale = Setting[Pair]()

    def __init__(self, source: ImageNode, scale: Pair, *, label: str = "") -> None:
        self._build([source], label, {"scale": scale})


class UpsamplingBilinearNode(FilterNode):
    """Enlarges by a whole `scale`, sampling at pixel centres, or with `align_corners`, from corner to corner."""

    scale = Setting[Pair]()
    align_corners = Setting[bool]()

    def __init__(self, source: ImageNode, scale: Pair, *, align_corners: bool = False, label: str = "") -> None:
        self._build([source], label, {"scale": scale, "align_corners": align_corners})


class ScaleNode(FilterNode, abstract=True):
    """Resamples to `size`. The source fills the result, unless `scale` and `translate` place it.

    They map pixel edges as `result = source * scale + translate`, each as (height, width).
    """

    size = Setting[Pair]()

    def __init__(
        self,
        source: ImageNode,
        size: Pair,
        *,
        scale: Sequence[float] | None = None,
        translate: Sequence[float] | None = None,
        label: str = "",
    ) -> None:
        self._build([source], label, {"size": size, "scale": scale, "translate": translate})


class BilinearScaleNode(ScaleNode):
    """Bilinear, with no low-pass step when shrinking."""


class LanczosScaleNode(ScaleNode):
    """Lanczos with three lobes, widened when shrinking."""


class ResizeNode(FilterNode):
    """ONNX's Resize of height and width, to a `size` or by a `scale`, with ONNX's names for the rest. Not in MPS."""

    def __init__(
        self,
        source: ImageNode,
        *,
        size: Sequence[Size] | None = None,
        scale: Sequence[float] | None = None,
        method: Literal["nearest", "bilinear", "cubic", "lanczos"] = "bilinear",
        coordinates: str = "half_pixel",
        rounding: str | None = None,
        cubic_coefficient: float | None = None,
        sized_by: Sequence[ImageNode] = (),
        label: str = "",
    ) -> None:
        sampling = {"method": method, "coordinates": coordinates, "rounding": rounding}
        attributes = {**sampling, "size": size, "scale": scale, "cubic_coefficient": cubic_coefficient}
        self._build([source, *sized_by], label, attributes)

"""Resize and Upsample."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from ... import nodes
from .operator import Operator, converts
from .sizes import Size, Writer
from .tensor import Order, Tensor, image_order

_METHODS: dict[str, Any] = {"nearest": "nearest", "linear": "bilinear", "bilinear": "bilinear", "cubic": "cubic"}


@converts("Resize", "Upsample")
def resize(op: Operator) -> Tensor:
    x = op.tensor()
    axes = [x.axis(axis) for axis in op.get("axes", range(x.rank))]
    given = [] if op.opset < 11 else op.sizes(3, "sizes")
    wanted = dict(zip(axes, given, strict=True)) if given else {}
    factors = [] if given else op.setting(1 if op.opset < 11 else 2, "scales")
    scales = {} if given else dict(zip(axes, map(_as_fraction, factors), strict=True))
    if (policy := op.get("keep_aspect_ratio_policy", "stretch")) != "stretch" and given:
        wanted, scales = {}, _keeping_aspect(x, wanted, policy)
    wanted = {axis: size for axis, size in wanted.items() if size != x.shape[axis]}
    scales = {axis: scale for axis, scale in scales.items() if scale != 1}

    shape = list[Size | None](x.shape)
    for axis, size in enumerate(x.shape):
        if axis in scales:
            shape[axis] = math.floor(size * scales[axis]) if isinstance(size, int) else None
        elif axis in wanted:
            shape[axis] = wanted[axis]
    options = _sampling(op, x, shape, scales)
    if not wanted and not scales:
        return x

    order = _order_resizing(x, sorted(wanted or scales))
    source = x.arranged(order)
    write = Writer(source, x.shape_in(order))
    if wanted:
        sides = [1 if axis is None else write(wanted.get(axis, x.shape[axis])) for axis in order[1:3]]
        return Tensor.of(
            nodes.ResizeNode(source, size=sides, sized_by=write.sized_by, **options), order, shape, x.dtype
        )
    pair = [Fraction(1) if axis is None else scales.get(axis, Fraction(1)) for axis in order[1:3]]
    return Tensor.of(_scaled(source, pair, options), order, shape, x.dtype)


def _as_fraction(scale: float) -> Fraction:
    """The ratio that a float32 stands for. In float32, 10 * 0.7 is 7, although that 0.7 is a little less."""
    simple = Fraction(scale).limit_denominator(4096)
    return simple if np.float32(float(simple)) == np.float32(scale) else Fraction(scale)


def _keeping_aspect(x: Tensor, wanted: dict[int, Size], policy: str) -> dict[int, Fraction]:
    pairs: list[tuple[Any, Any]] = [(size, x.shape[axis]) for axis, size in wanted.items()]
    if all(isinstance(size, int) for pair in pairs for size in pair):
        scale = (min if policy == "not_larger" else max)(Fraction(*pair) for pair in pairs)
        if all(size * scale % 1 < 0.5 for _, size in pairs):
            return dict.fromkeys(wanted, scale)
    raise ValueError(f"keep_aspect_ratio_policy={policy} where a size is open or rounds up")


def _sampling(op: Operator, x: Tensor, shape: list[Size | None], scales: dict[int, Fraction]) -> dict[str, Any]:
    """ResizeNode's options."""
    mode, coefficient, rounding = op.get("mode", "nearest"), op.get("cubic_coeff_a", -0.75), op.get("nearest_mode")
    coordinates = op.get("coordinate_transformation_mode", "asymmetric" if op.opset < 11 else "half_pixel")
    op.get("extrapolation_value")  # It belongs to tf_crop_and_resize.
    if mode not in _METHODS:
        raise ValueError(f"mode={mode}")
    if coordinates == "tf_crop_and_resize":
        raise ValueError(f"coordinate_transformation_mode={coordinates}")
    if op.get("exclude_outside", 0) and mode == "cubic":
        raise ValueError("exclude_outside=1 with mode=cubic")

    def grows(axis: int) -> bool:
        before, after = x.shape[axis], shape[axis]
        if axis in scales:
            return scales[axis] > 1
        return before == after or (isinstance(before, int) and isinstance(after, int) and after > before)

    if op.get("antialias", 0) and (mode == "cubic" or (mode != "nearest" and not all(map(grows, range(x.rank))))):
        raise ValueError("antialias=1 with mode=cubic, or where the image may shrink")
    for axis, scale in scales.items():
        size = x.shape[axis]
        if coordinates == "align_corners" and (size * scale if isinstance(size, int) else scale) % 1:
            raise ValueError("align_corners with a fractional size, on which ONNX's text and its runtimes disagree")
    if op.opset < 11:
        if mode == "nearest" and len(set(map(grows, scales))) > 1:
            raise ValueError("opset 10's nearest mode, where one axis grows and another shrinks")
        rounding = "floor" if all(map(grows, scales)) else "ceil"
    return {
        "method": _METHODS[mode],
        "coordinates": coordinates,
        "rounding": rounding if mode == "nearest" else None,
        "cubic_coefficient": coefficient if mode == "cubic" else None,
    }


def _order_resizing(x: Tensor, axes: list[int]) -> Order:
    """An image whose height and width hold these axes."""
    if x.rank in {3, 4} and axes[0] >= 2:
        return image_order(x)
    others: list[int | None] = [axis for axis in range(x.rank) if axis not in axes]
    if len(axes) > 2 or len(others) > 2:
        raise ValueError(f"resizing {len(axes)} of {x.rank} axes; it takes at most two, with two others")
    batch, channels = [*others, None, None][:2]
    return (batch, *[None, *axes][-2:], channels)


def _scaled(source: Any, scales: list[Fraction], options: dict[str, Any]) -> Any:
    """MPS's own upsampling, wherever that means the same."""
    if all(scale.denominator == 1 for scale in scales):
        whole, method, coordinates = [int(scale) for scale in scales], options["method"], options["coordinates"]
        if (method, coordinates, options["rounding"]) == ("nearest", "asymmetric", "floor"):
            return nodes.UpsamplingNearestNode(source, whole)
        if method == "bilinear" and coordinates in {"half_pixel", "pytorch_half_pixel", "align_corners"}:
            return nodes.UpsamplingBilinearNode(source, whole, align_corners=coordinates == "align_corners")
    # Rounding up keeps size * scale from falling just short of a whole number.
    factors = [float(scale) if Fraction(float(scale)) >= scale else math.nextafter(scale, math.inf) for scale in scales]
    return nodes.ResizeNode(source, scale=factors, **options)

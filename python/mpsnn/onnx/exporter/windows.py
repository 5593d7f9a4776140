"""Convolutions, fully connected nodes and pools."""

import math
from dataclasses import replace
from typing import Any

from ..._arrays import Array
from ...enums import EdgeMode
from ...padding import ExplicitPadding
from .builder import NCHW, NHWC, Builder, NeedsShapesError, Site, Value, exports
from .placement import SIZED_PADDING, Placement, bordered, is_custom, windowed_source


def _padded(
    add: Builder, x: str, placed: Placement, border: dict[str, Any] | None = None
) -> tuple[str, dict[str, Any]]:
    """The source and the attributes of a windowed operator. A `border` is one that the operator cannot make itself."""
    pads = placed.pads()
    if pads is None:
        if border is not None:
            raise NeedsShapesError(SIZED_PADDING)
        return x, {**placed.geometry, "auto_pad": placed.auto_pad()}
    if border is not None:
        return bordered(add, x, pads, **border), placed.geometry
    x = bordered(add, x, [min(side, 0) for side in pads])
    return x, {**placed.geometry, "pads": [max(side, 0) for side in pads]}


def _edge(placed: Placement) -> dict[str, Any] | None:
    return {"mode": "edge"} if placed.edge_mode == EdgeMode.CLAMP else None


def _weights(site: Site) -> Array:
    weights = site.parameter("weights")
    assert weights is not None
    return weights


@exports("Convolution")
def convolution(add: Builder, site: Site) -> Value:
    weights, placed = _weights(site), Placement.of(site)
    groups = site.attributes.get("groups") or site.source_channels()
    if groups is None:
        raise NeedsShapesError("a depthwise convolution over an unknown number of channels")
    x, attributes = _padded(add, windowed_source(add, site, weights.shape[3] * groups), placed, _edge(placed))
    y = add("Conv", x, weights.transpose(NCHW), site.parameter("bias"), group=groups, **attributes)
    factor = site.attributes["sub_pixel_scale_factor"]
    return Value(y if factor == 1 else add("DepthToSpace", y, blocksize=factor), NCHW)


@exports("ConvolutionTranspose")
def transposed_convolution(add: Builder, site: Site) -> Value:
    weights, bias, groups, placed = (
        _weights(site),
        site.parameter("bias"),
        site.attributes["groups"],
        Placement.of(site),
    )
    outputs, height, width, inputs = weights.shape
    # ONNX holds the weights of the convolution that this is the adjoint of.
    flipped = weights[:, ::-1, ::-1].reshape(groups, -1, height, width, inputs)
    iohw = flipped.transpose(0, 4, 1, 2, 3).reshape(groups * inputs, outputs // groups, height, width)
    sides = placed.sides("before", "after")
    if sides is None:
        raise NeedsShapesError(SIZED_PADDING)
    x, attributes = windowed_source(add, site, groups * inputs), {**placed.geometry, "group": groups}
    extra = [max(-side, 0) for side in sides[2:]]
    if min(sides[:2]) >= 0 and all(
        side < stride for side, stride in zip(extra, placed.geometry["strides"], strict=True)
    ):
        pads = [max(side, 0) for side in sides]
        return Value(add("ConvTranspose", x, iohw, bias, pads=pads, output_padding=extra, **attributes), NCHW)
    y = bordered(add, add("ConvTranspose", x, iohw, **attributes), [-side for side in sides])
    return Value(y if bias is None else add("Add", y, bias[:, None, None]), NCHW)


@exports("FullyConnected")
def fully_connected(add: Builder, site: Site) -> Value:
    weights, x = _weights(site), site.x
    if x.rank == 2:
        flat = add.arranged(x, (0, 1))
        return Value(add("Gemm", flat, weights.reshape(len(weights), -1), site.parameter("bias"), transB=1), (0, 1))
    if is_custom(site.node.padding_policy):
        if not site.source_shapes:
            raise NeedsShapesError("a custom padding policy")
        x = Value(windowed_source(add, site, weights[0].size // math.prod(site.source_shapes[0][1:3])), NCHW)
    axes = {"CHW": NCHW, "HWC": NHWC}.get(site.attributes["flatten"]) if weights.ndim == 2 else None
    axes = axes or (NCHW if x.axes == NCHW else NHWC)
    matrix = weights if weights.ndim == 2 else weights.transpose(axes).reshape(len(weights), -1)
    y = add("Gemm", add("Flatten", add.arranged(x, axes)), matrix, site.parameter("bias"), transB=1)
    return Value(add("Unsqueeze", y, [1, 2]), NHWC)


def _overhangs(placed: Placement) -> bool:
    """ONNX Runtime refuses a pool whose pads reach its kernel's size."""
    return any(
        side >= taps for side, taps in zip(placed.pads() or [], placed.geometry["kernel_shape"] * 2, strict=False)
    )


@exports("PoolingMax", "DilatedPoolingMax")
def max_pool(add: Builder, site: Site) -> Value:
    placed = Placement.of(site)
    border: dict[str, Any] | None = {} if placed.edge_mode == EdgeMode.ZERO else None
    # Repeating an edge pixel changes no maximum of a window that already holds it.
    if _overhangs(placed) or placed.geometry["dilations"] != [1, 1]:
        border = {"fill": -math.inf} if placed.edge_mode is None else _edge(placed) or {}
    x, attributes = _padded(add, windowed_source(add, site), placed, border)
    return Value(add("MaxPool", x, **attributes), NCHW)


@exports("PoolingL2Norm")
def norm_pool(add: Builder, site: Site) -> Value:
    placed = Placement.of(site)
    border = _edge(placed) or ({} if _overhangs(placed) else None)
    x, attributes = _padded(add, windowed_source(add, site), placed, border)
    return Value(add("LpPool", x, p=2, **attributes), NCHW)


@exports("PoolingAverage")
def average_pool(add: Builder, site: Site) -> Value:
    placed = Placement.of(site)
    x, attributes = _padded(add, windowed_source(add, site), placed)
    counted, pads = placed.sides("counted_before", "counted_after"), attributes.get("pads")
    if counted is None or (pads is None and any(counted)):
        raise NeedsShapesError(SIZED_PADDING)
    if pads is not None:
        zeros = list(map(min, counted, pads))
        if zeros == pads and not _overhangs(placed):
            return Value(add("AveragePool", x, count_include_pad=1, **attributes), NCHW)
        # Only a part of the border counts, so that part becomes pixels.
        x, attributes["pads"] = bordered(add, x, zeros), [side - part for side, part in zip(pads, zeros, strict=True)]
        if any(side >= taps for side, taps in zip(attributes["pads"], attributes["kernel_shape"] * 2, strict=True)):
            raise ValueError("uncounted padding as wide as the kernel")
    return Value(add("AveragePool", x, **attributes), NCHW)


def with_moved_source(add: Builder, site: Site) -> Site:
    """Applies the policy of a node that has no window of its own, which may still shift, pad and crop its source."""
    policy = site.node.padding_policy
    pads_pixels = isinstance(policy, ExplicitPadding) and policy != ExplicitPadding(0)
    if "weights" in site.node.parameters or "Pooling" in site.node.kind or not (pads_pixels or is_custom(policy)):
        return site
    if site.shape is not None and site.window is None:
        return site  # The core has checked that the policy changes nothing.
    placed = Placement.of(site)
    x, _ = _padded(add, windowed_source(add, site), placed, _edge(placed) or {})
    return replace(site, sources=[Value(x, NCHW), *site.sources[1:]])

"""Nodes that move or resample elements."""

from typing import Any

import numpy as np

from .builder import NCHW, Builder, NeedsShapesError, Site, Value, exports


@exports("Transpose")
def transpose(add: Builder, site: Site) -> Value:
    return Value(site.x.data, tuple(map(site.attributes["order"].index, site.x.axes)))


@exports("Reshape")
def reshape(add: Builder, site: Site) -> Value:
    # ONNX's 0 copies the source's size.
    shape = [0 if size == f"x0[{axis}]" else size for axis, size in enumerate(site.attributes["shape"])]
    y = add("Reshape", add.arranged(site.x, tuple(range(site.x.rank))), add.sizes(shape, site.sources))
    return Value(y, tuple(range(len(shape))))


@exports("Concatenation")
def concatenation(add: Builder, site: Site) -> Value:
    lead = max(site.sources, key=lambda x: x.axes == NCHW)
    axis, parts = lead.position(site.attributes["axis"]), [add.arranged(x, lead.axes) for x in site.sources]
    for index in range(0 if site.attributes["dense"] else len(parts)):
        channels = site.source_channels(index)
        gap = f"(0 - x{index}[-1]) % 4" if channels is None else -channels % 4
        if gap:
            pads = [gap if side == lead.rank + axis else 0 for side in range(2 * lead.rank)]
            parts[index] = add("Pad", parts[index], add.sizes(pads, site.sources))
    return Value(add("Concat", *parts, axis=axis), lead.axes)


@exports("Slice")
def slice_(add: Builder, site: Site) -> Value:
    x, settings = site.x, site.attributes
    if not settings["axes"]:
        return x
    bounds = [add.sizes(settings[name], site.sources) for name in ("starts", "stops")]
    return Value(add("Slice", add.stored(x), *bounds, [*map(x.position, settings["axes"])], settings["steps"]), x.axes)


@exports("Pad")
def pad(add: Builder, site: Site) -> Value:
    x, settings = site.x, site.attributes
    mode = {"zero": "constant", "constant": "constant", "clamp": "edge", "mirror": "reflect"}.get(settings["edge_mode"])
    if mode is None:
        raise ValueError(f"the edge mode {settings['edge_mode']}")
    sides = [([0] * x.rank + settings[name])[axis - x.rank] for name in ("before", "after") for axis in x.axes]
    y = add.stored(x)
    if mode != "constant" and not all(isinstance(side, int) and side >= 0 for side in sides):
        # An edge may show pixels that a negative side then crops.
        y = add("Pad", y, add("Max", add.sizes(sides, site.sources), [0]), mode=mode)
        return Value(add("Pad", y, add("Min", add.sizes(sides, site.sources), [0])), x.axes)
    return Value(add("Pad", y, add.sizes(sides, site.sources), settings["fill_value"] or None, mode=mode), x.axes)


@exports("DepthToSpace", "SpaceToDepth")
def blocks(add: Builder, site: Site) -> Value:
    x, block, mode = add.arranged(site.x, NCHW), site.attributes["block"], site.attributes["mode"]
    if site.node.kind == "DepthToSpace":
        return Value(add("DepthToSpace", x, blocksize=block, mode=mode), NCHW)
    y = add("SpaceToDepth", x, blocksize=block)
    if mode == "CRD":
        # This opset has only the other order, which is a shuffle of the channels away.
        grouped = add("Reshape", y, add.sizes([0, block**2, -1, "x0[1]", "x0[2]"], [Value(y, NCHW)]))
        y = add("Reshape", add("Transpose", grouped, perm=[0, 2, 1, 3, 4]), add("Shape", y))
    return Value(y, NCHW)


def _resized(add: Builder, site: Site, size: Any, scale: Any, mode: str, coordinates: str, **options: Any) -> Value:
    x = add.arranged(site.x, NCHW)
    extent = [np.array([1, 1, *scale])] if size is None else [None, add.sizes(["x0[0]", "x0[3]", *size], site.sources)]
    return Value(
        add("Resize", x, None, *extent, mode=mode, coordinate_transformation_mode=coordinates, **options), NCHW
    )


@exports("UpsamplingNearest")
def nearest_upsampling(add: Builder, site: Site) -> Value:
    return _resized(add, site, None, site.attributes["scale"], "nearest", "asymmetric", nearest_mode="floor")


@exports("UpsamplingBilinear")
def bilinear_upsampling(add: Builder, site: Site) -> Value:
    coordinates = "align_corners" if site.attributes["align_corners"] else "half_pixel"
    return _resized(add, site, None, site.attributes["scale"], "linear", coordinates)


@exports("BilinearScale")
def bilinear_scale(add: Builder, site: Site) -> Value:
    if site.attributes.keys() & {"scale", "translate"}:
        raise ValueError("a scale or a translation")
    return _resized(add, site, site.attributes["size"], None, "linear", "half_pixel")


@exports("Resize")
def resize(add: Builder, site: Site) -> Value:
    settings = site.attributes
    mode, coordinates, scale = settings["method"].removeprefix("bi"), settings["coordinates"], settings.get("scale")
    if mode == "lanczos" or coordinates == "tf_half_pixel_for_nn":
        raise ValueError(f"{mode} sampling with the coordinates {coordinates}")
    if scale is not None and np.float32(scale).tolist() != scale:
        if not site.shape or not site.source_shapes:
            raise NeedsShapesError("a scale that float32 rounds")
        if np.floor(np.float32(scale) * np.array(site.source_shapes[0][1:3], np.float32)).tolist() != list(
            site.shape[1:3]
        ):
            raise ValueError("a scale that gives another size in float32")
    coefficient = float(settings["cubic_coefficient"]) if mode == "cubic" else None
    options = {"nearest_mode": settings.get("rounding"), "cubic_coeff_a": coefficient}
    return _resized(add, site, settings.get("size"), scale, mode, coordinates, **options)

"""Turns a padding policy into ONNX's pads. The core resolves the policy; this only reads the numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import _core
from ...enums import EdgeMode
from ...graph import Graph
from ...node import ImageNode, wrap
from ...padding import DefaultPadding, Padding, _BuiltInPadding, to_core
from .builder import NCHW, Builder, NeedsShapesError, Site

Sides = list[int]
"""Top, left, bottom and right, as ONNX orders them."""


class Recorded(Padding):
    """Stands in for a custom policy, and keeps the kernel properties that it set."""

    def __init__(self, policy: Padding) -> None:
        self.policy = policy
        self.kernel: dict[str, Any] = {}

    def _method_bits(self) -> int:
        return self.policy._method_bits()

    def _call(self, *arguments: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        self.kernel, descriptor = self.policy._call(*arguments)
        return self.kernel, descriptor


def is_custom(policy: Padding) -> bool:
    return not isinstance(policy, _BuiltInPadding)


@dataclass
class Placement:
    """Where a node's windows lie, for every image size that the model takes."""

    samples: Sequence[Sequence[_core.WindowAxis]]
    """The rows and the columns at one size, or at one size for each remainder of the stride."""
    edge_mode: EdgeMode | None
    """None for the policies of other frameworks, where each operator has its own kind of edge."""

    @classmethod
    def of(cls, site: Site) -> Placement:
        policy = site.node.padding_policy
        clamps = site.node.kind in {"PoolingMax", "PoolingAverage", "PoolingL2Norm"}
        edge_mode: EdgeMode | None = EdgeMode.CLAMP if clamps else EdgeMode.ZERO
        if isinstance(policy, Recorded):
            edge_mode = policy.kernel.get("edge_mode", edge_mode)
        elif not isinstance(policy, DefaultPadding):
            edge_mode = None
        elif policy.padding_method & policy.padding_method.CUSTOM:
            edge_mode = EdgeMode.CLAMP
        return cls([site.window] if site.window else _probe(site), edge_mode)

    @property
    def geometry(self) -> dict[str, list[int]]:
        names = {"kernel_shape": "taps", "strides": "stride", "dilations": "dilation"}
        return {name: [getattr(axis, field) for axis in self.samples[0]] for name, field in names.items()}

    def sides(self, before: str, after: str) -> Sides | None:
        """Two properties of the rows and the columns, unless they change with the size."""
        found = {tuple(getattr(axis, name) for name in (before, after) for axis in axes) for axes in self.samples}
        return list(found.pop()) if len(found) == 1 else None

    def pads(self) -> Sides | None:
        """Fixed pads that give these windows. A negative one crops."""
        before, after = [], []
        for axes in zip(*self.samples, strict=True):
            least, most = min(axis.after for axis in axes), max(axis.after for axis in axes)
            if len({axis.before for axis in axes}) > 1 or most - least >= axes[0].stride:
                return None
            before.append(axes[0].before)
            # Any of `stride` values gives the same windows. An even border reads best, and none at all next.
            after.append(next(side for side in (before[-1], 0, most) if most <= side < least + axes[0].stride))
        return before + after

    def auto_pad(self) -> str:
        """The auto_pad that gives these windows, for when no fixed pads do."""
        axes = [axis for sample in self.samples for axis in sample]
        # ONNX does not define a total below zero, but -1 splits into nothing by any reading.
        # ONNX Runtime refuses auto_pad with dilation.
        if all(axis.result == -(-axis.source // axis.stride) and axis.dilation == 1 for axis in axes):
            totals = [(axis.before, axis.before + axis.after) for axis in axes]
            for name, extra in (("SAME_UPPER", 0), ("SAME_LOWER", 1)):
                if all(total >= -1 and before == (max(total, 0) + extra) // 2 for before, total in totals):
                    return name
        raise NeedsShapesError(SIZED_PADDING)


SIZED_PADDING = "padding that depends on the image size in a way that ONNX cannot state"


def _probe(site: Site) -> list[Sequence[_core.WindowAxis]]:
    """Resolves a built-in policy on a stand-in. Its result repeats with the stride, so that many sizes tell all."""
    policy, kind = site.node.padding_policy, site.node.kind
    if is_custom(policy):
        raise NeedsShapesError("a custom padding policy")
    if len(site.sources) > 1:
        raise NeedsShapesError("convolution_gradient_state")
    names = ("kernel", "stride", "dilation", "output_padding")
    geometry = {name: site.attributes[name] for name in names if name in site.attributes}
    kernel, stride, dilation = (geometry.get(name, [1, 1]) for name in names[:3])
    weights = {} if "Pooling" in kind else {"weights": _core.Parameter(np.zeros((1, *kernel, 1), np.float32))}
    kind = kind if geometry else "Convolution"
    node = _core.Node(kind, [ImageNode()._core], geometry, weights, to_core(policy), "")
    graph = Graph(wrap(node), device="cpu")
    first = max(kernel) * max(dilation) + 2 * max(policy.encode().get("before", [0]) + policy.encode().get("after", []))
    sizes = range(first, first + max(2, *stride))
    return [_core.report_filters(graph._core, [(1, size, size, 1)])[0].window or () for size in sizes]


def windowed_source(add: Builder, site: Site, channels: int | None = None) -> str:
    """The source as NCHW, cut to the channels that a custom policy chose. `channels` is what weights fix."""
    x, policy = add.arranged(site.x, NCHW), site.node.padding_policy
    if not isinstance(policy, Recorded) or not site.shape or not site.source_shapes:
        return x
    start, count = policy.kernel.get("source_feature_channel_offset", 0), channels or site.shape[3]
    return x if count == site.source_shapes[0][3] else add("Slice", x, [start], [start + count], [1])


def bordered(add: Builder, x: str, sides: Sides, mode: str = "constant", fill: float = 0) -> str:
    """Pads, and then crops where a side is negative: an edge may show pixels that the crop drops."""
    if max(sides) > 0:
        top, left, bottom, right = (max(side, 0) for side in sides)
        x = add("Pad", x, [0, 0, top, left, 0, 0, bottom, right], fill or None, mode=mode)
    if min(sides) < 0:
        starts, stops = [max(-side, 0) for side in sides[:2]], [side if side < 0 else 2**62 for side in sides[2:]]
        x = add("Slice", x, starts, stops, [2, 3])
    return x

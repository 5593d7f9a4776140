"""Convolutions, pools and products with a constant matrix."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import nodes
from ..._arrays import Array
from ...node import ImageNode
from ...padding import AutoPadding, ExplicitPadding, Padding
from .elementwise import combined
from .operator import Operator, converts
from .sizes import Size, window_count
from .tensor import Tensor, image_order

_AUTO_PADS = {"SAME_UPPER": "same", "SAME_LOWER": "same_lower"}


class _Windows:
    """The geometry attributes of an operator, as (height, width). A signal is one pixel high."""

    def __init__(self, op: Operator, kernel: Sequence[int]) -> None:
        self.x = op.tensor()
        self.order = image_order(self.x)
        self.source = self.x.arranged(self.order)
        self.sizes = self.x.shape_in(self.order)[1:3]
        self.kernel = self.pair(kernel, 1)
        self.stride = self.pair(op.get("strides"), 1)
        self.dilation = self.pair(op.get("dilations"), 1)
        self.extent = [(taps - 1) * apart + 1 for taps, apart in zip(self.kernel, self.dilation, strict=True)]
        pads = op.get("pads", [])
        self.pads = list(zip(self.pair(pads[: len(pads) // 2], 0), self.pair(pads[len(pads) // 2 :], 0), strict=True))
        self.auto_pad = op.get("auto_pad") or "NOTSET"
        if self.auto_pad not in {"NOTSET", "VALID", *_AUTO_PADS} or (self.auto_pad != "NOTSET" and any(pads)):
            raise ValueError(f"auto_pad={self.auto_pad}{' together with pads' if any(pads) else ''}")

    def pair(self, values: Sequence[int] | None, default: int) -> list[int]:
        if values and len(values) != self.x.rank - 2:
            raise ValueError(f"{list(values)} for {self.x.rank - 2} spatial axes")
        return [default, default, *(values or [])][-2:]

    def split(self, total: int) -> tuple[int, int]:
        """Padding before and after."""
        before = total // 2 if self.auto_pad == "SAME_UPPER" else total - total // 2
        return before, total - before

    def policy(self, ceil_mode: bool = False, count_include_pad: bool = False) -> Padding:
        if self.auto_pad == "VALID" and ceil_mode and self.stride != [1, 1]:
            raise ValueError("ceil_mode with auto_pad=VALID, on which ONNX's text and its runtimes disagree")
        if self.auto_pad not in _AUTO_PADS:
            return ExplicitPadding(self.pads, ceil_mode=ceil_mode, count_include_pad=count_include_pad)
        if not count_include_pad:
            return AutoPadding(_AUTO_PADS[self.auto_pad])
        pads = []
        for size, extent, stride in zip(self.sizes, self.extent, self.stride, strict=True):
            if stride > 1 and not isinstance(size, int):
                raise ValueError(f"counted padding with auto_pad={self.auto_pad} and a stride, over an open size")
            pads.append(self.split(max(extent - 1 - ((size - 1) % stride if isinstance(size, int) else 0), 0)))
        return ExplicitPadding(pads)

    def result_size(self, axis: int, ceil_mode: bool) -> Size | None:
        size, stride, (before, after) = self.sizes[axis], self.stride[axis], self.pads[axis]
        growth = 0 if self.auto_pad in _AUTO_PADS else before + after - self.extent[axis] + 1
        if not ceil_mode or self.auto_pad in _AUTO_PADS:
            return window_count(size, growth, stride)
        if not isinstance(size, int):
            return None
        count = -((1 - size - growth) // stride) + 1
        return max(count - ((count - 1) * stride >= size + before), 0)

    def result(self, node: ImageNode, channels: Size, sizes: Sequence[Size | None]) -> Tensor:
        return Tensor.of(node, self.order, [self.x.shape[0], channels, *sizes[4 - self.x.rank :]], self.x.dtype)


def _convolution_operands(op: Operator) -> tuple[_Windows, Array, dict[str, Any]]:
    weights = op.constant(1, "weights")
    op.require(kernel_shape=list(weights.shape[2:]))
    windows = _Windows(op, weights.shape[2:])
    options = {"stride": windows.stride, "dilation": windows.dilation, "groups": op.get("group", 1)}
    options["bias"] = op.optional_constant(2, "a bias")
    return windows, weights.reshape(*weights.shape[:2], *windows.kernel), options


@converts("Conv")
def convolution(op: Operator) -> Tensor:
    windows, weights, options = _convolution_operands(op)
    padding = windows.policy(count_include_pad=windows.auto_pad not in _AUTO_PADS)
    node = nodes.ConvolutionNode(windows.source, weights, padding=padding, weights_layout="OIHW", **options)
    return windows.result(node, len(weights), [windows.result_size(axis, False) for axis in range(2)])


@converts("ConvTranspose")
def transposed_convolution(op: Operator) -> Tensor:
    windows, weights, options = _convolution_operands(op)
    pads, extra = list(windows.pads), windows.pair(op.get("output_padding"), 0)
    wanted = op.get("output_shape")
    sizes: list[Size | None] = []
    for axis, size in enumerate(windows.sizes):
        stride = windows.stride[axis]
        # What the result has beyond size * stride, before any of it is cut.
        surplus = windows.extent[axis] + extra[axis] - stride
        if wanted:
            if not isinstance(size, int):
                raise ValueError("output_shape over an open size")
            total = size * stride + surplus - windows.pair(wanted[2 - windows.x.rank :], 1)[axis]
            pads[axis], extra[axis] = windows.split(max(total, 0)), extra[axis] + max(-total, 0)
        elif windows.auto_pad in _AUTO_PADS:
            if surplus < 0:
                raise ValueError(f"auto_pad={windows.auto_pad} with a stride beyond the kernel")
            pads[axis] = windows.split(surplus)
        growth = windows.extent[axis] + extra[axis] - stride - sum(pads[axis])
        sizes.append(size * stride + growth if isinstance(size, int) else None)
    node = nodes.ConvolutionTransposeNode(
        windows.source, weights, padding=pads, output_padding=extra, weights_layout="IOHW", **options
    )
    return windows.result(node, weights.shape[1] * options["groups"], sizes)


@converts("MaxPool", "AveragePool", "LpPool")
def pool(op: Operator) -> Tensor:
    windows = _Windows(op, op.get("kernel_shape"))
    x, ceil_mode = windows.source, bool(op.get("ceil_mode", 0))

    def pooled(kind: Any, source: ImageNode, count_include_pad: bool = False) -> ImageNode:
        dilation = None if windows.dilation == [1, 1] else windows.dilation
        padding = windows.policy(ceil_mode, count_include_pad)
        node: ImageNode = kind(source, windows.kernel, windows.stride, dilation=dilation, padding=padding)
        return node

    if op.type == "MaxPool":
        op.get("storage_order")  # It concerns the indices, which are refused.
        node = pooled(nodes.PoolingMaxNode if windows.dilation == [1, 1] else nodes.DilatedPoolingMaxNode, x)
    elif op.type == "AveragePool":
        node = pooled(nodes.PoolingAverageNode, x, bool(op.get("count_include_pad", 0)))
    elif (p := op.get("p", 2)) == 2:
        node = pooled(nodes.PoolingL2NormNode, x)
    else:
        op.require(ceil_mode=0)
        mean = pooled(nodes.PoolingAverageNode, nodes.NeuronPowerNode(nodes.NeuronAbsoluteNode(x), c=p), True)
        node = nodes.NeuronPowerNode(mean, math.prod(windows.kernel), c=1 / p)
    return windows.result(node, windows.x.shape[1], [windows.result_size(axis, ceil_mode) for axis in range(2)])


def _times_matrix(x: Tensor, weights: Array, bias: Array | None = None) -> Tensor:
    """Applies (outputs, inputs) `weights` along the last axis."""
    last, shape = x.rank - 1, [*x.shape[:-1], len(weights)]
    if isinstance(x.shape[-1], int) and x.shape[-1] != weights.shape[1]:
        raise ValueError(f"weights for {weights.shape[1]} inputs over an axis of {x.shape[-1]}")
    if x.rank > 4:
        return _times_matrix(x.reshaped([-1, x.shape[-1]]), weights, bias).reshaped(shape)
    if x.rank > 2:
        others = [axis for axis in x.order(range(x.rank)) if axis not in {None, last}]
        order = (others[0], *[None, *others[1:]][-2:], last)
        node = nodes.ConvolutionNode(x.arranged(order), weights[:, None, None], bias)
        return Tensor.of(node, order, shape, x.dtype)

    order = (0 if x.rank == 2 else None, None, None, last)
    parts, image = x.groups[-1], [size for size in x.stored[1:] if isinstance(size, int)]
    if len(x.stored) == 4 and len(image) == 3 and x.shape[-1] == math.prod(image) and 0 not in parts:
        # A flattened image stays where it is, and the weights take its order.
        split = weights.reshape(-1, *(image[axis - 1] for axis in parts))
        ohwi = split.transpose(0, *(np.argsort(parts) + 1)).reshape(-1, *image)
        return Tensor.of(nodes.FullyConnectedNode(x.node, ohwi, bias), order, shape, x.dtype)
    return Tensor.of(nodes.FullyConnectedNode(x.arranged(order), weights, bias), order, shape, x.dtype)


def _swapped(x: Tensor) -> Tensor:
    return x.transposed([*range(x.rank - 2), x.rank - 1, x.rank - 2]) if x.rank > 1 else x


@converts("MatMul")
def matrix_product(op: Operator) -> Tensor:
    on_left = not isinstance(op.value(0), Tensor)
    matrix = op.constant(0 if on_left else 1, "both matrices")
    if math.prod(matrix.shape[:-2]) > 1:
        raise ValueError("a batch of constant matrices")
    x, weights = op.tensor(1 if on_left else 0), matrix.reshape(matrix.shape[-2:])
    if on_left:
        result = _times_matrix(_swapped(x), np.atleast_2d(weights))
    else:
        result = _times_matrix(x, np.atleast_2d(weights.T))
    if matrix.ndim == 1:
        return result.squeezed([result.rank - 1])
    result = _swapped(result) if on_left else result
    return result.unsqueezed(range(matrix.ndim - max(x.rank, 2)))


@converts("Gemm")
def general_matrix_product(op: Operator) -> Tensor:
    matrix, beta = op.constant(1, "the second matrix") * np.float32(op.get("alpha", 1)), op.get("beta", 1)
    weights = matrix if op.get("transB", 0) else matrix.T
    x = _swapped(op.tensor()) if op.get("transA", 0) else op.tensor()
    if not op.has(2) or beta == 0:
        return _times_matrix(x, weights)
    term = op.value(2)
    if not isinstance(term, Tensor) and math.prod(term.shape[:-1]) == 1:
        return _times_matrix(x, weights, np.broadcast_to(op.constant(2, "a bias").ravel() * beta, len(weights)))
    return combined(lambda y, z: nodes.AdditionNode(y, z, secondary_scale=beta), _times_matrix(x, weights), term)

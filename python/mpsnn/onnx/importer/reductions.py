"""Reductions, global pools, softmax and normalizations."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import numpy as np

from ... import nodes
from ...node import ImageNode
from . import sizes
from .elementwise import combined, mapped
from .operator import Operator, converts
from .tensor import Tensor, image_order, reshape_node

# MPS's own nodes, by the axes of an image that they reduce.
_IMAGE_AXES = {(1,): "Column", (2,): "Row", (3,): "FeatureChannels", (1, 2): "Spatial"}


def reduced(x: Tensor, operation: Any, axes: Collection[int]) -> Tensor:
    """The axes stay, with size 1."""
    if not axes:
        return x
    order = x.order(axes)
    stored = tuple(sorted(map(order.index, axes)))
    named = getattr(nodes, f"Reduction{_IMAGE_AXES.get(stored)}{operation.title().replace('_', '')}Node", None)
    source = x.arranged(order)
    node = named(source) if named and len(order) == 4 else nodes.ReductionNode(source, operation, stored)
    return Tensor.of(node, order, [1 if axis in axes else size for axis, size in enumerate(x.shape)], x.dtype)


def _power(x: Tensor, exponent: float, added: float = 0) -> Tensor:
    return mapped(x, nodes.NeuronPowerNode, 1, added, exponent)


def _norm(x: Tensor, p: float, axes: Collection[int]) -> Tensor:
    magnitudes = x if p == 2 else mapped(x, nodes.NeuronAbsoluteNode)
    return reduced(magnitudes, "sum", axes) if p == 1 else _power(reduced(_power(magnitudes, p), "sum", axes), 1 / p)


def _log_sum_exp(x: Tensor, axes: Collection[int]) -> Tensor:
    # A finite shift keeps infinities from cancelling into NaN.
    limit = float(np.finfo(np.float32).max)
    shift = mapped(reduced(x, "max", axes), nodes.NeuronClampNode, -limit, limit)
    total = reduced(mapped(combined(nodes.SubtractionNode, x, shift), nodes.NeuronExponentialNode), "sum", axes)
    return combined(nodes.AdditionNode, mapped(total, nodes.NeuronLogarithmNode), shift)


_REDUCTIONS: dict[str, Callable[[Tensor, Collection[int]], Tensor]] = {
    "ReduceL1": lambda x, axes: _norm(x, 1, axes),
    "ReduceL2": lambda x, axes: _norm(x, 2, axes),
    "ReduceLogSum": lambda x, axes: mapped(reduced(x, "sum", axes), nodes.NeuronLogarithmNode),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": lambda x, axes: reduced(x, "max", axes),
    "ReduceMean": lambda x, axes: reduced(x, "mean", axes),
    "ReduceMin": lambda x, axes: reduced(x, "min", axes),
    "ReduceSum": lambda x, axes: reduced(x, "sum", axes),
    "ReduceSumSquare": lambda x, axes: reduced(_power(x, 2), "sum", axes),
}


def _reduced_axes(op: Operator) -> set[int]:
    x, none_means_none = op.tensor(), op.get("noop_with_empty_axes", 0)
    return {x.axis(axis) for axis in op.setting(1, "axes") or range(0 if none_means_none else x.rank)}


@converts(*_REDUCTIONS)
def reduction(op: Operator) -> Tensor:
    axes = _reduced_axes(op)
    result = _REDUCTIONS[op.type](op.tensor(), axes)
    return result if op.get("keepdims", 1) else result.squeezed(axes)


@converts("ReduceProd")
def reduce_product(op: Operator) -> Tensor:
    """The engines have no such reduction, so this multiplies the two halves of an axis until one element is left."""
    x, axes = op.tensor(), _reduced_axes(op)
    order = x.order(axes)
    node = x.arranged(order)
    for axis in axes:
        size, stored = x.shape[axis], order.index(axis)
        if not isinstance(size, int):
            raise ValueError("a product over an open size")
        while size > 1:
            after = [size % 2 * (index == stored) for index in range(len(order))]
            even = nodes.PadNode(node, [0] * len(order), after, edge_mode="constant", fill_value=1)
            size = (size + 1) // 2
            node = nodes.SliceNode(even, axes={stored: (0, size)}) * nodes.SliceNode(even, axes={stored: (size, None)})
    result = Tensor.of(node, order, [1 if axis in axes else size for axis, size in enumerate(x.shape)], x.dtype)
    return result if op.get("keepdims", 1) else result.squeezed(axes)


@converts("ArgMax", "ArgMin")
def argument(op: Operator) -> Tensor:
    x = op.tensor()
    axis, operation = x.axis(op.get("axis", 0)), f"argument_{op.type[3:].lower()}"
    if op.get("select_last_index", 0):
        size, order = x.shape[axis], x.order([axis])
        if not isinstance(size, int):
            raise ValueError("select_last_index over an open size")
        flipped = mapped(x.settled(order), lambda y: nodes.SliceNode(y, axes={order.index(axis): (None, None, -1)}))
        result = mapped(reduced(flipped, operation, [axis]), nodes.NeuronLinearNode, -1, size - 1)
    else:
        result = reduced(x, operation, [axis])
    return replace(result if op.get("keepdims", 1) else result.squeezed([axis]), dtype=np.dtype(np.int64))


@converts("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def global_pool(op: Operator) -> Tensor:
    x = op.tensor()
    x = x.settled(image_order(x)) if x.rank == 4 else x
    if op.type == "GlobalLpPool":
        return _norm(x, op.get("p", 2), range(2, x.rank))
    return reduced(x, "max" if op.type == "GlobalMaxPool" else "mean", range(2, x.rank))


def _along(x: Tensor, axis: int, kind: Any, *arguments: Any, **options: Any) -> Tensor:
    """Applies a node that works along the channels."""
    x = x.settled(x.order_ending_in(axis))
    return x.viewing(kind(x.node, *arguments, **options))


def _along_all_from(x: Tensor, axis: int, kind: Any, *arguments: Any, **options: Any) -> Tensor:
    if axis == x.rank - 1:
        return _along(x, axis, kind, *arguments, **options)
    joined = x.reshaped([*x.shape[:axis], sizes.product(x.shape[axis:])])
    return _along(joined, axis, kind, *arguments, **options).reshaped(x.shape)


@converts("Softmax", "LogSoftmax")
def softmax(op: Operator) -> Tensor:
    x, kind = op.tensor(), nodes.SoftMaxNode if op.type == "Softmax" else nodes.LogSoftMaxNode
    if op.opset < 13:
        return _along_all_from(x, x.axis(op.get("axis", 1)), kind)
    return _along(x, x.axis(op.get("axis", -1)), kind)


@converts("BatchNormalization")
def batch_normalization(op: Operator) -> Tensor:
    op.require(spatial=1, training_mode=0)
    if op.output_count > 1:
        raise ValueError("the outputs of training mode")
    x = op.tensor()
    options = {"epsilon": op.get("epsilon", 1e-5), "momentum": 1 - op.get("momentum", 0.9)}
    if any(isinstance(op.value(index), Tensor) for index in range(1, 5)):
        # tf2onnx writes layer normalization so, with statistics that the model computes.
        gamma, beta, mean, variance = (op.tensor(index).unsqueezed(range(1, x.rank - 1)) for index in range(1, 5))
        deviation = mapped(variance, nodes.NeuronPowerNode, 1, options["epsilon"], 0.5)
        unit = combined(nodes.DivisionNode, combined(nodes.SubtractionNode, x, mean), deviation)
        return combined(nodes.AdditionNode, combined(nodes.MultiplicationNode, unit, gamma), beta)
    parameters = [op.constant(index, "statistics or scales") for index in range(1, 5)]
    return _along(x, x.axis(1), nodes.BatchNormalizationNode, *parameters, **options)


@converts("InstanceNormalization", "GroupNormalization")
def group_normalization(op: Operator) -> Tensor:
    op.require(stash_type=1)
    x, gamma, beta = op.tensor(), op.constant(1, "a scale"), op.constant(2, "a bias")
    groups, epsilon = op.get("num_groups"), op.get("epsilon", 1e-5)

    def normalized(image: ImageNode, channels: sizes.Size, groups: int | None) -> ImageNode:
        if groups is None:
            return nodes.InstanceNormalizationNode(image, gamma, beta, epsilon=epsilon)
        # Before opset 21 there is one scale for each group.
        repeats = channels // len(gamma) if isinstance(channels, int) else 1
        scales = gamma.repeat(repeats), beta.repeat(repeats)
        return nodes.GroupNormalizationNode(image, *scales, groups=groups, epsilon=epsilon)

    if groups is None and len(x.stored) == 5 and x.groups[1:] == ((3,), (4, 1, 2)) and isinstance(x.stored[4], int):
        # PyTorch writes group normalization as that of instances, over an image reshaped to (N, groups, -1).
        shape = [*x.stored[:3], sizes.product(x.stored[3:])]
        node = normalized(reshape_node(x.node, x.stored, shape), shape[3], len(gamma))
        return x.viewing(reshape_node(node, shape, x.stored))
    image = x if x.rank in {3, 4} else x.reshaped([*x.shape[:2], sizes.product(x.shape[2:])])
    result = mapped(image.settled(image_order(image)), normalized, x.shape[1], groups)
    return result if image is x else result.reshaped(x.shape)


def _variance(x: Tensor, axes: Collection[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, the differences from it, and their mean square."""
    mean = reduced(x, "mean", axes)
    centred = combined(nodes.SubtractionNode, x, mean)
    return mean, centred, reduced(_power(centred, 2), "mean", axes)


@converts("LayerNormalization")
def layer_normalization(op: Operator) -> list[Tensor]:
    op.require(stash_type=1)
    x, epsilon = op.tensor(), op.get("epsilon", 1e-5)
    axis = x.axis(op.get("axis", -1))
    gamma, beta = op.constant(1, "a scale"), op.optional_constant(2, "a bias")
    fixed = np.broadcast_shapes(gamma.shape, tuple(size if isinstance(size, int) else 1 for size in x.shape[axis:]))
    terms = [np.broadcast_to(term, fixed).ravel() for term in (gamma, 0 if beta is None else beta)]
    if any(size != 1 for size in fixed[: axis - x.rank]):
        raise ValueError("a scale that varies along an axis that is not normalized")
    result = _along_all_from(x, axis, nodes.LayerNormalizationNode, *terms, epsilon=epsilon)
    if op.output_count == 1:
        return [result]
    mean, _, variance = _variance(x, range(axis, x.rank))
    return [result, mean, _power(variance, -0.5, epsilon)]


@converts("RMSNormalization")
def root_mean_square_normalization(op: Operator) -> Tensor:
    op.require(stash_type=1)
    x = op.tensor()
    square = reduced(_power(x, 2), "mean", range(x.axis(op.get("axis", -1)), x.rank))
    unit = combined(nodes.MultiplicationNode, x, _power(square, -0.5, op.get("epsilon", 1e-5)))
    return combined(nodes.MultiplicationNode, unit, op.value(1))


@converts("MeanVarianceNormalization")
def mean_variance_normalization(op: Operator) -> Tensor:
    x = op.tensor()
    _, centred, variance = _variance(x, {x.axis(axis) for axis in op.get("axes", [0, 2, 3])})
    return combined(lambda y, deviation: y / (deviation + 1e-9), centred, _power(variance, 0.5))


@converts("LpNormalization")
def norm_normalization(op: Operator) -> Tensor:
    x = op.tensor()
    norm = _norm(x, op.get("p", 2), [x.axis(op.get("axis", -1))])
    # A vector of zeros stays zero.
    return combined(lambda y, length: y / (length + nodes.ComparisonNode(length, 0)), x, norm)


@converts("LRN")
def local_response_normalization(op: Operator) -> Tensor:
    x, size = op.tensor(), op.get("size")
    if size % 2 == 0:
        raise ValueError("an even size, whose window leans the other way in MPS")
    x = x.settled(image_order(x))
    constants = {"alpha": op.get("alpha", 1e-4), "beta": op.get("beta", 0.75), "delta": op.get("bias", 1)}
    return x.viewing(nodes.CrossChannelNormalizationNode(x.node, size, **constants))

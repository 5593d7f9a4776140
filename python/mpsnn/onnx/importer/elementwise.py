"""Activations, broadcasting arithmetic and casts."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from onnx import helper

from ... import nodes
from ...node import ImageNode
from .operator import Operator, Value, converts, is_float
from .patterns import as_activation, as_layer_normalization
from .sizes import Size
from .tensor import Tensor, shared_order


def mapped(x: Tensor, function: Callable[..., ImageNode], *arguments: Any) -> Tensor:
    """Applies a function of each element, wherever the elements lie."""
    x = x.settled(x.order()) if len(x.stored) > 4 else x
    return x.viewing(function(x.node, *arguments))


def combined(function: Callable[[Any, Any], ImageNode], first: Value, second: Value) -> Tensor:
    """Applies a function of two elements, with NumPy's broadcasting. One operand may be a constant."""
    rank = max(len(first.shape), len(second.shape))
    x, y = (_with_rank(value, rank) for value in (first, second))
    tensors = [value for value in (x, y) if isinstance(value, Tensor)] or [Tensor.constant(np.asarray(x))]
    shape = [_broadcast(a, b) for a, b in zip(x.shape, y.shape, strict=True)]
    order = shared_order(tensors, [axis for axis, size in enumerate(shape) if size != 1])

    def operand(value: Value) -> ImageNode:
        if isinstance(value, Tensor):
            return value.arranged(order)
        stored = Tensor.constant(value, order).node
        assert isinstance(stored, nodes.ConstantNode)
        # Scalars and vectors of channels are what a convolution can fold.
        is_short = value.size in stored.value.shape[-1:]
        return nodes.ConstantNode(value.ravel() if value.size > 1 else value.reshape(())) if is_short else stored

    result = Tensor.of(function(operand(x), operand(y)), order, shape, tensors[0].dtype)
    if result.node is not (neuron := as_activation(result.node)):
        return result.viewing(neuron)
    channels = result.stored[-1] if order else None
    return result.viewing(as_layer_normalization(result.node, channels)) if isinstance(channels, int) else result


def _with_rank(value: Value, rank: int) -> Value:
    added = range(rank - len(value.shape))
    if not added:
        return value
    return value.unsqueezed(added) if isinstance(value, Tensor) else np.expand_dims(value, tuple(added))


def _broadcast(x: Size, y: Size) -> Size | None:
    if x == y or 1 in (x, y):
        return y if x == 1 else x
    if isinstance(x, int) and isinstance(y, int):
        raise ValueError(f"sizes of {x} and {y}, which do not broadcast")
    return x if isinstance(x, int) else y if isinstance(y, int) else None


def _clip(x: ImageNode, op: Operator) -> ImageNode:
    least, most = op.number(1, "min", -math.inf), op.number(2, "max", math.inf)
    if least == 0 < most:
        return nodes.NeuronReLUNode(x) if most == math.inf else nodes.NeuronReLUNNode(x, 0, most)
    return nodes.NeuronClampNode(x, least, most)


def _gelu(x: ImageNode, op: Operator) -> ImageNode:
    if op.get("approximate", "none") == "none":
        return nodes.NeuronGeLUNode(x)
    op.require(approximate="tanh")
    # (1 + tanh(t)) / 2 is sigmoid(2t).
    slope = 2 * math.sqrt(2 / math.pi)
    return x * nodes.NeuronSigmoidNode(x * nodes.NeuronLinearNode(x * x, 0.044715 * slope, slope))


def _swish(x: ImageNode, op: Operator) -> ImageNode:
    alpha = float(op.get("alpha", 1))
    return nodes.NeuronSiLUNode(x) if alpha == 1 else x * nodes.NeuronSigmoidNode(x * alpha)


def _dropout(x: ImageNode, op: Operator) -> ImageNode:
    op.get("seed")
    ratio = op.number(1, "ratio", 0.5)
    if op.number(2, "training_mode", 0) and ratio:
        raise ValueError("training_mode=1")
    # It stays, so that fine-tuning has it.
    return nodes.DropoutNode(x, 1 - ratio) if 0 < np.float32(1 - ratio) < 1 else x


def _exceeds(x: ImageNode, bound: float) -> ImageNode:
    return nodes.ComparisonNode(x, bound, "greater")


def _truncated(x: ImageNode) -> ImageNode:
    return nodes.NeuronFloorNode(nodes.NeuronReLUNode(x)) - nodes.NeuronFloorNode(nodes.NeuronReLUNode(-x))


def _shrink(x: ImageNode, op: Operator) -> ImageNode:
    bound, bias = float(op.get("lambd", 0.5)), float(op.get("bias", 0))
    above, below = nodes.MaximumNode(x, bound) - bias, nodes.MinimumNode(x, -bound) + bias
    return above * _exceeds(x, bound) + below * _exceeds(-x, bound)


_UNARY: dict[str, Callable[[ImageNode, Operator], ImageNode]] = {
    "Abs": lambda x, op: nodes.NeuronAbsoluteNode(x),
    "Ceil": lambda x, op: -nodes.NeuronFloorNode(-x),
    "Celu": lambda x, op: nodes.NeuronELUNode(x / op.get("alpha", 1)) * op.get("alpha", 1),
    "Clip": _clip,
    "Dropout": _dropout,
    "Elu": lambda x, op: nodes.NeuronELUNode(x, op.get("alpha", 1)),
    "Erf": lambda x, op: nodes.NeuronErfNode(x),
    "Exp": lambda x, op: nodes.NeuronExponentialNode(x),
    "Floor": lambda x, op: nodes.NeuronFloorNode(x),
    "Gelu": _gelu,
    "HardSigmoid": lambda x, op: nodes.NeuronHardSigmoidNode(x, op.get("alpha", 0.2), op.get("beta", 0.5)),
    "HardSwish": lambda x, op: nodes.NeuronHardSwishNode(x),
    "LeakyRelu": lambda x, op: nodes.NeuronReLUNode(x, op.get("alpha", 0.01)),
    "Log": lambda x, op: nodes.NeuronLogarithmNode(x),
    "Mish": lambda x, op: x * nodes.NeuronTanHNode(nodes.NeuronSoftPlusNode(x)),
    "Neg": lambda x, op: -x,
    "Reciprocal": lambda x, op: 1 / x,
    "Relu": lambda x, op: nodes.NeuronReLUNode(x),
    "Selu": lambda x, op: nodes.NeuronELUNode(x, op.get("alpha", 1.67326319)) * op.get("gamma", 1.05070102),
    "Shrink": _shrink,
    "Sigmoid": lambda x, op: nodes.NeuronSigmoidNode(x),
    "Softplus": lambda x, op: nodes.NeuronSoftPlusNode(x),
    "Softsign": lambda x, op: nodes.NeuronSoftSignNode(x),
    "Sqrt": lambda x, op: nodes.NeuronPowerNode(x, c=0.5),
    "Swish": _swish,
    "Tanh": lambda x, op: nodes.NeuronTanHNode(x),
    "ThresholdedRelu": lambda x, op: nodes.MaximumNode(x, op.get("alpha", 1)) * _exceeds(x, op.get("alpha", 1)),
}


def _add(x: ImageNode, y: ImageNode) -> ImageNode:
    # MatMul has no bias of its own, so exporters add one, and it must train with the weights.
    for layer, bias in ((x, y), (y, x)):
        if isinstance(layer, nodes.ConvolutionNode) and layer.bias is None and isinstance(bias, nodes.ConstantNode):
            bias.trainable = bias.value.ndim == 1
    return nodes.AdditionNode(x, y)


_BINARY: dict[str, Callable[[ImageNode, ImageNode], ImageNode]] = {
    "Add": _add,
    "Div": nodes.DivisionNode,
    "Max": nodes.MaximumNode,
    "Mean": nodes.AdditionNode,
    "Min": nodes.MinimumNode,
    "Mul": nodes.MultiplicationNode,
    "Sub": nodes.SubtractionNode,
    "Sum": nodes.AdditionNode,
}


@converts(*_UNARY)
def unary(op: Operator) -> Tensor:
    return mapped(op.tensor(), _UNARY[op.type], op)


@converts(*_BINARY)
def arithmetic(op: Operator) -> Value:
    operands = [op.value(index) for index in range(len(op.inputs))]
    result = reduce(lambda x, y: combined(_BINARY[op.type], x, y), operands)
    return combined(nodes.DivisionNode, result, np.array(len(operands))) if op.type == "Mean" else result


@converts("Pow")
def power(op: Operator) -> Tensor:
    exponents = op.constant(1, "an exponent")
    if np.unique(exponents).size != 1:
        raise ValueError("several exponents")
    exponent = float(exponents.flat[0])
    result = mapped(op.tensor(), lambda x: nodes.NeuronPowerNode(x, c=exponent))
    is_scalar = exponents.size == 1 and exponents.ndim <= result.rank
    return result if is_scalar else combined(nodes.MultiplicationNode, result, np.ones(exponents.shape))


@converts("PRelu")
def parametric_relu(op: Operator) -> Tensor:
    x, slopes = op.tensor(), op.value(1)
    if not isinstance(slopes, Tensor):
        varying = [x.axis(axis - slopes.ndim) for axis, size in enumerate(slopes.shape) if size > 1]
        if not varying:
            return mapped(x, nodes.NeuronReLUNode, float(slopes.item()))
        if len(varying) == 1:
            return mapped(x.settled(x.order_ending_in(varying[0])), nodes.NeuronPReLUNode, slopes.ravel())
    return combined(lambda x, slope: nodes.NeuronReLUNode(x) + nodes.MinimumNode(x, 0) * slope, x, slopes)


@converts("Cast", "CastLike", integers=True)
def cast(op: Operator) -> Value:
    op.read |= {"saturate", "round_mode"}  # They concern 8-bit floats, which are refused.
    x = op.value(0)
    dtype = op.value(1).dtype if op.type == "CastLike" else np.dtype(helper.tensor_dtype_to_np_dtype(op.get("to")))
    if not isinstance(x, Tensor):
        return x.astype(dtype)
    if dtype == np.bool_:
        x = mapped(x, nodes.ComparisonNode, 0, "not_equal")
    elif dtype.kind in "iu" and is_float(x.dtype):
        x = mapped(x, _truncated)
    elif dtype.name in {"float16", "bfloat16"} and dtype != x.dtype:
        x = mapped(mapped(x, _stored_as, dtype.name), _stored_as, op.format)
    elif dtype != x.dtype and dtype.name not in {"float32", "float64", "int32", "int64"}:
        raise ValueError(f"a cast from {x.dtype} to {dtype}")
    return replace(x, dtype=dtype)


def _stored_as(x: ImageNode, format: str) -> ImageNode:
    copy = nodes.NeuronLinearNode(x)
    copy.format = format
    return copy

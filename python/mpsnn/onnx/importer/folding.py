"""Operators that are evaluated at import: those over constants, and arithmetic on shapes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..._arrays import Array
from . import grids, sizes
from .operator import Operator, converts
from .sizes import Size, Symbolic

MAX_GENERATED_ELEMENTS = 2**28

_NOT_CONSTANT = {"Bernoulli", "Dropout", "Loop", "Multinomial", "Scan", "SequenceMap"}
_GENERATORS = {"ConstantOfShape", "Expand", "Pad", "Range", "Resize", "Tile"}
_MOVERS = {"Concat", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Tile"}
_MOVERS |= {"Transpose", "Unsqueeze"}


def is_foldable(op_type: str) -> bool:
    return onnx.defs.has(op_type) and op_type not in _NOT_CONSTANT and not op_type.startswith("Random")


def evaluate(node: onnx.NodeProto, inputs: Sequence[Any], opset: int) -> list[Array]:
    """Runs one node with the onnx package's reference implementation."""
    if node.op_type == "Identity" and inputs[0] is not None:
        return [inputs[0]]
    from onnx.reference import ReferenceEvaluator  # It is slow to load, and many models have nothing else to fold.

    feeds = {f"in{index}": value for index, value in enumerate(inputs) if value is not None}
    names = ["" if value is None else f"in{index}" for index, value in enumerate(inputs)]
    alone = helper.make_node(node.op_type, names, [f"out{index}" for index in range(len(node.output))])
    alone.attribute.extend(node.attribute)
    if node.op_type in _GENERATORS:
        _check_result_size(alone, feeds, opset)
    untyped = helper.make_empty_tensor_value_info
    graph = helper.make_graph([alone], "", [untyped(name) for name in feeds], [untyped(name) for name in alone.output])
    try:
        with np.errstate(all="ignore"):
            results: Any = ReferenceEvaluator(graph, opsets={"": opset}).run(None, feeds)
    except Exception as error:  # It has no error type of its own.
        raise ValueError(f"constant inputs that cannot be evaluated: {error}") from error
    if not all(isinstance(result, np.ndarray | np.generic) and result.dtype != object for result in results):
        raise ValueError("a result that is not a tensor of numbers")
    return [np.asarray(result) for result in results]


def _check_result_size(node: onnx.NodeProto, feeds: dict[str, Array], opset: int) -> None:
    data = {name: numpy_helper.from_array(array) for name, array in feeds.items()}
    types = {name: helper.make_tensor_type_proto(tensor.data_type, tensor.dims) for name, tensor in data.items()}
    schema = onnx.defs.get_schema(node.op_type, opset)
    for result in onnx.shape_inference.infer_node_outputs(schema, node, types, data).values():
        if math.prod(axis.dim_value for axis in result.tensor_type.shape.dim) > MAX_GENERATED_ELEMENTS:
            raise ValueError(f"a generated constant of more than {MAX_GENERATED_ELEMENTS} elements")


@converts("Shape", integers=True)
def shape(op: Operator) -> Array:
    return _as_array(op.tensor().shape[op.get("start") : op.get("end")])


@converts("Size", integers=True)
def size(op: Operator) -> Array:
    return _as_array(sizes.product(op.tensor().shape))


def _as_array(elements: Any) -> Array:
    """An ordinary constant, unless some element is open."""
    array = np.array(elements, object)
    if any(isinstance(element, Symbolic | _Ratio) for element in array.flat):
        return array
    return array.astype(np.int64 if all(isinstance(element, int) for element in array.flat) else np.float32)


def evaluate_sizes(node: onnx.NodeProto, op: Operator) -> list[Array]:
    """Runs a node over arrays that hold open sizes."""
    arrays: list[Any] = op.inputs
    if grids.concerns(op):
        return [grids.evaluate(op)]
    if op.type in {"Shape", "Size"}:
        return evaluate(node, [np.zeros(arrays[0].shape)], op.opset)
    if op.type in _MOVERS:
        # These only move elements, so the reference implementation can move their positions instead.
        data = arrays if op.type == "Concat" else arrays[:1]
        settings = [op.optional_constant(index, "positions") for index in range(len(data), len(arrays))]
        elements = np.concatenate([array.astype(object).ravel() for array in data])
        ends = np.cumsum([array.size for array in data])
        positions = [np.arange(end - x.size, end).reshape(x.shape) for x, end in zip(data, ends, strict=True)]
        return [_as_array(elements[moved]) for moved in evaluate(node, [*positions, *settings], op.opset)]
    if op.type == "ReduceProd" and arrays[0].ndim == 1:
        total = sizes.product(map(_integer, arrays[0]))
        return [_as_array([total] if op.get("keepdims", 1) else total)]
    return [_as_array(np.frompyfunc(lambda *x: _scalar(op, *x), len(arrays), 1)(*(x.astype(object) for x in arrays)))]


@dataclass(frozen=True)
class _Ratio:
    """An open size after a cast to float. Exporters scale and round sizes that way."""

    numerator: Size
    denominator: int = 1

    @classmethod
    def of(cls, number: Any) -> _Ratio:
        """An operand. float32 is exact for short binary fractions only, so only these are taken."""
        if not isinstance(number, _Ratio):
            number = _Ratio(*Fraction(number).as_integer_ratio()) if math.isfinite(number) else _Ratio(0, 0)
        if number.denominator not in {2**power for power in range(9)}:
            raise ValueError("arithmetic on an open size that float32 would round")
        ratio: _Ratio = number
        return ratio


def _integer(number: Any) -> Size:
    if not isinstance(number, int | Symbolic):
        raise ValueError("an open size as a float")
    return number if isinstance(number, Symbolic) else int(number)


def _not(x: Size) -> Size:
    return sizes.subtract(1, x)


_ON_INTEGERS: dict[str, Callable[..., Size]] = {
    "Add": sizes.add,
    "Sub": sizes.subtract,
    "Mul": sizes.multiply,
    "Div": sizes.divide,
    "Mod": sizes.remainder,
    "Neg": lambda x: sizes.multiply(-1, x),
    "Abs": lambda x: sizes.maximum(x, sizes.multiply(-1, x)),
    "Min": lambda *x: reduce(sizes.minimum, x),
    "Max": lambda *x: reduce(sizes.maximum, x),
    "Less": sizes.less,
    "Greater": lambda x, y: sizes.less(y, x),
    "LessOrEqual": lambda x, y: _not(sizes.less(y, x)),
    "GreaterOrEqual": lambda x, y: _not(sizes.less(x, y)),
    "Equal": lambda x, y: _not(sizes.differ(x, y)),
    "Not": _not,
    "And": sizes.multiply,
    "Or": sizes.maximum,
    "Xor": sizes.differ,
    "Where": lambda mask, x, y: sizes.add(sizes.multiply(mask, x), sizes.multiply(_not(mask), y)),
}


def _scalar(op: Operator, *operands: Any) -> Any:
    if op.type == "Cast":
        return _cast(operands[0], op.get("to"))
    if any(isinstance(operand, _Ratio | float) for operand in operands):
        return _on_floats(op.type, *operands)
    if op.type not in _ON_INTEGERS or op.get("fmod", 0):
        raise ValueError("an open size as its operand")
    return _ON_INTEGERS[op.type](*map(_integer, operands))


def _cast(x: Any, to: int) -> Any:
    types = onnx.TensorProto
    if to in {types.FLOAT, types.DOUBLE}:
        return _Ratio(x) if isinstance(x, Symbolic) else x if isinstance(x, _Ratio) else float(x)
    if to in {types.INT32, types.INT64}:
        return sizes.divide(x.numerator, x.denominator) if isinstance(x, _Ratio) else int(x) if type(x) is float else x
    if to == types.BOOL:
        return sizes.differ(_integer(x), 0)
    raise ValueError(f"an open size cast to {types.DataType.Name(to).lower()}")


def _on_floats(op_type: str, first: Any, second: Any = None) -> Any:
    if op_type in {"Floor", "Ceil"}:
        x = first if isinstance(first, _Ratio) else _Ratio(*first.as_integer_ratio())
        rounded = sizes.floor_divide(sizes.add(x.numerator, (x.denominator - 1) * (op_type == "Ceil")), x.denominator)
        return _cast(rounded, onnx.TensorProto.FLOAT)
    if op_type not in {"Add", "Sub", "Mul", "Div"}:
        raise ValueError("an open size as a float")
    x, y = _Ratio.of(first), _Ratio.of(second)
    if op_type == "Mul":
        result = _Ratio(sizes.multiply(x.numerator, y.numerator), x.denominator * y.denominator)
    elif op_type != "Div":
        terms = sizes.multiply(x.numerator, y.denominator), sizes.multiply(y.numerator, x.denominator)
        result = _Ratio(_ON_INTEGERS[op_type](*terms), x.denominator * y.denominator)
    elif isinstance(y.numerator, int) and y.numerator > 0:
        result = _Ratio(sizes.multiply(x.numerator, y.denominator), x.denominator * y.numerator)
    else:
        raise ValueError("division of floats by an open size")
    return result.numerator / result.denominator if isinstance(result.numerator, int) else result


SHAPE_OPERATORS = {*_MOVERS, *_ON_INTEGERS, *_GENERATORS}
"""Operators that may fold, depending on their inputs."""

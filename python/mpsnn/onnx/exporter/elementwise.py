"""Neurons, arithmetic, normalizations and reductions."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from .builder import NCHW, Builder, Site, Value, exports

_LARGEST = float(np.finfo(np.float32).max)


def _clamp(add: Builder, x: str, least: float, most: float) -> str:
    bounds = [None if abs(bound) >= _LARGEST else bound for bound in (least, most)]
    return x if bounds == [None, None] else add("Clip", x, *bounds)


def _relu(add: Builder, x: str, a: float) -> str:
    return add("LeakyRelu", x, alpha=float(a)) if a else add("Relu", x)


def _log(base: float) -> float:
    return 1 if np.float32(base) == np.float32(math.e) else math.log(base)


_NEURONS: dict[str, Callable[..., str]] = {
    "Absolute": lambda add, x: add("Abs", x),
    "Clamp": lambda add, x, a, b: _clamp(add, x, a, b),
    "ELU": lambda add, x, a: add("Elu", x, alpha=float(a)),
    "Erf": lambda add, x: add("Erf", x),
    "Exponential": lambda add, x, a, b, c: add("Exp", add.linear(x, a * _log(c), b * _log(c))),
    "Floor": lambda add, x: add("Floor", x),
    "GeLU": lambda add, x: add("Gelu", x),
    "HardSigmoid": lambda add, x, a, b: add("HardSigmoid", x, alpha=float(a), beta=float(b)),
    "HardSwish": lambda add, x: add("HardSwish", x),
    "Linear": lambda add, x, a, b: add.linear(x, a, b),
    "Logarithm": lambda add, x, a, b, c: add.linear(add("Log", add.linear(x, a, b)), 1 / _log(c)),
    "Power": lambda add, x, a, b, c: add("Pow", add.linear(x, a, b), c),
    "ReLU": _relu,
    "ReLUN": lambda add, x, a, b: add("Min", _relu(add, x, a), b) if a else add("Clip", x, 0.0, b),
    "SiLU": lambda add, x: add("Mul", x, add("Sigmoid", x)),
    "Sigmoid": lambda add, x: add("Sigmoid", x),
    "SoftPlus": lambda add, x, a, b: add.linear(add("Softplus", add.linear(x, b)), a),
    "SoftSign": lambda add, x: add("Softsign", x),
    "TanH": lambda add, x, a, b: add.linear(add("Tanh", add.linear(x, b)), a),
}


@exports(*(f"Neuron{name}" for name in _NEURONS))
def neuron(add: Builder, site: Site) -> Value:
    formula = _NEURONS[site.node.kind.removeprefix("Neuron")]
    return Value(formula(add, add.stored(site.x), **site.attributes), site.x.axes)


@exports("NeuronPReLU")
def parametric_relu(add: Builder, site: Site) -> Value:
    slopes = Value(np.asarray(site.parameter("a")), (0,))
    return Value(add("PRelu", add.stored(site.x), add.arranged(slopes, site.x.axes)), site.x.axes)


@exports("SoftMax", "LogSoftMax")
def softmax(add: Builder, site: Site) -> Value:
    return Value(add(site.node.kind.replace("Max", "max"), add.stored(site.x), axis=site.x.position(-1)), site.x.axes)


@exports("Dropout")
def dropout(add: Builder, site: Site) -> Value:
    return site.x


@exports("Constant")
def constant(add: Builder, site: Site) -> Value:
    value = np.asarray(site.parameter("value"))
    return Value(value, tuple(range(value.ndim)))


_ARITHMETIC = {
    name: name[:3] for name in ("Addition", "Subtraction", "Multiplication", "Division", "Minimum", "Maximum")
}
_COMPARISONS = {"less": "Less", "less_or_equal": "LessOrEqual", "greater": "Greater"}
_COMPARISONS |= {"greater_or_equal": "GreaterOrEqual", "equal": "Equal", "not_equal": "Equal"}


@exports(*_ARITHMETIC, "Comparison")
def arithmetic(add: Builder, site: Site) -> Value:
    settings = site.attributes
    axes = max(site.sources, key=lambda x: (x.rank, isinstance(x.data, str), x.axes == NCHW)).axes

    def operand(x: Value, side: str) -> str:
        strides = [settings[f"{side}_stride_in_{name}"] for name in ("pixels_y", "pixels_x", "feature_channels")]
        held = [axes.index(len(axes) + axis) for axis in range(-min(3, x.rank), 0) if strides[axis] == 0]
        name = add.arranged(x, axes if x.rank else ())
        name = add("Slice", name, [0] * len(held), [1] * len(held), held) if held else name
        return name if site.node.kind == "Comparison" else add.linear(name, settings[f"{side}_scale"])

    operands = map(operand, site.sources, ("primary", "secondary"))
    if site.node.kind == "Comparison":
        holds = add(_COMPARISONS[settings["comparison_type"]], *operands)
        y = add(
            "Cast", add("Not", holds) if settings["comparison_type"] == "not_equal" else holds, to=TensorProto.FLOAT
        )
    else:
        y = add.linear(add(_ARITHMETIC[site.node.kind], *operands), 1, settings["bias"])
    return Value(_clamp(add, y, settings["minimum_value"], settings["maximum_value"]), axes)


@exports("BatchNormalization", "InstanceNormalization", "GroupNormalization", "LayerNormalization")
def normalization(add: Builder, site: Site) -> Value:
    if site.attributes.get("calculate_statistics") == "always":
        raise ValueError("the statistics of each batch")
    x, last = site.x, site.x.rank - 1
    others = [axis for axis in x.axes if axis != last]
    axes = (*others, last) if site.node.kind == "LayerNormalization" else (0, last, *range(1, last))
    names = [name for name in ("gamma", "beta", "mean", "variance") if name in site.node.parameters]
    options: dict[str, Any] = {
        "num_groups": site.attributes.get("groups"),
        "epsilon": float(site.attributes["epsilon"]),
    }
    return Value(add(site.node.kind, add.arranged(x, axes), *map(site.parameter, names), **options), axes)


@exports("SpatialNormalization", "CrossChannelNormalization", "LocalContrastNormalization")
def window_normalization(add: Builder, site: Site) -> Value:
    x, kind, settings = add.arranged(site.x, NCHW), site.node.kind, site.attributes
    taps, (alpha, beta, delta) = settings["kernel"], (float(settings[name]) for name in ("alpha", "beta", "delta"))
    if kind == "CrossChannelNormalization" and taps % 2 and alpha > 0 and beta > 0:
        return Value(add("LRN", x, size=taps, alpha=alpha, beta=beta, bias=delta), NCHW)

    def mean(y: str, kernel: Sequence[int]) -> str:
        pads = [size // 2 for size in kernel] + [(size - 1) // 2 for size in kernel]
        return add("AveragePool", y, kernel_shape=kernel, pads=pads, count_include_pad=1)

    def attenuated(y: str, energy: str) -> Value:
        return Value(add("Mul", y, add("Pow", add.linear(energy, alpha, delta), -beta)), NCHW)

    square = add("Mul", x, x)
    if kind == "CrossChannelNormalization":
        return attenuated(x, add("Squeeze", mean(add("Unsqueeze", square, [1]), [taps, 1, 1]), [1]))
    if kind == "SpatialNormalization":
        return attenuated(x, mean(square, [taps, taps]))
    centre = mean(x, [taps, taps])
    variance = add("Relu", add("Sub", mean(square, [taps, taps]), add("Mul", centre, centre)))
    contrast = attenuated(add("Sub", x, add.linear(centre, settings["p0"])), variance)
    return Value(add.linear(add.stored(contrast), settings["ps"], settings["pm"]), NCHW)


_IMAGE_AXES = {"Row": [2], "Column": [1], "FeatureChannels": [3], "Spatial": [1, 2]}
_OPERATIONS = ("Min", "Max", "Mean", "Sum", "ArgumentMin", "ArgumentMax")


@exports("Reduction", *(f"Reduction{axes}{operation}" for axes in _IMAGE_AXES for operation in _OPERATIONS))
def reduction(add: Builder, site: Site) -> Value:
    x, settings = site.x, site.attributes
    if named := re.fullmatch(f"Reduction({'|'.join(_IMAGE_AXES)})(.+)", site.node.kind):
        axes, operation = _IMAGE_AXES[named[1]], named[2]
    else:
        axes, operation = settings["axes"], settings["operation"].title().replace("_", "")
    y, held = add.stored(x), sorted({x.position(axis) for axis in axes})
    if rect := settings.get("clip_rect_source"):
        y = add("Slice", y, rect[:2], [rect[0] + rect[2], rect[1] + rect[3]], [x.position(1), x.position(2)])
    if operation.startswith("Argument"):
        return Value(add("Cast", add(f"Arg{operation[-3:]}", y, axis=held[0]), to=TensorProto.FLOAT), x.axes)
    y = add(f"Reduce{operation}", y, held) if held else y
    return Value(add.linear(y, settings.get("weight", 1)), x.axes)


@exports("GramMatrixCalculation")
def gram_matrix(add: Builder, site: Site) -> Value:
    rows = add("Reshape", add.arranged(site.x, NCHW), [0, 0, -1])
    products = add("MatMul", rows, add("Transpose", rows, perm=[0, 2, 1]))
    return Value(add("Unsqueeze", add.linear(products, site.attributes["alpha"]), [1]), (0, 1, 2, 3))

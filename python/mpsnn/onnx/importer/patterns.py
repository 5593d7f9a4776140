"""Recognises what exporters spell out in arithmetic, so that it runs as the one node that it stands for."""

import math
from collections.abc import Iterator
from itertools import product

import numpy as np

from ... import nodes
from ...node import FilterNode, ImageNode


def as_activation(node: ImageNode) -> ImageNode:
    """One neuron in place of `node`, if that is a constant times x times a known gate of x."""
    for outer, inner in _scalings(node):
        if isinstance(inner, nodes.MultiplicationNode):
            for first, second in (inner.sources, inner.sources[::-1]):
                for (a, x), (b, gate) in product(_scalings(first), _scalings(second)):
                    if neuron := _gated(x, gate, outer * a * b):
                        return neuron
    return node


def as_layer_normalization(node: ImageNode, channels: int) -> ImageNode:
    """One node in place of `node`, if that is (x - mean) / sqrt(variance + epsilon) over the channels."""
    if not isinstance(node, nodes.DivisionNode):
        return node
    centred, deviation = node.sources
    shifted = _base(deviation, 0.5)
    if not isinstance(centred, nodes.SubtractionNode) or not isinstance(shifted, nodes.AdditionNode):
        return node
    x, mean = centred.sources
    for epsilon, variance in _with_scalar(shifted):
        if epsilon >= 0 and _averaged(mean) is x and _base(_averaged(variance), 2) is centred:
            normalized = nodes.LayerNormalizationNode(x, np.ones(channels), np.zeros(channels), epsilon=epsilon)
            normalized.trainable = False  # The model's own scale and bias follow it.
            return normalized
    return node


def _base(node: ImageNode | None, exponent: float) -> ImageNode | None:
    """x, if `node` is x ** exponent."""
    return (
        node.sources[0]
        if isinstance(node, nodes.NeuronPowerNode) and (node.a, node.b, node.c) == (1, 0, exponent)
        else None
    )


def _averaged(node: ImageNode) -> ImageNode | None:
    """x, if `node` is the mean of its channels."""
    return node.sources[0] if isinstance(node, nodes.ReductionFeatureChannelsMeanNode) else None


def _gated(x: ImageNode, gate: ImageNode, factor: float) -> FilterNode | None:
    if isinstance(gate, nodes.NeuronSigmoidNode) and gate.sources == [x] and _near(factor, 1):
        return nodes.NeuronSiLUNode(x)
    if isinstance(gate, nodes.NeuronHardSigmoidNode) and gate.sources == [x]:
        is_hard_swish = _near(factor, 1) and _near(gate.a, 1 / 6) and gate.b == 0.5
        return nodes.NeuronHardSwishNode(x) if is_hard_swish else None
    if isinstance(gate, nodes.NeuronReLUNNode):
        is_hard_swish = _near(factor, 1 / 6) and (gate.a, gate.b) == (0, 6) and _addend(gate.sources[0], 3) is x
        return nodes.NeuronHardSwishNode(x) if is_hard_swish else None
    erf = _addend(gate, 1)
    if isinstance(erf, nodes.NeuronErfNode) and _near(factor, 0.5):
        is_gelu = any(base is x and _near(scale, math.sqrt(0.5)) for scale, base in _scalings(erf.sources[0]))
        return nodes.NeuronGeLUNode(x) if is_gelu else None
    return None


def _near(number: float, wanted: float) -> bool:
    """Equal but for float32's rounding."""
    return math.isclose(number, wanted, rel_tol=2e-7)


def _with_scalar(node: FilterNode) -> Iterator[tuple[float, ImageNode]]:
    for constant, other in (node.sources, node.sources[::-1]):
        if isinstance(constant, nodes.ConstantNode) and constant.value.ndim == 0:
            yield float(constant.value), other


def _scalings(node: ImageNode) -> Iterator[tuple[float, ImageNode]]:
    """The ways to read `node` as a number times another node."""
    yield 1, node
    if isinstance(node, nodes.MultiplicationNode):
        yield from _with_scalar(node)
    if isinstance(node, nodes.DivisionNode):
        yield from ((1 / number, x) for number, x in _with_scalar(node) if number and x is node.sources[0])


def _addend(node: ImageNode, number: float) -> ImageNode | None:
    """x, if `node` is x + number."""
    terms = _with_scalar(node) if isinstance(node, nodes.AdditionNode) else iter(())
    return next((x for constant, x in terms if constant == number), None)

"""Recognises the activations that exporters spell out, so that they fuse into a convolution as one neuron."""

import math
from collections.abc import Iterator
from itertools import product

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

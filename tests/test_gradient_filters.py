from functools import partial

import mpsnn
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from harness import GRADIENT_TOLERANCE, check, normal, weights
from numpy.testing import assert_array_equal

SHAPE = (2, 4, 3, 5)
check_gradient = partial(check, gradients=False, tolerance=GRADIENT_TOLERANCE)
ARITHMETIC = [
    (mpsnn.AdditionNode, mpsnn.AdditionGradientNode, torch.add),
    (mpsnn.SubtractionNode, mpsnn.SubtractionGradientNode, torch.sub),
    (mpsnn.MultiplicationNode, mpsnn.MultiplicationGradientNode, torch.mul),
]
SETTINGS = {"primary_scale": 2, "secondary_scale": -3, "bias": 0.5, "minimum_value": -2, "maximum_value": 3}


def autograd(function, index=0):
    """The reference for a gradient filter, whose last operand is the incoming gradient."""

    def gradient(*tensors):
        *operands, incoming = tensors
        operands[index].requires_grad_()
        return torch.autograd.grad(function(*operands), operands[index], incoming)[0]

    return gradient


@pytest.mark.parametrize("index", [0, 1])
@pytest.mark.parametrize(("forward_class", "gradient_class", "function"), ARITHMETIC)
@pytest.mark.parametrize(
    "make",
    [
        lambda cls, forward, g, index: forward.gradient_filters(g)[index],
        lambda cls, forward, g, index: forward.gradient_filters([g])[index],
        lambda cls, forward, g, index: cls(g, forward.sources[index], forward.result_state),
        lambda cls, forward, g, index: cls(g, forward.sources[1 - index], forward.result_state, index == 1),
        lambda cls, forward, g, index: cls([g, forward.sources[index]], forward),
        lambda cls, forward, g, index: cls([g], forward, index == 1),
        lambda cls, forward, g, index: cls(
            gradient_images=[g], forward_filter=forward, is_secondary_source_filter=index == 1
        ),
    ],
)
def test_arithmetic_gradients(make, forward_class, gradient_class, function, index):
    def build(a, b, g):
        node = make(gradient_class, forward_class(a, b, **SETTINGS), g, index)
        assert type(node) is gradient_class
        assert isinstance(node, mpsnn.ArithmeticGradientNode)
        assert node.is_secondary_source_filter == (index == 1)
        assert {name: getattr(node, name) for name in SETTINGS} == SETTINGS
        return node

    reference = autograd(lambda a, b: (function(2 * a, -3 * b) + 0.5).clamp(-2, 3), index)
    check_gradient(build, reference, SHAPE, (1, 4, 1, 5), SHAPE)


@pytest.mark.parametrize("index", [0, 1])
@pytest.mark.parametrize(("stride", "axis"), [("pixels_y", 2), ("pixels_x", 3), ("feature_channels", 1)])
@pytest.mark.parametrize(("forward_class", "gradient_class", "function"), ARITHMETIC)
def test_an_arithmetic_gradient_uses_its_current_properties(
    forward_class, gradient_class, function, stride, axis, index
):
    def build(a, b, g):
        forward = forward_class(a, b)
        node = gradient_class([g], forward, index == 1)
        for name, value in {**SETTINGS, f"secondary_stride_in_{stride}": 0}.items():
            setattr(node, name, value)
        assert forward.primary_scale == 1
        return node

    reference = autograd(lambda a, b: (function(2 * a, -3 * b.narrow(axis, 0, 1)) + 0.5).clamp(-2, 3), index)
    check_gradient(build, reference, SHAPE, SHAPE, SHAPE)


def test_gradient_filter_and_the_constructor():
    reference = autograd(lambda x: F.avg_pool2d(x, 3, 1, 1))

    def pool(x):
        return mpsnn.PoolingAverageNode(x, 3, 1, padding=1)

    check_gradient(lambda x, g: pool(x).gradient_filter(g), reference, SHAPE, SHAPE)
    check_gradient(lambda x, g: pool(x).gradient_filter([g, x]), reference, SHAPE, SHAPE)
    check_gradient(lambda x, g: mpsnn.PoolingAverageGradientNode(g, x, pool(x).result_state), reference, SHAPE, SHAPE)


def test_concatenation_gives_each_source_its_slice(device):
    a, b, g = (mpsnn.ImageNode(label) for label in "abg")
    filters = mpsnn.ConcatenationNode([a, b]).gradient_filters(g)
    assert [type(node) for node in filters] == [mpsnn.ConcatenationGradientNode] * 2
    incoming = normal(1, 2, 2, 12)
    to_a, to_b = mpsnn.Graph(filters, device=device)({a: normal(1, 2, 2, 5), b: normal(1, 2, 2, 2), g: incoming})
    assert_array_equal(to_a, incoming[..., :5])
    assert_array_equal(to_b, incoming[..., 8:10])


def test_filters_that_refuse():
    x, g = mpsnn.ImageNode("x"), mpsnn.ImageNode("g")
    for node in (x + x, mpsnn.ConcatenationNode([x])):
        with pytest.raises(ValueError, match="use gradient_filters"):
            node.gradient_filter(g)
    relu = mpsnn.NeuronReLUNode(x)
    with pytest.raises(ValueError, match="has no gradient"):
        relu.gradient_filter(g).gradient_filter(g)
    with pytest.raises(ValueError, match="its result is the gradient"):
        mpsnn.LossNode(x, "huber").gradient_filter(g)
    with pytest.raises(ValueError, match="is a NeuronGradientNode"):
        mpsnn.SoftMaxGradientNode(g, x, relu.result_state)
    with pytest.raises(ValueError, match='no gradient reaches source "g"'):
        mpsnn.gradients(relu, g)


@pytest.mark.parametrize("shape", [(2, 4, 3, 1), (1, 4, 3, 5), (2, 5, 3, 5)])
def test_an_incoming_gradient_of_the_wrong_shape(shape):
    x, g = mpsnn.ImageNode("x"), mpsnn.ImageNode("g")
    graph = mpsnn.Graph(mpsnn.NeuronReLUNode(x, label="relu").gradient_filter(g))
    with pytest.raises(ValueError, match=r'"relu.gradient".*\(2, 4, 3, 5\)'):
        graph({x: normal(*SHAPE), g: normal(*shape)})


def test_training_graph_sums_where_an_image_has_several_readers():
    calls = []

    def build(x, w, g):
        shared = mpsnn.NeuronTanHNode(x)
        last = mpsnn.ConvolutionNode(shared, w) * shared
        (end,) = last.training_graph(g, lambda *arguments: calls.append(arguments))
        kinds = [(node.kind, forward and forward.kind, source) for node, forward, source, _ in calls]
        assert kinds == [
            ("MultiplicationGradient", "Multiplication", last.sources[0]),
            ("MultiplicationGradient", "Multiplication", shared),
            ("ConvolutionGradient", "Convolution", shared),
            ("Addition", None, shared),
            ("NeuronGradient", "NeuronTanH", x),
        ]
        assert (calls[0][3], calls[-1][0]) == (g, end)
        return end

    reference = autograd(lambda x, w: F.conv2d(x.tanh(), w, padding=1) * x.tanh())
    check_gradient(build, reference, SHAPE, weights(5, 3, 3, 5), SHAPE)


def test_training_graph_from_a_loss_needs_no_source_gradient():
    def from_loss(x, t):
        return mpsnn.LossNode(mpsnn.NeuronSigmoidNode(x) / 3, "mean_squared_error", labels=t).training_graph()[0]

    def from_forward_loss(x, t):
        t.stop_gradient = True
        loss = mpsnn.ForwardLossNode(mpsnn.NeuronSigmoidNode(x) / 3, t, "mean_squared_error")
        return loss.training_graph(mpsnn.InitialGradientNode(loss))[-1]

    def reference(x, t):
        return torch.autograd.grad(F.mse_loss(x.requires_grad_().sigmoid() / 3, t), x)[0]

    check_gradient(from_loss, reference, SHAPE, SHAPE)
    check_gradient(from_forward_loss, reference, SHAPE, SHAPE)


def test_stop_gradient():
    def build(x):
        held = mpsnn.NeuronTanHNode(x)
        held.stop_gradient = True
        return held * x

    check(build, lambda x: x.tanh().detach() * x, SHAPE)
    ends = build(mpsnn.ImageNode()).training_graph(mpsnn.ImageNode())
    assert [node.kind for node in ends] == ["MultiplicationGradient"] * 2


def test_a_comparison_is_a_constant_to_the_gradient():
    check(lambda x, y: mpsnn.ComparisonNode(x, y, "greater") * x * y, lambda x, y: (x > y) * x * y, SHAPE, SHAPE)


def test_a_shared_parameter_gets_the_sum():
    def build(x, w):
        return mpsnn.ConvolutionNode(mpsnn.NeuronTanHNode(mpsnn.ConvolutionNode(x, w)), w)

    check(build, lambda x, w: F.conv2d(F.conv2d(x, w, padding=1).tanh(), w, padding=1), SHAPE, weights(5, 3, 3, 5))


def test_the_gradient_of_an_image_inside_the_graph(device):
    inner = mpsnn.ImageNode() + 1
    (gradient,) = mpsnn.gradients(inner * inner, inner)
    assert_array_equal(mpsnn.Graph(gradient, device=device)(np.full(SHAPE, 2)), np.full(SHAPE, 6))

"""Groups of nodes that devices fold, fuse or compute in place."""

import mpsnn
import pytest
import torch
import torch.nn.functional as F
from harness import Weights, check, uniform, weights

CONVOLUTIONS = [
    pytest.param((2, 7, 9, 19), 3, 1, id="direct"),
    pytest.param((2, 7, 9, 35), 1, 1, id="pointwise"),
    pytest.param((2, 7, 9, 21), 3, 21, id="depthwise"),
    pytest.param((1, 30, 27, 64), 3, 1, id="winograd"),
]
NEURONS = [
    (mpsnn.NeuronReLUNode, F.relu),
    (mpsnn.NeuronReLUNNode, F.relu6),
    (lambda x: mpsnn.NeuronReLUNode(x, 0.1), lambda x: F.leaky_relu(x, 0.1)),
    (mpsnn.NeuronSiLUNode, F.silu),
    (mpsnn.NeuronHardSwishNode, F.hardswish),
    (mpsnn.NeuronGeLUNode, F.gelu),
    (mpsnn.NeuronSigmoidNode, torch.sigmoid),
]


@pytest.mark.parametrize(("neuron", "function"), NEURONS)
@pytest.mark.parametrize(("source", "kernel", "groups"), CONVOLUTIONS)
def test_convolution_normalization_residual_and_neuron(source, kernel, groups, neuron, function):
    def build(x, w, b, *statistics):
        y = mpsnn.BatchNormalizationNode(mpsnn.ConvolutionNode(x, w, b, groups=groups), *statistics)
        return neuron(y + x)

    def reference(x, w, b, gamma, beta, mean, variance):
        y = F.conv2d(x, w, b, padding="same", groups=groups)
        return function(F.batch_norm(y, mean, variance, gamma, beta) + x)

    channels = source[3]
    terms = [weights(channels, seed=seed) for seed in range(4)]
    w, variance = weights(channels, kernel, kernel, channels // groups), Weights(uniform(0.5, 2, channels))
    check(build, reference, source, w, *terms, variance, gradients=False)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"optimize": False},
        {"threads": 1},
        {"threads": 5},
        # Four units in the last place of the format.
        {"format": "float16", "tolerance": 4 * 2**-10},
        {"format": "bfloat16", "tolerance": 4 * 2**-7},
    ],
    ids=str,
)
@pytest.mark.parametrize(("source", "kernel", "groups"), CONVOLUTIONS)
def test_a_residual_block_in_training(source, kernel, groups, options):
    # Among thousands of values one would round to the other side of a kink, so the neuron is smooth.
    def build(x, w, gamma, beta):
        y = mpsnn.BatchNormalizationNode(mpsnn.ConvolutionNode(x, w, groups=groups), gamma, beta)
        return mpsnn.NeuronSiLUNode(y + x)

    def reference(x, w, gamma, beta):
        y = F.conv2d(x, w, padding="same", groups=groups)
        return F.silu(F.batch_norm(y, None, None, gamma, beta, training=True) + x)

    channels = source[3]
    w = weights(channels, kernel, kernel, channels // groups)
    check(build, reference, source, w, weights(channels), weights(channels, seed=1), training=True, **options)


def test_a_convolution_with_two_readers_keeps_its_own_value():
    def build(x, w):
        y = mpsnn.ConvolutionNode(x, w)
        return mpsnn.NeuronReLUNode(y) * (y + 1)

    def reference(x, w):
        y = F.conv2d(x, w, padding=1)
        return F.relu(y) * (y + 1)

    check(build, reference, (2, 5, 6, 3), weights(7, 3, 3, 3))


def test_a_scale_before_a_convolution_leaves_the_padding_zero():
    build, reference = (
        lambda x, w: mpsnn.ConvolutionNode((x - 3) / 2, w),
        lambda x, w: F.conv2d((x - 3) / 2, w, padding=1),
    )
    check(build, reference, (2, 5, 6, 3), weights(7, 3, 3, 3))


def test_a_residual_that_broadcasts():
    build, reference = lambda x, y, w: mpsnn.ConvolutionNode(x, w) + y, lambda x, y, w: F.conv2d(x, w) + y
    check(build, reference, (2, 5, 6, 3), (2, 1, 1, 7), weights(7, 1, 1, 3))
    check(build, reference, (2, 1, 1, 3), (2, 5, 6, 7), weights(7, 1, 1, 3))


def test_squeeze_and_excitation():
    def build(x, w):
        return x * mpsnn.NeuronSigmoidNode(mpsnn.FullyConnectedNode(mpsnn.ReductionSpatialMeanNode(x), w))

    def reference(x, w):
        return x * F.conv2d(x.mean((2, 3), keepdim=True), w).sigmoid()

    check(build, reference, (2, 5, 6, 19), weights(19, 1, 1, 19))


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize(("source", "channels"), [((2, 6, 5, 3), 5), ((1, 6, 5, 16), 32), ((1, 30, 27, 64), 64)])
def test_concatenation_of_images_made_in_the_graph(source, channels, dense):
    def network(x, first, second, join, convolve, tanh, pool):
        a, b = convolve(x, first), tanh(convolve(x, second))
        inner = join([a, b, pool(x)])
        return join([inner, convolve(x, first) * b, a, x])

    def joined(images):
        return torch.cat([F.pad(x, (0, 0, 0, 0, 0, 0 if dense else -x.shape[1] % 4)) for x in images], 1)

    ours = (
        lambda images: mpsnn.ConcatenationNode(images, dense=dense),
        mpsnn.ConvolutionNode,
        mpsnn.NeuronTanHNode,
        lambda x: mpsnn.PoolingMaxNode(x, 3, 1),
    )
    theirs = joined, lambda x, w: F.conv2d(x, w, padding="same"), torch.tanh, lambda x: F.max_pool2d(x, 3, 1, 1)
    check(
        lambda *operands: mpsnn.NeuronLinearNode(network(*operands, *ours), 2),
        lambda *operands: 2 * network(*operands, *theirs),
        source,
        weights(channels, 3, 3, source[3]),
        weights(channels, 1, 1, source[3]),
    )


def test_a_block_is_one_step_and_a_concatenation_none_on_the_cpu():
    x = mpsnn.ImageNode(channels=16)
    blocks = [
        mpsnn.NeuronReLUNode(mpsnn.BatchNormalizationNode(mpsnn.ConvolutionNode(x, channels=16, kernel=kernel)) + x)
        for kernel in (1, 3)
    ]
    result = mpsnn.ConvolutionNode(mpsnn.ConcatenationNode(blocks), channels=4, kernel=1)
    steps = mpsnn.Graph(result, device="cpu").steps((1, 8, 8, 16))
    assert [step.kind for step in steps] == ["convolution+add+relu", "convolution+add+relu", "convolution"]


@pytest.mark.parametrize(
    "function", [lambda y: y * y, lambda y: y + y, lambda y: 2 - y, lambda y: y * 0 + 1 / (y * y + 1)]
)
def test_arithmetic_on_a_convolution_alone(function):
    check(
        lambda x, w, b: function(mpsnn.ConvolutionNode(x, w, b)),
        lambda x, w, b: function(F.conv2d(x, w, b)),
        (2, 5, 6, 3),
        weights(7, 1, 1, 3),
        weights(7),
    )

"""Random graphs with branches, shared images and several results, optimized against unoptimized."""

import mpsnn
import numpy as np
from harness import GRADIENT_TOLERANCE, VALUE_TOLERANCE, normal, targets, uniform
from hypothesis import given, settings
from hypothesis import strategies as st

SHAPES = st.tuples(st.integers(1, 3), st.integers(3, 12), st.integers(3, 12), st.sampled_from([2, 3, 8, 17, 64]))
LARGE_SHAPES = st.sampled_from([(1, 301, 203, 17), (9, 61, 57, 32), (2, 150, 171, 8)])


def convolution(draw, x, shape, channels=None, stride=1):
    channels = channels or draw(st.sampled_from([shape[3], 5, 16]))
    depthwise = channels == shape[3] and draw(st.booleans())
    bias = draw(st.booleans()) and normal(channels)
    kernel = draw(st.sampled_from([1, 3, (2, 3)]))
    return mpsnn.ConvolutionNode(x, None, bias, channels=channels, kernel=kernel, stride=stride, depthwise=depthwise)


def normalization(draw, x, shape):
    terms = [normal(shape[3], seed=seed) for seed in range(3)]
    statistics = draw(st.sampled_from(["never", "always"]))
    return mpsnn.BatchNormalizationNode(
        x, *terms, uniform(0.5, 2, shape[3]), epsilon=0.1, calculate_statistics=statistics
    )


def neuron(draw, x, shape):
    return getattr(mpsnn, f"Neuron{draw(st.sampled_from(['ReLU', 'ReLUN', 'SiLU', 'TanH', 'Sigmoid']))}Node")(x)


UNARY = [
    convolution,
    lambda draw, x, shape: convolution(draw, x, shape, stride=2),
    lambda draw, x, shape: mpsnn.ConvolutionTransposeNode(x, channels=6, kernel=2, stride=(2, 1), padding=0),
    normalization,
    neuron,
    lambda draw, x, shape: mpsnn.NeuronLinearNode(x, draw(st.sampled_from([1, -0.5])), draw(st.sampled_from([0, 1]))),
    lambda draw, x, shape: x * normal(shape[3]) - normal(shape[3], seed=1),
    lambda draw, x, shape: x * mpsnn.NeuronSigmoidNode(mpsnn.ReductionSpatialMeanNode(x)),
    lambda draw, x, shape: mpsnn.PoolingAverageNode(x, 3, draw(st.integers(1, 2))),
    lambda draw, x, shape: mpsnn.SoftMaxNode(x),
    lambda draw, x, shape: mpsnn.UpsamplingBilinearNode(x, (1, 2)),
    lambda draw, x, shape: mpsnn.PadNode(x, (1, 0, 0), (0, 1, 1), edge_mode=draw(st.sampled_from(["zero", "clamp"]))),
    lambda draw, x, shape: mpsnn.SliceNode(x, channels=(shape[3] // 3, None)),
    lambda draw, x, shape: mpsnn.ReshapeNode(x, shape[2], shape[1], -1),
    lambda draw, x, shape: mpsnn.TransposeNode(x, (0, 2, 1, 3)),
]


@st.composite
def networks(draw, source_shapes=SHAPES):
    """A source, its shape and some results."""
    mpsnn.seed(0)
    source = mpsnn.ImageNode("source")
    shapes = {source: draw(source_shapes)}

    def pick(fits=lambda shape: True):
        candidates = [image for image in reversed(shapes) if fits(shapes[image])]
        return candidates[draw(st.integers(0, len(candidates) - 1))]

    for _ in range(draw(st.integers(2, 14))):
        x = pick() if draw(st.booleans()) else next(reversed(shapes))
        shape = shapes[x]
        match draw(st.sampled_from(["unary", "unary", "block", "binary", "join"])):
            case "unary":
                node = draw(st.sampled_from(UNARY))(draw, x, shape)
            case "block":
                inner = convolution(draw, x, shape, channels=shape[3])
                normalized = normalization(draw, inner, shape)
                summed = normalized + pick(shape.__eq__)
                shapes |= dict.fromkeys([inner, normalized, summed], shape)
                node = neuron(draw, summed, shape)
            case "binary":
                make = draw(st.sampled_from([mpsnn.AdditionNode, mpsnn.SubtractionNode, mpsnn.MultiplicationNode]))
                node = make(x, pick(shape.__eq__), secondary_scale=draw(st.sampled_from([1, 0.5])))
            case "join":
                others = [
                    pick(lambda other, shape=shape: other[:3] == shape[:3]) for _ in range(draw(st.integers(1, 2)))
                ]
                node = mpsnn.ConcatenationNode([x, *others], dense=draw(st.booleans()))
        (shapes[node],) = mpsnn.Graph(node).result_shapes(shapes[source])
    return source, shapes[source], [node, *(pick() for _ in range(draw(st.integers(0, 2))))]


def assert_agree(results, feed, tolerance):
    """One result can cancel to nothing, as a bias's gradient does before a normalization, so all share one scale."""
    expected = mpsnn.Graph(results, device="cpu", optimize=False)(feed)
    scale = max(np.linalg.norm(feed), *map(np.linalg.norm, expected))
    for target in targets():
        with target.chosen() as device:
            graph = mpsnn.Graph(results, device=device)
            graph(-feed)  # Leaves other values in the arena.
            for node, actual, wanted in zip(results, graph(feed), expected, strict=True):
                assert np.linalg.norm(actual - wanted) <= tolerance * scale, f"{node!r} of {graph.nodes}"


@settings(max_examples=200)
@given(networks())
def test_values(network):
    _, shape, results = network
    assert_agree(results, normal(*shape), VALUE_TOLERANCE)


@settings(max_examples=40)
@given(networks(LARGE_SHAPES))
def test_values_of_images_that_outgrow_the_caches(network):
    _, shape, results = network
    assert_agree(results, normal(*shape), VALUE_TOLERANCE)


@settings(max_examples=100)
@given(networks())
def test_gradients(network):
    source, shape, results = network
    loss = sum(mpsnn.ReductionNode(mpsnn.NeuronSoftPlusNode(result), "sum", (0, 1, 2, 3)) for result in results)
    trained = [node.parameters["weights"] for node in mpsnn.Graph(loss).nodes if "weights" in node.parameters]
    assert_agree(mpsnn.gradients(loss, [source, *trained]), normal(*shape), GRADIENT_TOLERANCE)

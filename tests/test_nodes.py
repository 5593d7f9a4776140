import gc
import pickle
import re
from pathlib import Path

import mpsnn
import numpy as np
import pytest
from harness import normal
from numpy.testing import assert_array_equal

WITH_GRADIENT_CLASS = """
    CNNConvolution CNNFullyConnected CNNConvolutionTranspose CNNNeuron
    CNNPooling CNNPoolingMax CNNPoolingAverage CNNPoolingL2Norm CNNDilatedPoolingMax
    CNNSpatialNormalization CNNLocalContrastNormalization CNNCrossChannelNormalization
    CNNBatchNormalization CNNInstanceNormalization CNNGroupNormalization
    CNNSoftMax CNNLogSoftMax CNNDropout CNNUpsamplingNearest CNNUpsamplingBilinear
    NNAddition NNSubtraction NNMultiplication NNConcatenation
    NNReshape NNPad NNGramMatrixCalculation NNReductionSpatialMean
"""
NEURONS = """
    ReLU Linear Sigmoid HardSigmoid TanH Absolute SoftPlus SoftSign ELU PReLU ReLUN Power Exponential Logarithm GeLU
"""
OTHERS = """
    CNNBinaryConvolution CNNBinaryFullyConnected CNNNormalization NNScale NNBilinearScale NNLanczosScale
    NNBinaryArithmetic NNDivision NNComparison NNArithmeticGradient NNGradientFilter
    CNNLoss CNNYOLOLoss NNForwardLoss NNLossGradient NNInitialGradient
    NNUnaryReduction NNReductionFeatureChannelsArgumentMin NNReductionFeatureChannelsArgumentMax
"""
APPLES_CLASSES = {
    *(f"MPS{name}{suffix}Node" for name in WITH_GRADIENT_CLASS.split() for suffix in ("", "Gradient")),
    *(f"MPSCNNNeuron{name}Node" for name in NEURONS.split()),
    *(
        f"MPSNNReduction{axis}{kind}Node"
        for axis in ("Row", "Column", "FeatureChannels")
        for kind in ("Min", "Max", "Mean", "Sum")
    ),
    *(f"MPS{name}Node" for name in OTHERS.split()),
}


def test_every_descendant_of_mpsnnfilternode_is_here_and_in_the_manual():
    assert len(APPLES_CLASSES) == 102
    manual = (Path(__file__).parents[1] / "docs" / "nodes.md").read_text(encoding="utf-8")
    for name in APPLES_CLASSES:
        ours = re.sub("^MPS(CNN|NN)", "", name)
        assert issubclass(getattr(mpsnn, ours), mpsnn.FilterNode)
        assert ours in mpsnn.__all__
        assert f"`{name}` | `{ours}`" in manual


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("Neuron", ()),
        ("Pooling", (2,)),
        ("Normalization", ()),
        ("Scale", (2,)),
        ("BinaryArithmetic", (1,)),
        ("UnaryReduction", ()),
    ],
)
def test_abstract_classes_cannot_be_made(name, arguments):
    with pytest.raises(TypeError, match="abstract"):
        getattr(mpsnn, f"{name}Node")(mpsnn.ImageNode(), *arguments)


def test_a_filters_members():
    x = mpsnn.ImageNode("x")
    node = mpsnn.ConvolutionNode(x, np.ones((2, 3, 1, 4)), stride=2, label="stem")
    assert (node.result_image, node.sources, node.label, node.channels) == (node, [x], "stem", 2)
    assert node.result_states == [node.result_state] == [mpsnn.StateNode(node)]
    assert (node.kernel, node.stride, node.bias) == ((3, 1), (2, 2), None)
    comparison = mpsnn.ComparisonNode(x, 0)
    assert (comparison.result_state, comparison.result_states) == (None, [])


def test_a_graph_snapshots_settings_and_follows_weights(device):
    convolution = mpsnn.ConvolutionNode(mpsnn.ImageNode(), np.ones((1, 1, 1, 1)), [0])
    neuron = mpsnn.NeuronLinearNode(mpsnn.BatchNormalizationNode(convolution, epsilon=0), a=2)
    graph, x = mpsnn.Graph(neuron, device=device), np.ones((1, 1, 1, 1))
    copy = graph.copy()
    assert graph(x).item() == 2
    neuron.a = 100
    convolution.weights, convolution.bias = [[[[3]]]], [1]
    neuron.sources[0].gamma = [5]
    assert [graph(x).item(), copy(x).item(), mpsnn.Graph(neuron, device=device)(x).item()] == [40, 2, 2000]


def test_a_refused_assignment_leaves_the_node_as_it_was():
    node = mpsnn.ConvolutionNode(mpsnn.ImageNode(), np.ones((2, 1, 1, 4)), label="stem")
    for name, value in (
        ("stride", 0),
        ("kernel", 3),
        ("weights", np.ones(8)),
        ("bias", [1, 2]),
        ("padding_policy", "full"),
    ):
        with pytest.raises(ValueError, match='ConvolutionNode "stem"'):
            setattr(node, name, value)
    assert (node.stride, node.kernel, node.weights.shape) == ((1, 1), (1, 1), (2, 1, 1, 4))


@pytest.mark.parametrize("name", ["reducton", "label_smoothing"])
def test_an_assignment_that_would_do_nothing_is_refused(name):
    with pytest.raises(AttributeError, match=f"LossNode has no property {name}"):
        setattr(mpsnn.LossNode(mpsnn.ImageNode(), "softmax_cross_entropy"), name, 0.1)


def test_a_pickled_parameter_has_its_own_value():
    parameter = mpsnn.Parameter([1, 2])
    restored = pickle.loads(pickle.dumps(parameter))
    parameter.value = [3, 4]
    assert_array_equal(restored, [1, 2])


def test_a_graph_keeps_its_nodes():
    graph = mpsnn.Graph(mpsnn.SoftMaxNode(mpsnn.FullyConnectedNode(mpsnn.ImageNode("x"), channels=3, label="größe")))
    gc.collect()
    assert [type(node) for node in graph.nodes] == [mpsnn.FullyConnectedNode, mpsnn.SoftMaxNode]
    assert graph["größe"].sources == graph.sources == [graph["x"]]
    with pytest.raises(KeyError, match="missing"):
        graph["missing"]


def test_several_sources_and_results(device):
    a, b = mpsnn.ImageNode("a"), mpsnn.ImageNode("b")
    difference, first, second = a - b, normal(1, 2, 3, 4), normal(1, 2, 3, 4, seed=1)
    results = [difference, b, mpsnn.NeuronReLUNode(difference), difference]
    expected = [first - second, second, np.maximum(first - second, 0), first - second]
    graph = mpsnn.Graph(results, device=device)
    assert_array_equal(graph({"b": second, "a": first}), expected)
    assert_array_equal(mpsnn.Graph(results, sources=[b, a], device=device)(second, first), expected)
    assert not np.shares_memory(graph({a: first, b: second})[1], second)
    with pytest.raises(TypeError, match="dict by label"):
        graph(first, second)
    with pytest.raises(ValueError, match=r"no array was given for the sources \['b'\]"):
        graph({"a": first})


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("Convolution", {"weights": np.ones((2, 3, 3, 3))}, r'expect 3 input channels, but source "image" has 4'),
        ("Convolution", {"weights": np.ones((2, 3, 3, 4)), "bias": [1, 2, 3]}, r"bias.* 2 channels.*\(3,\)"),
        ("Convolution", {"weights": np.ones((3, 3, 4))}, r"4 axes.*\(3, 3, 4\)"),
        ("Convolution", {"weights": np.ones((2, 3, 3, 4), complex)}, "weights.*real numbers.*complex128"),
        ("Convolution", {"channels": 6, "kernel": 1, "groups": 3}, "3 groups do not divide 4 input"),
        ("Convolution", {"channels": 2, "kernel": 1, "stride": (1, 0)}, r"stride.*from 1.*\(1, 0\)"),
        ("Convolution", {"channels": 2, "kernel": 1, "padding": "full"}, r"same.*'full'"),
        ("Convolution", {}, "needs weights, or channels"),
        ("FullyConnected", {"weights": np.ones((2, 100))}, r"expect 100 inputs.* 120"),
        ("FullyConnected", {"weights": np.ones((2, 120))}, "needs flatten"),
        ("PoolingMax", {"kernel": 2.5}, r"kernel must be an integer.*2\.5"),
        ("PoolingMax", {"kernel": 7, "padding": 0}, r"\(7, 7\).*\(6, 5\)"),
        ("BatchNormalization", {"gamma": np.ones(3)}, r"gamma.*\(3,\).*4"),
        ("GroupNormalization", {"groups": 3}, "3 groups do not divide 4 channels"),
        ("NeuronPReLU", {"a": [1, 2]}, r"\(2,\).*4"),
        ("NeuronReLU", {"a": "steep"}, 'a must be a number, got "steep"'),
        ("Addition", {"secondary": np.ones(3)}, r"\(1, 6, 5, 4\).*\(3,\)"),
        ("Addition", {"secondary": 1, "scale": 2}, "has no property scale"),
        ("Reshape", {"height": 7, "width": 1, "channels": -1}, r"\(1, 6, 5, 4\).*7"),
        ("Dropout", {"keep_probability": 1.5}, r"between 0 and 1, got 1\.5"),
        ("Loss", {"loss_type": "cross_entropy"}, 'softmax_cross_entropy.*got "cross_entropy"'),
        ("Loss", {"loss_type": "hinge", "delta": 2}, "has no property delta"),
    ],
)
def test_an_error_names_the_node_what_was_expected_and_what_came(name, arguments, message):
    make = getattr(mpsnn, f"{name}Node")
    with pytest.raises((ValueError, TypeError), match=f'^{name}Node "culprit": .*{message}'):
        mpsnn.Graph(make(mpsnn.ImageNode("image"), label="culprit", **arguments))(normal(1, 6, 5, 4))


def test_a_node_without_a_label_is_named_by_its_place():
    x = mpsnn.ConvolutionNode(mpsnn.NeuronReLUNode(mpsnn.ImageNode()), np.ones((1, 1, 1, 3)))
    with pytest.raises(ValueError, match=r"ConvolutionNode #1.*NeuronReLUNode #0"):
        mpsnn.Graph(x)(normal(1, 2, 2, 4))


@pytest.mark.parametrize("options", [{"device": "tpu"}, {"format": "int8"}, {"threads": 0}, {"optimise": False}])
def test_a_wrong_option_is_named(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        mpsnn.Graph(mpsnn.ImageNode() + 1, **options)

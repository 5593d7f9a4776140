"""What a graph keeps through a file and through a pickle."""

import copy
import json
import math
import pickle
import struct
from pathlib import Path

import mpsnn
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors import safe_open

HERE = Path(__file__).parent


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


class Shift(mpsnn.Padding):
    def __init__(self, pixels, **notes):
        self.pixels = pixels
        self.notes = notes

    def destination_descriptor(self, sources, states, kernel, suggested):
        kernel.offset = self.pixels
        kernel.edge_mode = "clamp"
        return suggested


@pytest.fixture(params=["file", "pickle", "deepcopy"])
def restored(request, path):
    def through(graph):
        if request.param != "file":
            return pickle.loads(pickle.dumps(graph)) if request.param == "pickle" else copy.deepcopy(graph)
        graph.save(path)
        return mpsnn.load(path, allowed_classes=[Shift], device=graph.device)

    return through


def network():
    image = mpsnn.ImageNode("image", layout="NCHW", format="unorm8")
    x = mpsnn.ConvolutionNode(image - [0.4, 0.5, 0.6], normal(8, 3, 3, 2), weights_layout="OIHW", padding="same")
    x = mpsnn.BatchNormalizationNode(x, normal(8), normal(8) + 1, normal(8) / 2, np.full(8, 2), label="norm")
    y = mpsnn.PoolingAverageNode(x, 3, 1, padding=mpsnn.DefaultPadding.for_tensorflow_average_pooling())
    x = mpsnn.ConcatenationNode([mpsnn.NeuronClampNode(x, 0), y])
    x = mpsnn.PoolingMaxNode(x, 3, 2, padding=((1, 0), (0, 1)), ceil_mode=True)
    x = mpsnn.ConvolutionNode(x, channels=5, kernel=3, padding=Shift(1), label="shifted")
    return mpsnn.SliceNode(x, width=slice(None, None, -1))


def test_results_keep_their_bits(restored, device):
    graph = mpsnn.Graph(network(), device=device)
    pixels = np.random.default_rng(0).integers(0, 256, (2, 3, 9, 12), np.uint8)
    expected = graph(pixels)
    assert np.abs(expected).max() > 0.1
    assert_array_equal(restored(graph)(pixels), expected)


def test_nodes_keep_their_classes_and_properties(restored):
    graph = mpsnn.Graph(network())
    graph["norm"].trainable, graph["norm"].stop_gradient, graph["norm"].format = False, True, "float16"
    graph = mpsnn.Graph(graph.results, format="bfloat16", training=True)

    def facts(graph):
        nodes = [(type(n), n.label, n.attributes, n.format, n.stop_gradient) for n in graph.sources + graph.nodes]
        return nodes, [(n.trainable, n.padding_policy.encode()) for n in graph.nodes], graph.options["training"]

    loaded = restored(graph)
    assert facts(loaded) == facts(graph)
    assert loaded.options["format"] == "bfloat16"
    assert loaded.nodes[5].b == math.inf


def test_calling_conventions_are_kept(restored):
    a, b, unused = mpsnn.ImageNode("a"), mpsnn.ImageNode("b"), mpsnn.ImageNode("unused")
    five, three = np.full((1, 1, 1, 1), 5), np.full((1, 1, 1, 1), 3)
    ordered = restored(mpsnn.Graph([a - b], sources=[b, unused, a]))
    assert isinstance(ordered(three, three, five), tuple)
    assert ordered(three, three, five)[0].item() == 2
    by_label = restored(mpsnn.Graph(a - b))
    assert by_label({"a": five, "b": three}).item() == 2
    with pytest.raises(TypeError, match="one dict by label"):
        by_label(five, three)


def test_shared_weights_stay_shared_and_are_the_copy_s_own(restored):
    weights = mpsnn.Parameter(np.full((1, 1, 1, 1), 2))
    graph = mpsnn.Graph(mpsnn.ConvolutionNode(mpsnn.ConvolutionNode(mpsnn.ImageNode(), weights), weights))
    loaded = restored(graph)
    loaded.nodes[0].weights = np.full((1, 1, 1, 1), 3)
    assert (loaded(np.ones((1, 1, 1, 1))).item(), graph(np.ones((1, 1, 1, 1))).item()) == (9, 4)


def test_weights_without_a_value_and_dropout_draw_the_same_numbers(restored):
    x = mpsnn.BatchNormalizationNode(mpsnn.ImageNode())
    graph = mpsnn.Graph(mpsnn.DropoutNode(mpsnn.FullyConnectedNode(x, channels=20)), training=True)
    mpsnn.seed(99)
    loaded = restored(graph)
    assert not loaded.nodes[1].parameters["weights"].has_value
    assert_array_equal(loaded(normal(4, 2, 3, 5)), graph(normal(4, 2, 3, 5)))


def test_gradient_nodes(restored):
    image = mpsnn.ImageNode(channels=2)
    convolution = mpsnn.ConvolutionNode(image, channels=3, kernel=3)
    result = mpsnn.NeuronTanHNode(convolution) * convolution
    graph = mpsnn.Graph(mpsnn.gradients(result, [image, convolution.parameters["weights"]]))
    for got, expected in zip(restored(graph)(normal(1, 4, 5, 2)), graph(normal(1, 4, 5, 2)), strict=True):
        assert_array_equal(got, expected)


def test_weights_keep_every_bit(restored):
    bits = np.array([0x7FC00123, 0xFF800000, 0x80000000, 1], np.uint32)
    loaded = restored(mpsnn.Graph(mpsnn.ImageNode() + bits.view(np.float32)))
    assert_array_equal(loaded.nodes[0].value.view(np.uint32), bits)


@pytest.mark.parametrize("label", ['"quoted" \\ <b>\n\0', "größe 名前 🙂", "__metadata__", "$float", "same"])
def test_labels_stay_text(restored, label):
    x = mpsnn.ImageNode(label)
    for factor in (2, 3, 5):
        x = mpsnn.ConvolutionNode(x, np.full((1, 1, 1, 1), factor), label=label)
    loaded = restored(mpsnn.Graph(x))
    assert [node.label for node in loaded.nodes] == [label] * 3
    assert loaded({label: np.ones((1, 1, 1, 1))}).item() == 30


def test_a_policy_s_data_is_kept_exactly(restored):
    notes = {"$float": "inf", "$$": {"$float": -math.inf}, "": [None, True, 1, 1.0, -0.0, 5e-324, 2**63 - 1, math.nan]}
    loaded = restored(mpsnn.Graph(mpsnn.PoolingMaxNode(mpsnn.ImageNode(), 2, padding=Shift([1, 0], **notes))))
    assert repr(sorted(loaded.nodes[0].padding_policy.notes.items())) == repr(sorted(notes.items()))


def test_a_custom_policy_loads_only_if_it_is_listed(path):
    mpsnn.Graph(network()).save(path)
    with pytest.raises(ValueError, match="custom padding policy Shift, which is not in allowed_classes"):
        mpsnn.load(path)
    with pytest.raises(TypeError, match="subclasses of Padding"):
        mpsnn.load(path, allowed_classes=[Shift(1)])
    with pytest.raises(ValueError, match="two are called Shift"):
        mpsnn.load(path, allowed_classes=[Shift, type("Shift", (mpsnn.Padding,), {})])


def test_a_policy_s_own_errors_reach_the_caller(path):
    class Shift(mpsnn.Padding):
        @classmethod
        def decode(cls, data):
            raise LookupError("not today")

    mpsnn.Graph(network()).save(path)
    with pytest.raises(LookupError, match="not today"):
        mpsnn.load(path, allowed_classes=[Shift])
    with pytest.raises(ValueError, match="two are called Shift"):
        mpsnn.Graph(mpsnn.SoftMaxNode(network(), padding=Shift())).save(path)


def test_a_policy_that_is_not_plain_data_is_refused(path):
    with pytest.raises(TypeError, match="notes must be a number"):
        mpsnn.Graph(mpsnn.PoolingMaxNode(mpsnn.ImageNode(), 2, padding=Shift(1, callback=print))).save(path)
    assert not list(path.parent.iterdir())


def test_a_file_holds_the_format_and_a_pickle_every_option(path):
    graph = mpsnn.Graph(-mpsnn.ImageNode(), device="cpu", format="float16", threads=1, optimize=False)
    assert pickle.loads(pickle.dumps(graph)).options == graph.options
    graph.save(path)
    assert mpsnn.load(path).options == mpsnn.Graph(graph.results, format="float16").options
    assert mpsnn.load(path, format="float32", threads=3).options == mpsnn.Graph(graph.results, threads=3).options
    with pytest.raises(TypeError, match="unknown option treads"):
        mpsnn.load(path, treads=3)


def test_the_safetensors_library_reads_it_and_it_is_strict_json(path):
    graph = mpsnn.Graph(network())
    graph(np.ones((1, 3, 9, 12)))
    graph.save(path)
    with safe_open(path, "numpy") as file:
        assert_array_equal(file.get_tensor("shifted.weights"), graph["shifted"].weights)
        model = json.loads(file.metadata()["mpsnn.model"], parse_constant=pytest.fail)
    assert model["nodes"][6]["attributes"] == {"a": 0, "b": {"$float": "inf"}}
    assert (8 + struct.unpack_from("<Q", path.read_bytes())[0]) % 64 == 0


def test_saving_what_was_loaded_gives_the_same_bytes(path):
    mpsnn.Graph(network()).save(path)
    first = path.read_bytes()
    mpsnn.load(path, allowed_classes=[Shift]).save(path)
    assert path.read_bytes() == first


def test_a_chain_of_100_000_nodes(path):
    x = mpsnn.ImageNode()
    for _ in range(100_000):
        x = mpsnn.NeuronLinearNode(x, 1, 1)
    mpsnn.Graph(x, device="cpu").save(path)
    assert mpsnn.load(path, device="cpu")(np.zeros((1, 1, 1, 1))).item() == 100_000


def test_version_1_opens(device):
    """Every release must pass this. Never write the file again."""
    graph = mpsnn.load(HERE / "version1.mpsnn", allowed_classes=[Shift], device=device)
    sums, shifted = graph(np.arange(16).reshape(1, 4, 4, 1))
    # 3x3 ones with stride 2 and "same" give [[45, 39], [66, 50]]. Then come a bias of -40 and a clamp from 0 up.
    assert_allclose(sums[0, :, :, 0], [[5, 0], [26, 10]], atol=1e-4)
    # Each pixel of the image times 2, taken one down and one across, with the edge repeated.
    assert_array_equal(shifted[0, :, :, 0], [[10, 12, 14, 14], [18, 20, 22, 22], [26, 28, 30, 30], [26, 28, 30, 30]])

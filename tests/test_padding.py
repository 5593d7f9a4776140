import itertools
import math
import pickle
import threading
from functools import partial

import mpsnn
import numpy as np
import pytest
from harness import Policy, normal, run
from mpsnn import DefaultPadding
from mpsnn import PaddingMethod as Method
from numpy.testing import assert_array_equal

SAME, VALID, FULL = Method.SIZE_SAME, Method.SIZE_VALID_ONLY, Method.SIZE_FULL
TOP_LEFT, BOTTOM_RIGHT = Method.ADD_REMAINDER_TO_TOP_LEFT, Method.ADD_REMAINDER_TO_BOTTOM_RIGHT

# Source size, taps, dilation, stride and method; then the result's size, the offset and the padding before.
TABLE = [
    (7, 3, 1, 1, SAME | TOP_LEFT, 7, 0, 1),
    (7, 3, 1, 1, SAME | BOTTOM_RIGHT, 7, 0, 1),
    (224, 3, 1, 2, SAME | BOTTOM_RIGHT, 112, 1, 0),
    (224, 3, 1, 2, SAME | TOP_LEFT, 112, 0, 1),
    (5, 2, 1, 1, SAME | BOTTOM_RIGHT, 5, 1, 0),
    (224, 7, 1, 2, SAME | BOTTOM_RIGHT, 112, 1, 2),
    (10, 3, 2, 1, SAME | TOP_LEFT, 10, 0, 2),
    (10, 3, 2, 1, SAME | BOTTOM_RIGHT, 10, 0, 2),
    (5, 3, 1, 2, FULL | TOP_LEFT, 4, -1, 2),
    (5, 3, 1, 2, FULL | BOTTOM_RIGHT, 4, -1, 2),
    (8, 3, 1, 2, VALID | TOP_LEFT, 3, 1, 0),
    (11, 3, 1, 3, VALID | BOTTOM_RIGHT, 3, 2, -1),
    (8, 1, 1, 4, SAME | BOTTOM_RIGHT, 2, 1, -1),
    (7, 3, 1, 1, SAME | Method.ALIGN_TOP_LEFT, 7, 1, 0),
    (7, 3, 1, 1, SAME | Method.ALIGN_BOTTOM_RIGHT, 7, -1, 2),
    (11, 3, 1, 3, VALID | Method.ALIGN_TOP_LEFT | BOTTOM_RIGHT, 3, 1, 0),
    (11, 3, 1, 3, VALID | Method.ALIGN_BOTTOM_RIGHT, 3, 3, -2),
]


class Spy(mpsnn.Padding):
    def __init__(self, method=SAME):
        self.padding_method = method
        self.calls = []

    def destination_descriptor(self, sources, states, kernel, suggested):
        self.calls.append((sources, kernel, suggested, threading.get_ident()))
        return suggested


def pixels_read(size, taps, dilation, stride, padding, axis=0, **options):
    """For each result and tap along one axis, the number of the pixel read, from 1, or 0 for padding."""

    def along(value):
        return (value, 1) if axis == 0 else (1, value)

    one_tap_each = np.eye(taps).reshape(taps, *along(taps), 1)
    geometry = {"stride": along(stride), "dilation": along(dilation), "padding": padding}
    build = partial(mpsnn.ConvolutionNode, weights=one_tap_each, **geometry)
    return run(build, np.arange(1, size + 1).reshape(1, *along(size), 1), **options).reshape(-1, taps)


def pixels_expected(size, taps, dilation, stride, results, before):
    positions = np.arange(results)[:, None] * stride - before + np.arange(taps) * dilation
    return np.where((positions >= 0) & (positions < size), positions + 1, 0)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("row", TABLE, ids=str)
def test_stock_policies(device, row, axis):
    *geometry, method, results, offset, before = row
    spy = Spy(method)
    for policy in (DefaultPadding.with_method(method), spy):
        assert_array_equal(
            pixels_read(*geometry, policy, axis, device=device), pixels_expected(*geometry, results, before)
        )
    assert spy.calls[0][1].offset[axis] == offset


@pytest.mark.parametrize(
    ("corner", "offset"),
    [("top_left", (0, 0)), ("top_right", (0, 1)), ("bottom_left", (1, 0)), ("bottom_right", (1, 1))],
)
def test_each_axis_has_its_own_remainder(corner, offset):
    spy = Spy(SAME | Method[f"ADD_REMAINDER_TO_{corner.upper()}"])
    mpsnn.Graph(mpsnn.PoolingMaxNode(mpsnn.ImageNode(), 3, 2, padding=spy)).result_shapes((1, 8, 8, 1))
    assert spy.calls[0][1].offset == offset


@pytest.mark.parametrize("mode", ["same", "same_lower", "valid"])
def test_tensorflows_and_onnxs_rules(mode):
    for size, taps, dilation, stride in itertools.product((7, 8, 12), (1, 2, 3, 4), (1, 2), (1, 2, 3, 5)):
        extent = (taps - 1) * dilation + 1
        results = math.ceil((size - extent + 1 if mode == "valid" else size) / stride)
        total = max((results - 1) * stride + extent - size, 0)
        before = total - total // 2 if mode == "same_lower" else total // 2
        geometry = size, taps, dilation, stride
        assert_array_equal(pixels_read(*geometry, mode), pixels_expected(*geometry, results, before))


def test_explicit_pads_on_four_sides(device):
    x = normal(1, 3, 4, 1)
    build = partial(mpsnn.ConvolutionNode, weights=np.ones((1, 1, 1, 1)), padding=((1, 2), (0, 3)))
    assert_array_equal(run(build, x, device=device), np.pad(x, [(0, 0), (1, 2), (0, 3), (0, 0)]))


def test_exclude_edges_counts_the_padding_but_nothing_beyond_it(device):
    pool = partial(
        mpsnn.PoolingAverageNode, kernel=(1, 4), stride=1, padding=SAME | BOTTOM_RIGHT | Method.EXCLUDE_EDGES
    )
    np.testing.assert_allclose(
        run(pool, np.ones((1, 1, 5, 1)), device=device).ravel(), [3 / 4, 1, 1, 3 / 4, 2 / 3], 1e-6
    )


def test_defaults():
    x = mpsnn.ImageNode()
    assert mpsnn.ConvolutionNode(x, channels=1, kernel=3).padding_policy == DefaultPadding.with_method(SAME)
    assert mpsnn.FullyConnectedNode(x, channels=1).padding_policy.padding_method == VALID
    assert DefaultPadding.for_tensorflow_average_pooling().padding_method == 0x401C
    assert DefaultPadding.for_tensorflow_average_pooling_valid_only().padding_method == 0x400D


def test_label_inverse_and_pickling():
    same, valid, full = (DefaultPadding.with_method(method) for method in (SAME, VALID, FULL))
    assert same.label == "AlignCentered, AddRemainderToTopLeft, SizeSame, "
    assert [same.inverse(), valid.inverse(), full.inverse()] == [same, full, valid]
    assert DefaultPadding.for_tensorflow_average_pooling().inverse() is None
    for policy in (full, mpsnn.AutoPadding("same"), mpsnn.ExplicitPadding(((1, 2), (3, 4)), ceil_mode=True)):
        assert pickle.loads(pickle.dumps(policy)) == policy


@pytest.mark.parametrize("bits", [0x3, 0x30, 0x40, 0x800, 0x2000, 0x4000, 0x10000, 1 << 40, -1])
def test_reserved_bits_are_refused(bits):
    with pytest.raises(ValueError, match=r"method|custom"):
        DefaultPadding.with_method(bits)


def test_a_graph_keeps_the_policy_that_it_was_made_with():
    node = mpsnn.PoolingMaxNode(mpsnn.ImageNode(), 3, 1)
    before = mpsnn.Graph(node)
    node.padding_policy = "valid"
    assert before.result_shapes((1, 8, 7, 2)) == [(1, 8, 7, 2)]
    assert mpsnn.Graph(node).result_shapes((1, 8, 7, 2)) == [(1, 6, 5, 2)]


def test_a_policy_is_called_once_for_each_shape_on_the_callers_thread(device):
    spy = Spy()
    node = mpsnn.ConvolutionNode(mpsnn.ImageNode(), channels=6, kernel=(3, 2), stride=2, padding=spy)
    graph = mpsnn.Graph(node, device=device)
    for shape in [(2, 8, 5, 3), (1, 4, 4, 3)] * 2:
        graph.execute_async(np.ones(shape)).result()
    assert node.padding_policy is spy
    assert len(spy.calls) == 2
    (source,), kernel, suggested, thread = spy.calls[0]
    assert (source.shape, suggested.shape, thread) == ((2, 8, 5, 3), (2, 4, 3, 6), threading.get_ident())
    assert (kernel.size, kernel.stride, kernel.edge_mode) == ((3, 2), (2, 2), "zero")


def test_a_policy_always_sees_a_fresh_kernel(device):
    class SkipFour(mpsnn.Padding):
        def destination_descriptor(self, sources, states, kernel, suggested):
            kernel.source_feature_channel_offset += 4
            suggested.feature_channels = 4
            return suggested

    graph = mpsnn.Graph(mpsnn.NeuronLinearNode(mpsnn.ImageNode(), padding=SkipFour()), device=device)
    for x in [normal(1, 2, 3, 12), normal(2, 4, 1, 16)] * 2:
        assert_array_equal(graph(x), x[..., 4:8])


def test_a_policy_can_shift_and_crop_a_neuron(device):
    x = normal(1, 4, 5, 2)
    result = run(partial(mpsnn.NeuronAbsoluteNode, padding=Policy((2, 3), offset=(1, 2))), x, device=device)
    assert_array_equal(result, np.abs(x[:, 1:3, 2:5]))


def test_a_policy_can_choose_the_format():
    class Half(mpsnn.Padding):
        def destination_descriptor(self, sources, states, kernel, suggested):
            suggested.channel_format = "float16"
            return suggested

    assert run(partial(mpsnn.NeuronReLUNode, padding=Half()), normal(1, 2, 2, 2)).dtype == np.float16


@pytest.mark.parametrize(
    ("properties", "error", "message"),
    [
        ({"ofset": 1}, AttributeError, "ofset"),
        ({"size": (0, 3)}, ValueError, '"pool".*size'),
        ({"dilation": 2}, ValueError, '"pool".*dilation'),
        ({"stride": 0}, ValueError, '"pool".*stride'),
        ({"offset": 1.5}, ValueError, '"pool".*offset'),
        ({"offset": 1 << 40}, ValueError, '"pool".*offset'),
        ({"edge_mode": "mirror"}, ValueError, '"pool".*PadNode'),
        ({"source_feature_channel_offset": 3}, ValueError, '"pool".*3 channels'),
    ],
)
def test_a_policy_that_asks_for_the_impossible(properties, error, message):
    with pytest.raises(error, match=message):
        run(partial(mpsnn.PoolingMaxNode, kernel=2, padding=Policy(**properties), label="pool"), normal(1, 4, 4, 3))


def test_a_policy_must_return_a_descriptor():
    class Forgetful(mpsnn.Padding):
        def destination_descriptor(self, sources, states, kernel, suggested):
            kernel.offset = (1, 1)

    with pytest.raises(TypeError, match=r"Forgetful.*ImageDescriptor"):
        run(partial(mpsnn.PoolingMaxNode, kernel=2, padding=Forgetful()), normal(1, 4, 4, 3))

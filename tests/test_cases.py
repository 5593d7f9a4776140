"""Faults that people have met in MPS or in its peers, each cut down to a small input with its right answer."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import mpsnn
import numpy as np
import pytest
from harness import Policy, resident_bytes, run
from mpsnn import DefaultPadding
from numpy.testing import assert_allclose, assert_array_equal


def plane(values):
    """Rows of pixels as one grey image."""
    return np.atleast_2d(np.float32(values))[None, :, :, None]


def pixel(*channels):
    return np.float32(channels).reshape(1, 1, 1, -1)


def ones_convolution(kernel, channels=1, **arguments):
    return partial(mpsnn.ConvolutionNode, weights=np.ones((1, kernel, kernel, channels)), **arguments)


def test_the_unused_fourth_lane_does_not_count(device):
    x = np.zeros((1, 2, 2, 3))
    x[..., 0] = 1
    assert run(ones_convolution(2, 3, padding="valid"), x, device=device).item() == 4


def test_an_image_with_two_readers_is_not_freed_early(device):
    a = mpsnn.NeuronReLUNode(mpsnn.ImageNode())
    for result, expected in ((a + mpsnn.ConvolutionNode(a, pixel(3)), [0, 8]), (a + a, [0, 4])):
        graph = mpsnn.Graph(result, device=device)
        for _ in range(5):
            assert_array_equal(graph(plane([-1, 2])), plane(expected))


def test_short_weights():
    with pytest.raises(ValueError, match=r'ConvolutionNode "stem".* 72 weights, got 71'):
        mpsnn.ConvolutionNode(mpsnn.ImageNode(channels=4), np.ones(71), channels=2, kernel=3, label="stem")


@pytest.mark.parametrize(
    ("dense", "expected"), [(False, [101, 102, 0, 0, 201, 202, 0, 0]), (True, [101, 102, 201, 202])]
)
def test_concatenation_off_a_multiple_of_4(device, dense, expected):
    joined = run(
        lambda *images: mpsnn.ConcatenationNode(images, dense=dense), pixel(101, 102), pixel(201, 202), device=device
    )
    assert_array_equal(joined, pixel(*expected))


@pytest.mark.parametrize(
    ("padding", "expected"),
    [("same", [[45, 39], [66, 50]]), (DefaultPadding.with_method("size_same"), [[10, 24], [51, 90]])],
)
def test_same_pads_the_right_side(device, padding, expected):
    x = plane(np.arange(16).reshape(4, 4))
    assert_array_equal(run(ones_convolution(3, stride=2, padding=padding), x, device=device), plane(expected))


def test_a_stride_above_the_kernel(device):
    x = plane(np.arange(1, 17).reshape(4, 4))
    assert_array_equal(run(ones_convolution(1, stride=2, padding="same"), x, device=device), plane([[1, 3], [9, 11]]))


def test_zeros_do_not_leak_into_max_pooling(device):
    pool = partial(mpsnn.PoolingMaxNode, kernel=2, stride=1, padding=Policy(offset=(1, 1), edge_mode="clamp"))
    result = run(pool, plane(np.arange(9).reshape(3, 3) - 9), device=device)
    assert_array_equal(result, plane([[-5, -4, -4], [-2, -1, -1], [-2, -1, -1]]))


@pytest.mark.parametrize(
    ("padding", "expected"),
    [
        (DefaultPadding.for_tensorflow_average_pooling(), np.ones((3, 3))),
        (Policy(edge_mode="zero"), np.outer([2, 3, 2], [2, 3, 2]) / 9),
    ],
)
def test_the_edges_of_an_average_pool(device, padding, expected):
    pool = partial(mpsnn.PoolingAverageNode, kernel=3, stride=1, padding=padding)
    assert_allclose(run(pool, plane(np.ones((3, 3))), device=device), plane(expected), rtol=1e-6)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (partial(mpsnn.UpsamplingBilinearNode, scale=(1, 2)), [0, 0.75, 2.25, 3]),
        (partial(mpsnn.UpsamplingBilinearNode, scale=(1, 2), align_corners=True), [0, 1, 2, 3]),
        (partial(mpsnn.ResizeNode, scale=(1, 2), coordinates="asymmetric"), [0, 1.5, 3, 3]),
    ],
)
def test_bilinear_conventions(device, build, expected):
    assert_allclose(run(build, plane([0, 3]), device=device), plane(expected), rtol=1e-6)


def test_space_to_depth(device):
    graph = mpsnn.Graph(mpsnn.SpaceToDepthNode(mpsnn.ImageNode(layout="NCHW"), 2), device=device)
    assert_array_equal(graph(np.arange(8).reshape(1, 2, 2, 2)).ravel(), [0, 4, 1, 5, 2, 6, 3, 7])


def test_weight_order(device):
    build = partial(
        mpsnn.ConvolutionNode, weights=np.arange(1, 9).reshape(1, 2, 2, 2), weights_layout="HWIO", padding="valid"
    )
    assert_array_equal(run(build, np.reshape([1, 10, 100, 1000], (1, 1, 2, 2)), device=device), pixel(7531, 8642))


@pytest.mark.parametrize(
    "view",
    [np.transpose, np.flip, lambda a: a[::2, 1:, ::-2], lambda a: np.broadcast_to(a[:, :1], a.shape)],
    ids=["transposed", "reversed", "sliced", "broadcast"],
)
def test_strides_are_not_ignored(device, view):
    strided = view(np.arange(144, dtype=np.float32).reshape(4, 3, 3, 4) % 7)
    result = run(partial(mpsnn.ConvolutionNode, weights=strided, padding="valid"), strided, device=device)
    assert_array_equal(result[:, 0, 0], np.einsum("nhwc,ohwc->no", strided, strided))


@pytest.mark.parametrize("copy", [False, True])
def test_an_input_is_not_freed_while_in_flight(device, copy):
    graph = mpsnn.Graph(mpsnn.NeuronReLUNode(mpsnn.ImageNode()), device=device)
    futures = [graph.execute_async(pixel(value), copy=copy) for value in (1, 2, 3)]
    gc.collect()
    assert [future.result().item() for future in futures] == [1, 2, 3]


def test_a_result_is_not_overwritten(device):
    graph = mpsnn.Graph(mpsnn.ImageNode() * 2, device=device)
    kept = graph(pixel(1, 2))
    graph(pixel(5, 6))
    del graph
    gc.collect()
    assert_array_equal(kept, pixel(2, 4))


def test_no_leak_for_each_call(device):
    graph = mpsnn.Graph(mpsnn.ConvolutionNode(mpsnn.ImageNode(layout="NCHW"), channels=4, kernel=1), device=device)
    x = np.ones((1, 4, 64, 64), np.float32)

    def growth():
        for _ in range(500):
            graph(x)
        before = resident_bytes()
        for _ in range(10_000):
            graph(x)
        return resident_bytes() - before

    with ThreadPoolExecutor(1) as other_thread:
        assert max(growth(), other_thread.submit(growth).result()) < 1 << 20


def test_threads_share_a_graph(device):
    graph, start = mpsnn.Graph(mpsnn.ImageNode() * 2, device=device), threading.Barrier(4)

    def seen(value):
        x = np.full((1, 64, 64, 32), value, np.float32)
        start.wait()
        return {extreme(graph(x)) for _ in range(100) for extreme in (np.min, np.max)}

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(seen, range(4))) == [{0}, {2}, {4}, {6}]


def test_a_grouped_strided_gradient(device):
    def gradient(x):
        return mpsnn.gradients(mpsnn.ConvolutionNode(x, np.ones((3, 3, 3, 1)), groups=3, stride=2, padding=1), x)[0]

    expected = plane(np.outer([1, 2, 1, 1], [1, 2, 1, 1])).repeat(3, axis=3)
    assert_array_equal(run(gradient, np.ones((1, 4, 4, 3)), device=device), expected)


@pytest.mark.parametrize(("layout", "shape"), [("NHWC", (1, 2, 2, 1)), ("NCHW", (1, 1, 2, 2)), ("NCHW", (4, 1, 1, 1))])
def test_the_gradient_of_batch_normalization(device, layout, shape):
    x, g = mpsnn.ImageNode("x", layout=layout), mpsnn.ImageNode("g", layout=layout)
    node = mpsnn.BatchNormalizationNode(x, [1], [0])
    gradients = mpsnn.gradients(node, [x, node.parameters["gamma"], node.parameters["beta"]], g)
    graph = mpsnn.Graph(gradients, training=True, device=device)
    results = graph({"x": np.reshape([1, 2, 3, 4], shape), "g": np.reshape([1, 0, 0, 0], shape)})
    assert_allclose(np.concatenate(results, axis=None), [0.2683, -0.3578, -0.0894, 0.1789, -1.3416, 1], atol=5e-5)


def test_a_window_larger_than_the_image(device):
    with pytest.raises(ValueError, match=r"ConvolutionNode.*window of \(2, 2\).*source of \(1, 4\)"):
        run(ones_convolution(2, padding="valid"), plane([1, 2, 3, 4]), device=device)

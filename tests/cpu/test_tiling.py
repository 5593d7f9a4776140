"""Images large enough to run in bands of rows, and batches large enough to run an image at a time."""

import mpsnn
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from harness import Weights, assert_close, check, normal, uniform, weights

THREADS = pytest.mark.parametrize("threads", [1, 2, 3])


@THREADS
@pytest.mark.parametrize("source", [(1, 131, 90, 12), (4, 67, 58, 12)])
@pytest.mark.parametrize("stride", [1, 2])
def test_inverted_residual(source, stride, threads):
    def build(x, expand, spatial, project):
        wide = mpsnn.NeuronReLUNNode(mpsnn.ConvolutionNode(x, expand))
        wide = mpsnn.NeuronReLUNNode(mpsnn.ConvolutionNode(wide, spatial, groups=72, stride=stride, padding=1))
        return mpsnn.ConvolutionNode(wide, project) + (x if stride == 1 else 0)

    def reference(x, expand, spatial, project):
        wide = F.relu6(F.conv2d(F.relu6(F.conv2d(x, expand)), spatial, groups=72, stride=stride, padding=1))
        return F.conv2d(wide, project) + (x if stride == 1 else 0)

    operands = source, weights(72, 1, 1, 12), weights(72, 3, 3, 1), weights(12, 1, 1, 72)
    check(build, reference, *operands, gradients=False, threads=threads)


def test_more_threads_than_shares_of_channels():
    def build(x, expand, spatial, project):
        return mpsnn.ConvolutionNode(
            mpsnn.ConvolutionNode(mpsnn.ConvolutionNode(x, expand), spatial, groups=256), project
        )

    def reference(x, expand, spatial, project):
        return F.conv2d(F.conv2d(F.conv2d(x, expand), spatial, groups=256, padding=1), project)

    learned = weights(256, 1, 1, 8), weights(256, 3, 3, 1), weights(8, 1, 1, 256)
    check(build, reference, (1, 7, 6, 8), *learned, gradients=False, threads=9)


@THREADS
@pytest.mark.parametrize("stride", [1, 2])
def test_inverted_residual_by_shares_of_its_channels(stride, threads):
    options = {"groups": 180, "stride": stride, "padding": 1}

    def build(x, expand, gamma, spatial, offset, project, bias):
        wide = mpsnn.NeuronReLUNode(mpsnn.BatchNormalizationNode(mpsnn.ConvolutionNode(x, expand), gamma))
        wide = mpsnn.NeuronSiLUNode(mpsnn.ConvolutionNode(wide, spatial, offset, **options))
        narrow = mpsnn.ConvolutionNode(wide, project, bias) + (x if stride == 1 else 0)
        return mpsnn.ConcatenationNode([narrow * 2, narrow])

    def reference(x, expand, gamma, spatial, offset, project, bias):
        wide = F.relu(F.batch_norm(F.conv2d(x, expand), gamma * 0, gamma * 0 + 1, gamma))
        narrow = F.conv2d(F.silu(F.conv2d(wide, spatial, offset, **options)), project, bias) + (x if stride == 1 else 0)
        return torch.cat([narrow * 2, narrow], 1)

    wide = weights(180, 1, 1, 20), weights(180), weights(180, 3, 3, 1), weights(180, seed=1)
    check(
        build, reference, (1, 13, 11, 20), *wide, weights(20, 1, 1, 180), weights(20), gradients=False, threads=threads
    )


@THREADS
@pytest.mark.parametrize("count_include_pad", [True, False])
def test_pools_in_bands_count_the_edges_of_the_whole_image(count_include_pad, threads):
    options = {"padding": 1, "ceil_mode": True, "count_include_pad": count_include_pad}

    def build(x, rows, w):
        pooled = mpsnn.PoolingAverageNode(mpsnn.ConvolutionNode(x, w) * rows, 3, 2, **options)
        return mpsnn.PoolingMaxNode(pooled, 2, padding=0)

    def reference(x, rows, w):
        return F.max_pool2d(F.avg_pool2d(F.conv2d(x, w, padding=1) * rows, 3, 2, **options), 2)

    check(build, reference, (1, 200, 151, 3), (1, 200, 1, 1), weights(20, 3, 3, 3), gradients=False, threads=threads)


@pytest.mark.parametrize(("images", "threads"), [(4, 2), (5, 2), (3, 1), (48, 2)])
def test_training_a_batch_image_by_image(images, threads):
    def build(x, first, gamma, second, third):
        skip = mpsnn.NeuronTanHNode(mpsnn.BatchNormalizationNode(mpsnn.ConvolutionNode(x, first), gamma))
        deep = mpsnn.ConvolutionNode(mpsnn.PoolingAverageNode(skip, 2), second)
        joined = mpsnn.ConcatenationNode([skip, mpsnn.UpsamplingNearestNode(deep, 2)], dense=True)
        return mpsnn.ConvolutionNode(joined, third)

    def reference(x, first, gamma, second, third):
        skip = torch.tanh(F.batch_norm(F.conv2d(x, first, padding=1), None, None, gamma, training=True))
        deep = F.conv2d(F.avg_pool2d(skip, 2), second, padding=1)
        return F.conv2d(torch.cat([skip, F.interpolate(deep, scale_factor=2)], 1), third)

    source = (images, 64, 60, 3) if images < 8 else (images, 16, 20, 3)
    learned = weights(22, 3, 3, 3), Weights(uniform(0.5, 2, 22)), weights(18, 3, 3, 22), weights(5, 1, 1, 40)
    check(build, reference, source, *learned, threads=threads, training=True)


def test_bands_within_an_image_may_reorder_its_steps():
    def build(x, other, w):
        return mpsnn.ConvolutionNode(mpsnn.NeuronReLUNode(x), w, stride=2, padding=1) + other * other

    def reference(x, other, w):
        return F.conv2d(F.relu(x), w, stride=2, padding=1) + other * other

    check(build, reference, (3, 60, 80, 40), (3, 30, 40, 24), weights(24, 3, 3, 40), gradients=False, threads=1)


def test_tiles_report_the_steps_inside_them():
    convolution = mpsnn.ConvolutionNode(mpsnn.ImageNode(), channels=16, kernel=3)
    graph = mpsnn.Graph(mpsnn.PoolingMaxNode(convolution, 2), device="cpu", threads=2)
    steps = graph.profile(normal(4, 256, 200, 3)).steps
    assert [(step.kind, step.shape) for step in steps] == [
        ("convolution", (4, 256, 200, 16)),
        ("max_pooling", (4, 128, 100, 16)),
    ]
    assert steps[0].operations == 2 * 4 * 256 * 200 * 16 * 27
    assert all(step.seconds > 0 for step in steps)


@THREADS
def test_long_sums_keep_their_precision(threads):
    x = np.full((2, 1500, 1400, 3), 0.1, np.float32)
    for axes in [(1, 2), (0, 1, 2, 3), (1,)]:
        graph = mpsnn.Graph(mpsnn.ReductionNode(mpsnn.ImageNode(), "sum", axes), device="cpu", threads=threads)
        assert_close(graph(x), x.sum(axes, np.float64, keepdims=True))


def test_a_large_result_is_not_reused_while_a_view_of_it_lives():
    graph, x = mpsnn.Graph(mpsnn.ImageNode() * 2, device="cpu"), np.ones((1, 600, 600, 1), np.float32)
    kept = [graph(x * value)[0, ::2] for value in range(7)]
    for value in range(7):
        assert (graph(x * -1) == -2).all()
        assert (kept[value] == 2 * value).all()

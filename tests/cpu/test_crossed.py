"""Crossed products add the source to the weights, so these tests give the two very different scales."""

import mpsnn
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from harness import assert_close, check, normal, to_numpy, to_torch, weights

# The source's shape, the outputs, the kernel, the stride and the algorithm.
LAYERS = [
    ((1, 13, 14, 200), 136, 1, 1, "direct, crossed"),
    ((2, 9, 7, 1100), 70, 1, 1, "direct, crossed"),
    ((1, 15, 13, 97), 100, 3, 2, "direct, crossed"),
    ((1, 13, 14, 260), 250, 3, 1, "winograd F(2x2, 3x3), crossed"),
    ((5, 16, 15, 530), 280, 3, 1, "winograd F(4x4, 3x3), crossed"),
]
layers = pytest.mark.parametrize(("source", "outputs", "kernel", "stride", "algorithm"), LAYERS)


def convolve(x, w, stride=1):
    """The result, the exact one, and the algorithm."""
    options = {"stride": stride, "padding": w.shape[1] // 2}
    graph = mpsnn.Graph(mpsnn.ConvolutionNode(mpsnn.ImageNode(), w, **options), device="cpu")
    return graph(x), to_numpy(F.conv2d(to_torch(x), to_torch(w), **options)), graph.steps(x.shape)[0].algorithm


@pytest.fixture(autouse=True, scope="module")
def _needs_the_cpu():
    if "crossed" not in convolve(normal(1, 14, 14, 256), weights(256, 1, 1, 256).array)[2]:
        pytest.skip("products are crossed only on AMD's cores with AVX-512")


def scales(decades, *shape):
    return (10 ** np.random.default_rng(1).uniform(-decades, decades, shape)).astype(np.float32)


@layers
@pytest.mark.parametrize("threads", [1, 3])
def test_with_all_that_is_fused(source, outputs, kernel, stride, algorithm, threads):
    given, options = weights(outputs, kernel, kernel, source[3]), {"stride": stride, "padding": kernel // 2}
    result, _, chosen = convolve(normal(*source), given.array, stride)
    assert chosen == algorithm
    check(
        lambda x, w, b, other: mpsnn.NeuronTanHNode(mpsnn.ConvolutionNode(x, w, b, **options) + other * other),
        lambda x, w, b, other: torch.tanh(F.conv2d(x, w, b, **options) + other * other),
        *(source, given, weights(outputs), result.shape),
        gradients=False,
        threads=threads,
    )


@layers
def test_each_output_keeps_its_precision_whatever_the_scales_of_the_channels(
    source, outputs, kernel, stride, algorithm
):
    by_input = scales(3, source[3])
    w = weights(outputs, kernel, kernel, source[3]).array / by_input * scales(10, outputs, 1, 1, 1)
    result, expected, chosen = convolve(np.maximum(normal(*source), 0) * by_input, w, stride)
    assert chosen == algorithm
    for channel in range(outputs):
        assert_close(result[..., channel], expected[..., channel])


@pytest.mark.parametrize("decades", [10, 30])
def test_each_pixel_keeps_its_precision(decades):
    x = normal(1, 1, 150, 200) * scales(decades, 150, 1)
    x[0, 0, 17] = 0
    result, expected, chosen = convolve(x, weights(136, 1, 1, 200).array)
    assert "crossed" in chosen
    for pixel in range(150):
        assert_close(result[0, 0, pixel], expected[0, 0, pixel])


@layers
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_bad_value_gives_what_plain_sums_give(source, outputs, kernel, stride, algorithm, poison):
    x = normal(*source)
    x[0, 4, 5, 3] = poison
    result, expected, _ = convolve(x, weights(outputs, kernel, kernel, source[3]).array, stride)
    assert_close(result, expected)


def test_dead_channels_give_exact_zeros_and_spoil_nothing():
    x, w = normal(1, 14, 14, 200), weights(136, 1, 1, 200).array
    x[..., :50] *= 1e20
    w[..., :50] = w[:40] = 0
    result, expected, chosen = convolve(x, w)
    assert "crossed" in chosen
    assert not result[..., :40].any()
    assert_close(result, expected)


@pytest.mark.parametrize("kernel", [1, 3])
@pytest.mark.parametrize("leak", [0, 1e-12])
def test_weights_that_keep_channels_apart_are_not_crossed(kernel, leak):
    x, w = normal(1, 14, 14, 256), weights(256, kernel, kernel, 256).array
    x[..., :128] *= 1e6
    w[:128, ..., 128:] *= leak
    w[128:, ..., :128] *= leak
    result, expected, chosen = convolve(x, w)
    assert "crossed" not in chosen
    assert_close(result[..., 128:], expected[..., 128:])


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_weights_that_are_not_finite_are_not_crossed(poison):
    w = weights(136, 1, 1, 200).array
    w[3, 0, 0, 7] = poison
    result, expected, chosen = convolve(normal(1, 14, 14, 200), w)
    assert "crossed" not in chosen
    assert_close(result, expected)

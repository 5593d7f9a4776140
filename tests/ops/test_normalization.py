from functools import partial

import mpsnn
import pytest
import torch.nn.functional as F
from harness import Weights, check, normal, uniform, weights, windows

each_shape = pytest.mark.parametrize("shape", [(2, 7, 5, 6), (3, 4, 9, 39), (2, 33, 31, 3)])


def affine(shape):
    return weights(shape[3]), weights(shape[3], seed=1)


def with_batch_statistics(x, gamma, beta):
    return F.batch_norm(x, None, None, gamma, beta, training=True)


@each_shape
def test_batch_normalization_with_stored_statistics(shape):
    def reference(x, *terms):
        gamma, beta, mean, variance = (term[:, None, None] for term in terms)
        return gamma * (x - mean) / (variance + 1e-3).sqrt() + beta

    build = partial(mpsnn.BatchNormalizationNode, epsilon=1e-3, calculate_statistics="never")
    check(build, reference, shape, *affine(shape), weights(shape[3], seed=2), Weights(uniform(0.1, 2, shape[3])))


@each_shape
def test_batch_normalization_in_training(shape):
    check(mpsnn.BatchNormalizationNode, with_batch_statistics, shape, *affine(shape), training=True)


def test_statistics_survive_a_mean_far_from_zero():
    shape = (4, 32, 32, 5)
    build = partial(mpsnn.BatchNormalizationNode, calculate_statistics="always")
    check(build, with_batch_statistics, normal(*shape) + 30, *affine(shape))


@each_shape
def test_instance_normalization(shape):
    check(mpsnn.InstanceNormalizationNode, lambda x, g, b: F.instance_norm(x, weight=g, bias=b), shape, *affine(shape))


@each_shape
@pytest.mark.parametrize("groups", [1, 3])
def test_group_normalization(shape, groups):
    build = partial(mpsnn.GroupNormalizationNode, groups=groups)
    check(build, lambda x, g, b: F.group_norm(x, groups, g, b), shape, *affine(shape))


@each_shape
def test_layer_normalization(shape):
    def reference(x, gamma, beta):
        return F.layer_norm(x.movedim(1, -1), gamma.shape, gamma, beta).movedim(-1, 1)

    check(mpsnn.LayerNormalizationNode, reference, shape, *affine(shape))


def squares(x, kernel):
    return windows(x, x.shape[2:], (kernel, kernel), (kernel // 2, kernel // 2)).flatten(-2)


@pytest.mark.parametrize("kernel", [3, 4])
def test_spatial_normalization(kernel):
    check(
        partial(mpsnn.SpatialNormalizationNode, kernel=kernel, alpha=2, beta=0.6, delta=1.5),
        lambda x: x / (1.5 + 2 * squares(x, kernel).square().mean(-1)) ** 0.6,
        (2, 7, 5, 6),
    )


@pytest.mark.parametrize("kernel", [3, 4])
def test_local_contrast_normalization(kernel):
    def reference(x):
        taps = squares(x, kernel)
        return 0.1 + 2 * (x - 0.9 * taps.mean(-1)) / (2**-10 + taps.var(-1, correction=0)).sqrt()

    check(partial(mpsnn.LocalContrastNormalizationNode, kernel=kernel, p0=0.9, pm=0.1, ps=2), reference, (2, 7, 5, 6))


@pytest.mark.parametrize("kernel", [2, 5])
def test_cross_channel_normalization(kernel):
    check(
        partial(mpsnn.CrossChannelNormalizationNode, kernel=kernel, alpha=2, beta=0.75, delta=1.5),
        lambda x: F.local_response_norm(x, kernel, 2, 0.75, 1.5),
        (2, 7, 5, 11),
    )

from functools import partial

import mpsnn
import pytest
import torch
from harness import check, normal, uniform

SHAPES = [(2, 7, 5, 13), (1, 3, 40, 67)]
FUNCTIONS = {"Min": torch.amin, "Max": torch.amax, "Mean": torch.mean, "Sum": torch.sum}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("operation", FUNCTIONS)
@pytest.mark.parametrize(("name", "axis"), [("Row", 3), ("Column", 2), ("FeatureChannels", 1)])
def test_reduction(name, axis, operation, shape):
    node = getattr(mpsnn, f"Reduction{name}{operation}Node")
    check(node, partial(FUNCTIONS[operation], dim=axis, keepdim=True), shape)


@pytest.mark.parametrize("shape", SHAPES)
def test_spatial_mean(shape):
    check(mpsnn.ReductionSpatialMeanNode, partial(torch.mean, dim=(2, 3), keepdim=True), shape)


def test_a_mean_of_a_million_pixels():
    x = uniform(100, 101, 1, 1000, 1000, 1)
    check(mpsnn.ReductionSpatialMeanNode, partial(torch.mean, dim=(2, 3), keepdim=True), x, gradients=False)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("name", "function"), [("Min", torch.argmin), ("Max", torch.argmax)])
def test_the_index_of_the_first_extreme(name, function, shape):
    node = getattr(mpsnn, f"ReductionFeatureChannelsArgument{name}Node")
    check(node, partial(function, dim=1, keepdim=True), normal(*shape).round(), gradients=False)


def test_weight_and_clip_rect():
    check(
        partial(mpsnn.ReductionFeatureChannelsSumNode, weight=0.5, clip_rect_source=(1, 2, 4, 99)),
        lambda x: 0.5 * x[:, :, 1:5, 2:].sum(1, keepdim=True),
        SHAPES[0],
    )


@pytest.mark.parametrize("operation", FUNCTIONS)
@pytest.mark.parametrize("axes", [(0,), (0, 2), (1, 4), (0, 2, 4), (1, 2, 3)])
def test_any_axes(operation, axes):
    build = partial(mpsnn.ReductionNode, operation=operation.lower(), axes=axes)
    check(build, partial(FUNCTIONS[operation], dim=axes, keepdim=True), (3, 4, 2, 5, 7))


@pytest.mark.parametrize("shape", SHAPES)
def test_gram_matrix(shape):
    check(
        partial(mpsnn.GramMatrixCalculationNode, alpha=0.25),
        lambda x: 0.25 * torch.einsum("nchw,nfhw->ncf", x, x)[:, :, None],
        shape,
    )

from functools import partial

import mpsnn
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from harness import Policy, check, normal, windows
from hypothesis import given
from hypothesis import strategies as st

GEOMETRIES = [
    ((2, 8, 6, 16), 2, 2, 0),
    ((2, 13, 10, 35), 3, 2, 1),
    ((1, 7, 9, 3), (3, 2), (1, 3), (1, 0)),
    ((3, 9, 11, 5), 5, 1, 2),
    ((2, 7, 5, 70), (7, 5), 1, 0),
]


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize(("source", "kernel", "stride", "padding"), GEOMETRIES)
def test_max(source, kernel, stride, padding, ceil_mode):
    geometry = {"stride": stride, "padding": padding, "ceil_mode": ceil_mode}
    check(lambda x: mpsnn.PoolingMaxNode(x, kernel, **geometry), lambda x: F.max_pool2d(x, kernel, **geometry), source)


@pytest.mark.parametrize("count_include_pad", [False, True])
@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize(("source", "kernel", "stride", "padding"), GEOMETRIES)
def test_average(source, kernel, stride, padding, ceil_mode, count_include_pad):
    geometry = {"stride": stride, "padding": padding, "ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    build = partial(mpsnn.PoolingAverageNode, kernel=kernel, **geometry)
    check(build, lambda x: F.avg_pool2d(x, kernel, **geometry), source)


@given(st.data(), st.integers(1, 40), st.booleans())
def test_any_pool(data, channels, ceil_mode):
    kernel, stride, spare = (data.draw(st.tuples(st.integers(1, top), st.integers(1, top))) for top in (4, 3, 8))
    padding = tuple(data.draw(st.integers(0, taps // 2)) for taps in kernel)
    source = (2, kernel[0] + spare[0], kernel[1] + spare[1], channels)
    geometry = {"stride": stride, "padding": padding, "ceil_mode": ceil_mode}
    for node, reference in ((mpsnn.PoolingMaxNode, F.max_pool2d), (mpsnn.PoolingAverageNode, F.avg_pool2d)):
        check(partial(node, kernel=kernel, **geometry), partial(reference, kernel_size=kernel, **geometry), source)


def test_l2_norm():
    check(lambda x: mpsnn.PoolingL2NormNode(x, 3, 2, padding=0), lambda x: F.lp_pool2d(x, 2, 3, 2), (2, 9, 8, 5))


def test_dilated_max():
    geometry = {"stride": (1, 2), "dilation": (2, 3), "padding": 1}
    build = partial(mpsnn.DilatedPoolingMaxNode, kernel=3, **geometry)
    check(build, lambda x: F.max_pool2d(x, 3, **geometry), (2, 9, 12, 19))


def test_a_kernel_alone_sets_the_stride_and_the_dilation():
    check(lambda x: mpsnn.PoolingMaxNode(x, 2, padding=0), lambda x: F.max_pool2d(x, 2, 2), (1, 9, 8, 3))
    check(lambda x: mpsnn.DilatedPoolingMaxNode(x, 2, padding=0), lambda x: F.max_pool2d(x, 2, 2, 0, 2), (1, 9, 8, 3))


def test_tensorflow_average_pooling():
    def same(x):
        return windows(x, (4, 4), (3, 3), (0, 1), (2, 2), fill=torch.nan).nanmean((-2, -1))

    pool = partial(mpsnn.PoolingAverageNode, kernel=3, stride=2)
    check(partial(pool, padding=mpsnn.DefaultPadding.for_tensorflow_average_pooling()), same, (2, 8, 7, 5))
    check(partial(pool, padding="same"), same, (2, 8, 7, 5))
    valid = mpsnn.DefaultPadding.for_tensorflow_average_pooling_valid_only()
    check(partial(pool, padding=valid), lambda x: F.avg_pool2d(x, 3, 2), (2, 8, 7, 5))


@pytest.mark.parametrize(("offset", "size"), [((0, 0), (4, 6)), ((-1, 2), (5, 5))])
@pytest.mark.parametrize(
    ("node", "edge_mode", "fill", "combine"),
    [
        (mpsnn.PoolingMaxNode, "zero", 0.0, torch.amax),
        (mpsnn.PoolingMaxNode, "clamp", None, torch.amax),
        (mpsnn.DilatedPoolingMaxNode, "zero", 0.0, torch.amax),
        (mpsnn.PoolingAverageNode, "zero", 0.0, torch.mean),
        (mpsnn.PoolingAverageNode, "clamp", torch.nan, torch.nanmean),
        (mpsnn.PoolingL2NormNode, "zero", 0.0, partial(torch.linalg.vector_norm, ord=2)),
        (mpsnn.PoolingL2NormNode, "clamp", None, partial(torch.linalg.vector_norm, ord=2)),
    ],
)
def test_edge_modes(node, edge_mode, fill, combine, offset, size):
    check(
        lambda x: node(x, (3, 2), (2, 1), padding=Policy(size, offset=offset, edge_mode=edge_mode)),
        lambda x: combine(windows(x, size, (3, 2), (1 - offset[0], 1 - offset[1]), (2, 1), fill=fill), dim=(-2, -1)),
        (2, 7, 6, 5),
    )


def test_zero_pad_size_counts_in_the_divisor():
    check(
        lambda x: mpsnn.PoolingAverageNode(x, 3, 2, padding=Policy((4, 4), offset=(0, 0), zero_pad_size=1)),
        lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
        (1, 6, 7, 3),
    )


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_non_finite_pixel_reaches_only_the_windows_that_cover_it(value):
    x = normal(1, 9, 8, 18)
    x[0, 3, 5, 17] = x[0, 0, 0, 0] = value
    for node, reference in ((mpsnn.PoolingMaxNode, F.max_pool2d), (mpsnn.PoolingAverageNode, F.avg_pool2d)):
        geometry = {"stride": 2, "padding": 1}
        check(partial(node, kernel=3, **geometry), partial(reference, kernel_size=3, **geometry), x, gradients=False)


def test_a_tied_maximum_gets_its_gradient_once(device):
    x = mpsnn.ImageNode()
    gradient = mpsnn.Graph(mpsnn.gradients(mpsnn.PoolingMaxNode(x, 2), x)[0], device=device)(np.ones((1, 2, 2, 5)))
    np.testing.assert_array_equal(np.sort(gradient.reshape(4, 5), axis=0).T, [[0, 0, 0, 1]] * 5)
